/** Whole rows of weights, as a checkpoint stores them. */
export interface StoredRows {
  columns: number;
  /** The ggml_type (f32, f16 or bf16) of `values`, or of the scales and biases where there are any. */
  floatType: number;
  values: Uint8Array;
  /** MLX's form: `values` holds packed codes, and a weight is its code times its group's scale, plus its bias. */
  affine?: { bits: number; groupSize: number; scales: Uint8Array; biases: Uint8Array } | undefined;
}
