// Each mutation gives a changed copy and a line that says what it changed.

const POWERS = [7, 8, 10, 12, 15, 16, 20, 24, 27, 30, 31, 32].flatMap((bits) => [2 ** bits - 1, 2 ** bits]);
const NUMBERS = [
  0,
  0,
  0,
  1,
  1,
  2,
  3,
  5,
  33,
  -1,
  -(2 ** 31),
  ...POWERS,
  2 ** 40,
  2 ** 53,
  2 ** 63,
  0.5,
  1e300,
  Number.NaN,
];
const WORDS = ["", " ", "x", "0", "-1", "../x", "a/b", "\0", "\n", "é𝄞", "__proto__", "constructor", "toString"];
const OTHER_KINDS = [undefined, null, true, 7, "x", [], [null], [[]], {}, { toString: null, valueOf: null }];
const SIGNS = [..."\"'\\[]{}(),:;#*?!&%=-.@|\t\r\n\0 ", "\ufeff", "\ud800", "*a", "&a ", "!!binary ", "<<: ", "---\n"];

export const pick = (random, items) => items[random.below(items.length)];

const shown = (value) =>
  value instanceof Uint8Array
    ? `${value.length} bytes`
    : `${typeof value === "number" ? value : JSON.stringify(value)}`.slice(0, 60);

function oddNumber(random, old) {
  return pick(random, random.below(3) ? NUMBERS : [old - 1, old + 1, old * 2, Math.floor(old / 2), old + 32]);
}

/** Cuts, extends or overwrites. Lengths and counts are words, so most changes write one. */
export function mutateBytes(random, bytes, within = bytes.length) {
  const copy = Buffer.from(bytes);
  // Formats keep their tables at one end or the other.
  const near = random.below(Math.min(within, 128) || 1);
  const at = pick(random, [near, Math.max(0, within - 1 - near), random.below(within || 1)]);
  const kind = random.below(8);
  if (kind === 0) return [copy.subarray(0, at), `cut at ${at}`];
  if (kind === 1) return [Buffer.concat([copy, copy.subarray(at)]), `repeated from ${at}`];
  const word = Buffer.alloc(8);
  const number = kind === 2 ? random.below(256) : Math.trunc(oddNumber(random, copy[at] ?? 0)) || 0;
  word.writeBigUInt64LE(BigInt.asUintN(64, BigInt(number)));
  const length = kind === 2 ? 1 : pick(random, [2, 4, 4, 8]);
  word.copy(copy, at, 0, length);
  return [copy, `${length} bytes at ${at} = ${number}`];
}

/** Changes a number, a word, a sign or a line. */
export function mutateText(random, text) {
  const pattern = pick(random, [/\d+/g, /\d+/g, /[\w.]+/g, /[^\w\s]/g, /.*\n/g, /\s|^|$/g]);
  const found = pick(random, [...text.matchAll(pattern)]) ?? { 0: "", index: 0 };
  const old = found[0];
  const odd = /^\d+$/.test(old)
    ? pick(random, [oddNumber(random, Number(old)), oddNumber(random, Number(old)), "9".repeat(400)])
    : pick(random, [
        pick(random, WORDS),
        pick(random, SIGNS),
        pick(random, SIGNS),
        old + old,
        pick(random, SIGNS).repeat(3000),
      ]);
  const rest = random.below(12) ? odd + text.slice(found.index + old.length) : "";
  return [
    text.slice(0, found.index) + rest,
    rest ? `${shown(old)} at ${found.index} = ${shown(odd)}` : `cut at ${found.index}`,
  ];
}

function oddValue(random, old) {
  if (typeof old === "number") return oddNumber(random, old);
  if (typeof old === "boolean") return !old;
  if (typeof old === "string")
    return pick(random, [...WORDS, old.slice(1), [...old].reverse().join(""), "y".repeat(70_000)]);
  if (old instanceof Uint8Array) return random.below(6) ? mutateBytes(random, old)[0] : Buffer.alloc(old.length, 0xff);
  if (!Array.isArray(old)) return pick(random, [undefined, {}]);
  const many = Array(300).fill(old.slice(0, 1)).flat();
  return pick(random, [[], old.slice(1), old.slice(0, -1), old.toReversed(), [...old, ...old], many]);
}

/** Paths by their field, so that a list of thousands counts no more than one number does. */
function placesIn(value, path = [], places = new Map()) {
  if (typeof value !== "object" || !value || value instanceof Uint8Array) return places;
  const keys = Array.isArray(value) ? [...value.keys()] : Object.keys(value);
  for (const key of keys) {
    const field = [...path, key].map((step) => (typeof step === "number" ? "" : step.replace(/\d+/g, ""))).join(".");
    const group = keys.length > 60 ? `${path}*` : field;
    if (!places.has(group)) places.set(group, []);
    places.get(group).push([...path, key]);
    placesIn(value[key], [...path, key], places);
  }
  return places;
}

function replaced(value, [key, ...rest], make) {
  if (key === undefined) return make(value);
  const inner = replaced(value[key], rest, make);
  return Array.isArray(value) ? value.with(key, inner) : { ...value, [key]: inner };
}

/** Changes one to three fields of a tree. They keep their types, as on the wire, unless `anyKind` is set. */
export function mutateFields(random, value, { anyKind = false } = {}) {
  const changes = [];
  for (let left = pick(random, [1, 1, 1, 2, 3]); left > 0; left--) {
    const path = pick(random, pick(random, [...placesIn(value).values()]) ?? [[]]);
    value = replaced(value, path, (old) => {
      const odd = anyKind && random.below(2) ? pick(random, OTHER_KINDS) : oddValue(random, old);
      // The wire has no way to leave a hole in a list.
      const isHole = odd === undefined && !anyKind && typeof path.at(-1) === "number";
      changes.push(`${path.join(".")} = ${shown(odd)}`);
      return isHole ? {} : odd;
    });
  }
  return [value, changes.join(", ")];
}

/** Mostly keeps the text JSON, so that the change reaches what comes after `JSON.parse`. */
export function mutateJson(random, text) {
  if (random.below(8) === 0) return mutateText(random, text);
  const [value, change] = mutateFields(random, JSON.parse(text), { anyKind: true });
  return [JSON.stringify(value) ?? "", change];
}

export function mutateJsonLines(random, text) {
  const lines = text.trimEnd().split("\n");
  const at = random.below(lines.length);
  const [line, change] = mutateJson(random, lines[at]);
  return [`${lines.with(at, line).join("\n")}\n`, `line ${at + 1}: ${change}`];
}
