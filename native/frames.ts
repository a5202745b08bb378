// The engine's side of proto/titan/v1/experts.proto, with the same field names.

export interface Step {
  op: number;
  a: number;
  b: number;
  arg: number;
  alpha: number;
  beta: number;
}

export interface Frame {
  callId: number;
  epoch: number;
  layer: number;
  phase: "PHASE_UNSPECIFIED" | "PHASE_PREFILL" | "PHASE_DECODE";
  timeLeftMs: number;
  codec: "ROW_CODEC_UNSPECIFIED" | "ROW_CODEC_EXACT" | "ROW_CODEC_FAST";
  rows: Buffer;
  pairs: Buffer;
  hintLayer: number;
  hints: number[];
  tokenClock: number;
}
