// The process of one trial: see `inOwnProcess` in trials.ts.
import type { LoadOptions } from "../../coordinator/inference/options.js";
import { answerCalls } from "../../core/child.js";
import type { ModelLayout } from "../../models/layout.js";
import { measureQuality, type Quality } from "../quality/measure.js";
import type { Reference } from "../quality/reference.js";
import { withSubject } from "../quality/subject.js";
import { measureSpeed, type Requests, type Speed } from "./speed.js";

interface Setup {
  layout: ModelLayout;
  options: LoadOptions;
}

const calls = {
  speed({ layout, options, requests }: Setup & { requests: Requests }): Promise<Speed> {
    return measureSpeed(layout, { ...options, remember: false }, requests);
  },
  quality({ layout, options, reference }: Setup & { reference: Reference }): Promise<Quality> {
    const subject = { name: layout.name, layout, options: { ...options, remember: false } };
    return withSubject(
      subject,
      reference,
      async (model) => (await measureQuality(model, reference, layout.name)).quality,
    );
  },
};
export type TrialCalls = typeof calls;

answerCalls(calls);
