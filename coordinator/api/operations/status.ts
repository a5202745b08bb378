import { titanVersion } from "../../../core/paths.js";
import { lossMarks, lossNotice } from "../../inference/options.js";
import { snakeCased } from "../../inference/run-record.js";
import type { Job } from "../../scheduling/job.js";
import type { Service } from "../service.js";
import { type NodeStatus, nodeStatuses } from "./nodes.js";

export type Health = "loading" | "ready" | "degraded" | "draining";

function describeNode({ diskMs, ...node }: NodeStatus): object {
  return snakeCased({ ...node, diskSeconds: diskMs / 1000 });
}

/** Counts only: no text of a prompt or an answer leaves the request. */
function describeJob(job: Job): object {
  const { prompt, label, maxTokens } = job.request;
  return {
    id: label,
    state: !job.sequence ? "queued" : job.paused ? "paused" : job.decoding ? "answering" : "reading",
    age_ms: performance.now() - job.submittedAtMs,
    prompt_tokens: prompt.length,
    cached_tokens: job.cachedTokens,
    read_tokens: Math.min(prompt.length, job.sequence?.tokens.length ?? 0),
    answer_tokens: job.answerTokens,
    max_tokens: maxTokens ?? null,
  };
}

function describeService({ model, scheduler, names, options }: Service): object {
  const { layout, placement, admission, context } = model.plan;
  const { jobs, tally, heldTokens } = scheduler;
  const running = jobs.filter(({ sequence }) => sequence).length;
  const sharded = model.plan.shardedLayers.length;
  return {
    ...lossMarks(model.plan.options),
    loss_notice: lossNotice(model.plan.options) ?? null,
    model: {
      id: names[0],
      architecture: layout.architecture,
      dense_bytes: layout.denseBytes,
      expert_bytes: layout.expertBytes,
    },
    placement: {
      kind: placement?.kind ?? "stock",
      reason: placement?.reason ?? "Plain llama.cpp runs the whole model on this machine.",
      whole_layers: layout.layers.length - sharded,
      sharded_layers: sharded,
    },
    nodes: nodeStatuses(model).map(describeNode),
    admission: snakeCased(admission),
    context: { tokens: context.contextTokens, held_tokens: heldTokens },
    queue: { running, waiting: jobs.length - running, max_running: context.sequences, max_waiting: options.queue },
    requests: jobs.map(describeJob),
    totals: snakeCased({ ...tally, decodeTime: snakeCased(tally.decodeTime) }),
  };
}

/** The body of GET /status. docs/api.md describes it. */
export function describeStatus(health: Health, service: Service | undefined): object {
  const head = { version: 1, titan: titanVersion, status: health, pid: process.pid, uptime_ms: performance.now() };
  return { ...head, rss_bytes: process.memoryUsage.rss(), ...(service && describeService(service)) };
}
