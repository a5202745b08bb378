import { z } from "zod";
import { TitanError } from "../../../core/errors.js";
import { textOf } from "../../../core/text-of.js";
import { objectOn } from "../../common/json-lines.js";
import { LAUNCH_VERSION, type Launch } from "./launch.js";

const message = z.object({ role: z.string(), content: z.string() });
const followUp = z.union([z.string(), z.object({ retry: z.literal(true) })]);
const prompt = z.object({ input: z.union([z.string(), z.array(message)]), followUps: z.array(followUp) });
const cases = z.array(z.object({ prompts: z.array(prompt).min(1), length: z.int().positive() }));

/** The options are checked where they are used, as those of any load are. */
const schema = z.object({
  leader: z.string(),
  workers: z.array(z.object({ name: z.string(), address: z.string() })),
  options: z.object({}),
  seed: z.int(),
  warmups: cases,
  cases: cases.min(1),
});

/** Reads the line that a launch's process is given. */
export function parseLaunch(line: string): Launch {
  const launch = objectOn(line);
  const hint = "Run `titan up` to give it this version.";
  if (launch && launch.version !== LAUNCH_VERSION) {
    const versions = `version ${LAUNCH_VERSION}, not ${textOf(launch.version)}`;
    throw new TitanError("incompatible", `the leader runs launches of ${versions}`, { hint });
  }
  const issue = schema.safeParse(launch).error?.issues[0];
  if (!issue) return launch as unknown as Launch;
  const place = z.core.toDotPath(["launch", ...issue.path]);
  throw new TitanError("invalid_input", `the leader cannot read ${place}: ${issue.message}`, { hint });
}
