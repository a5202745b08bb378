import { spareBytesAt } from "../../core/spare-disk.js";
import { PromptFolder } from "../../native/prompt-folder.js";
import { checkRoom, type Room } from "../../proto/room.js";

export interface Claim {
  /** Says that these bytes are on disk now, where they count by themselves. */
  written(bytes: number): void;
  release(): void;
}

/** Keeps deploys within the disk and its limit, also several at once. */
export class Space {
  readonly #dir: string;
  readonly #limitBytes: number | undefined;
  readonly #usedBytes: () => Promise<number>;
  #claimedBytes = 0;

  constructor(dir: string, limitBytes: number | undefined, usedBytes: () => Promise<number>) {
    this.#dir = dir;
    this.#limitBytes = limitBytes;
    this.#usedBytes = usedBytes;
  }

  /** `askedLimitBytes` is the coordinator's limit for this worker, or 0. */
  async room(askedLimitBytes: number): Promise<Room> {
    const limits = [this.#limitBytes ?? 0, askedLimitBytes].filter((bytes) => bytes > 0);
    const [usedBytes, freeBytes] = await Promise.all([
      limits.length > 0 ? this.#usedBytes() : 0,
      spareBytesAt(this.#dir),
    ]);
    return {
      usedBytes: usedBytes + this.#claimedBytes,
      freeDiskBytes: Math.max(0, freeBytes - this.#claimedBytes),
      diskLimitBytes: limits.length > 0 ? Math.min(...limits) : 0,
    };
  }

  /** The prompt cache may take `wantedBytes`, and under a limit only what the models leave. */
  promptFolder(wantedBytes: number, askedLimitBytes: number): PromptFolder {
    return new PromptFolder(this.#dir, async () => {
      const { diskLimitBytes, usedBytes } = await this.room(askedLimitBytes);
      return diskLimitBytes > 0 ? Math.min(wantedBytes, diskLimitBytes - usedBytes) : wantedBytes;
    });
  }

  /** Sets `bytes` aside, or throws. `replacedBytes` will go once they are written, so the limit does not count them. */
  async claim(bytes: number, askedLimitBytes: number, replacedBytes = 0): Promise<Claim> {
    const room = await this.room(askedLimitBytes);
    checkRoom({ ...room, usedBytes: Math.max(0, room.usedBytes - replacedBytes) }, bytes);
    if (room.diskLimitBytes > 0) {
      await new PromptFolder(this.#dir, async () => room.diskLimitBytes - room.usedBytes - bytes).makeRoom(0);
    }
    let leftBytes = bytes;
    this.#claimedBytes += bytes;
    const written = (count: number): void => {
      this.#claimedBytes -= Math.min(count, leftBytes);
      leftBytes -= Math.min(count, leftBytes);
    };
    return { written, release: () => written(leftBytes) };
  }
}
