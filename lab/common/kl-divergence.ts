function logSoftmax(logits: Float32Array): Float64Array {
  const largest = logits.reduce((most, value) => Math.max(most, value), -Infinity);
  const shift = largest + Math.log(logits.reduce((sum, value) => sum + Math.exp(value - largest), 0));
  return Float64Array.from(logits, (value) => value - shift);
}

/** KL(reference ‖ other) in nats, for one token's logits. */
export function klDivergence(reference: Float32Array, other: Float32Array): number {
  const q = logSoftmax(other);
  const kl = logSoftmax(reference).reduce(
    (sum, p, i) => (p === -Infinity ? sum : sum + Math.exp(p) * (p - (q[i] ?? 0))),
    0,
  );
  return Math.max(0, kl);
}
