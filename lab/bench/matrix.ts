import { TitanError } from "../../core/errors.js";
import { describeSettings, type Matrix, type Settings, WORKLOAD_SETTINGS } from "./settings.js";

export const MAX_ARMS = 512;
/** All that a server at a URL can be told. */
const URL_SETTINGS = ["url", "url_model", "concurrency", ...WORKLOAD_SETTINGS];

/** One point of a matrix. `name` is that of the declared arm which it varies, if any. */
export interface ArmSpec {
  name: string;
  settings: Settings;
  label: string;
}

/** Every declared arm at every point of the matrix. What an arm sets, the matrix does not vary for it. */
export function expandMatrix(arms: Record<string, Settings>, matrix: Matrix): ArmSpec[] {
  const declared = Object.keys(arms).length > 0 ? Object.entries(arms) : [["", {}] as [string, Settings]];
  const crossed = declared.map(([name, fixed]) => {
    const applies = (setting: string): boolean => !(fixed.url || matrix.url) || URL_SETTINGS.includes(setting);
    return { name, fixed, axes: Object.entries(matrix).filter(([setting]) => !(setting in fixed) && applies(setting)) };
  });
  const count = crossed.reduce((sum, { axes }) => sum + axes.reduce((size, [, values]) => size * values.length, 1), 0);
  if (count > MAX_ARMS) {
    throw new TitanError("invalid_input", `the matrix has ${count} arms, over the limit of ${MAX_ARMS}`, {
      hint: "Vary fewer settings at once.",
    });
  }
  return crossed.flatMap(({ name, fixed, axes }) => {
    let points: Settings[] = [{}];
    for (const [setting, values] of axes) {
      points = points.flatMap((point) => values.map((value) => ({ ...point, [setting]: value })));
    }
    const varied = axes.filter(([, values]) => values.length > 1).map(([setting]) => setting);
    return points.map((point) => {
      const shown = Object.fromEntries(Object.entries(point).filter(([setting]) => varied.includes(setting)));
      const label = [name, describeSettings(shown)].filter(Boolean).join(" ") || "titan";
      return { name, settings: { ...fixed, ...point }, label };
    });
  });
}
