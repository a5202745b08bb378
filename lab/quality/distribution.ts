/** A logit is kept as its distance below the largest, in 16 bits: 64 nats in steps that add under 1e-7 to a KL. */
const STEPS_PER_NAT = 1024;
const LAST_CODE = 0xffff;
const WEIGHTS = Float64Array.from({ length: LAST_CODE + 1 }, (_, code) => Math.exp(-code / STEPS_PER_NAT));

/** What a model expects of the next token. Reference and variant are coded alike, so equal logits give a KL of 0. */
export interface Distribution {
  codes: Uint16Array;
  /** The likeliest token. */
  top: number;
  /** The negative log-likelihood of the token that came. NaN if a logit is not a number. */
  nll: number;
}

/** Overwrites `codes`. */
export function encodeLogits(logits: Float32Array, actual: number, codes: Uint16Array): Distribution {
  let top = 0;
  let largest = -Infinity;
  for (let token = 0; token < logits.length; token++) {
    const logit = logits[token] as number;
    if (logit <= largest) continue;
    if (!Number.isFinite(logit)) return { codes, top, nll: Number.NaN };
    top = token;
    largest = logit;
  }
  let total = 0;
  for (let token = 0; token < logits.length; token++) {
    const steps = (largest - (logits[token] as number)) * STEPS_PER_NAT + 0.5;
    const code = steps < LAST_CODE ? steps | 0 : LAST_CODE;
    codes[token] = code;
    total += WEIGHTS[code] as number;
  }
  return { codes, top, nll: Math.log(total) + largest - (logits[actual] as number) };
}

/** KL(reference ‖ variant) in nats, over the whole vocabulary. */
export function codedDivergence(reference: Uint16Array, variant: Uint16Array): number {
  let referenceTotal = 0;
  let variantTotal = 0;
  let gap = 0;
  for (let token = 0; token < reference.length; token++) {
    const wanted = reference[token] as number;
    const given = variant[token] as number;
    const weight = WEIGHTS[wanted] as number;
    referenceTotal += weight;
    variantTotal += WEIGHTS[given] as number;
    gap += weight * (given - wanted);
  }
  return Math.max(0, gap / referenceTotal / STEPS_PER_NAT + Math.log(variantTotal / referenceTotal));
}
