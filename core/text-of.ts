/** Any value of a user's file as text. `String` throws on a mapping that has a key named toString. */
export function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.map(textOf).join();
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
