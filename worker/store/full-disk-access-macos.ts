import { errnoOf } from "../../core/errors.js";

/** macOS keeps a launchd job out of external disks, Desktop and Documents. It asks nobody, and answers EPERM. */
export function fullDiskAccessHint(error: unknown): string | undefined {
  if (process.platform !== "darwin" || errnoOf(error) !== "EPERM") return undefined;
  const pane = "System Settings > Privacy & Security > Full Disk Access";
  return `On that Mac, add ${process.execPath} in ${pane}, and /bin/sh too if that is not enough. Or leave \`store\` out.`;
}
