import { TitanError } from "../core/errors.js";
import { formatBytes } from "../core/units.js";
import type { RoomResponse__Output as Room } from "./generated/titan/v1/RoomResponse.js";

export type { Room };

/** Throws unless `neededBytes` more fit both the worker's limit and its disk. `prefix` starts the message. */
export function checkRoom(room: Room, neededBytes: number, prefix = ""): void {
  if (neededBytes === 0) return;
  const refuse = (reason: string, remedy: string): never => {
    throw new TitanError("resource_exhausted", `${prefix}${formatBytes(neededBytes)} more ${reason}`, {
      hint: `${remedy}, or remove other models' experts with \`titan deploy MODEL --prune\`.`,
    });
  };
  if (room.diskLimitBytes > 0 && room.usedBytes + neededBytes > room.diskLimitBytes) {
    refuse(
      `would pass its disk limit of ${formatBytes(room.diskLimitBytes)}, with ${formatBytes(room.usedBytes)} in use`,
      `Raise the limit to ${formatBytes(room.usedBytes + neededBytes, "up")} (disk: in cluster.yaml, or the worker's --disk)`,
    );
  }
  if (neededBytes > room.freeDiskBytes) {
    refuse(
      `do not fit its disk, which has ${formatBytes(room.freeDiskBytes)} to spare`,
      "Free some space there, move its store (store: in cluster.yaml)",
    );
  }
}
