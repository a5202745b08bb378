import { readFile, stat } from "node:fs/promises";
import { unzipSync, zipSync } from "fflate";
import { writeFileAtomic } from "../../core/atomic-file.js";
import { errnoOf, messageOf, TitanError } from "../../core/errors.js";
import { formatBytes, GiB } from "../../core/units.js";
import { decodeNpy, encodeNpy, type NpyArray, type Writable } from "./npy.js";

/** For a file, and for each array once it is unpacked. It is 80,000 tokens of probabilities at 48 x 128. */
const MAX_BYTES = 2 * GiB - 1;

function checkSize(place: string, bytes: number): void {
  if (bytes <= MAX_BYTES) return;
  throw new TitanError("invalid_input", `${place} is ${formatBytes(bytes)}, over the limit of 2 GiB`, {
    hint: "Split it into several files.",
  });
}

/** Reads those of the named arrays that the file has. */
export async function readNpz(path: string, names: readonly string[]): Promise<Map<string, NpyArray>> {
  const info = await stat(path).catch((error: unknown) => {
    if (errnoOf(error) !== "ENOENT") throw error;
    throw new TitanError("not_found", `${path} does not exist`, { hint: "Check the path." });
  });
  checkSize(path, info.size);
  const file = await readFile(path);
  const nameOf = (member: string): string => member.replace(/\.npy$/, "");
  let place = path;
  let members: Record<string, Uint8Array>;
  try {
    members = unzipSync(file, {
      filter: ({ name, originalSize }) => {
        if (!names.includes(nameOf(name))) return false;
        place = `${path}: ${nameOf(name)}`;
        checkSize(place, originalSize);
        return true;
      },
    });
  } catch (cause) {
    if (cause instanceof TitanError) throw cause;
    const isZip = file.length < 2 || file.toString("latin1", 0, 2) === "PK";
    const cut = `is cut off: it ends at byte ${file.length} without its table of contents`;
    const fault = place !== path ? `is damaged (${messageOf(cause)})` : isZip ? cut : "is not an .npz file";
    throw new TitanError("invalid_input", `${place} ${fault}`, {
      hint: "Copy the file again, or make it anew.",
      cause,
    });
  }
  return new Map(
    Object.entries(members).map(([member, bytes]) => [nameOf(member), decodeNpy(bytes, `${path}: ${nameOf(member)}`)]),
  );
}

/** The same arrays give the same bytes. They are not compressed, since probabilities and weights hardly shrink. */
export function writeNpz(path: string, arrays: Record<string, NpyArray<Writable>>): Promise<void> {
  const members = Object.entries(arrays).map(([name, array]) => [`${name}.npy`, encodeNpy(array)]);
  return writeFileAtomic(path, zipSync(Object.fromEntries(members), { level: 0, mtime: new Date(2000, 0) }));
}
