// The process of one trial: it takes a job from its parent, and sends back one reply.
import { TitanError, toTitanError } from "../../core/errors.js";
import { measureQuality } from "../quality/measure.js";
import { withSubject } from "../quality/subject.js";
import { measureSpeed } from "./speed.js";
import type { Job, Reply } from "./trial-process.js";

const controller = new AbortController();
const stop = (): void => controller.abort(new TitanError("cancelled", "interrupted"));
for (const event of ["SIGINT", "SIGTERM", "SIGHUP", "disconnect"]) process.on(event, stop);

async function perform(job: Job): Promise<unknown> {
  const options = { ...job.options, signal: controller.signal, remember: false };
  if (job.kind === "speed") return measureSpeed(job.layout, options, job.requests);
  const subject = { name: job.layout.name, layout: job.layout, options };
  return withSubject(
    subject,
    job.reference,
    async (model) => (await measureQuality(model, job.reference, subject.name)).quality,
  );
}

process.once("message", async (job: Job) => {
  const reply = await perform(job).then(
    (value): Reply => ({ value }),
    (thrown: unknown): Reply => {
      const { code, message, hint } = toTitanError(thrown);
      return { error: { code, message, hint } };
    },
  );
  process.send?.(reply, () => process.exit(0));
});
