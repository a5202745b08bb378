import { titanVersion } from "../../../core/paths.js";
import { layersIn } from "../../../models/layout.js";
import type { LoadedModel } from "../../inference/loaded-model.js";
import { lossMarks, lossNotice } from "../../inference/options.js";
import { streams } from "../../placement/placement.js";
import type { Request } from "../../scheduling/request.js";
import { snakeCased } from "../../scheduling/run-record.js";
import type { Service } from "../service.js";
import { type NodeStatus, nodeStatuses } from "./nodes.js";

export type Health = "loading" | "ready" | "degraded" | "draining";

function describeNode({ diskMs, ...node }: NodeStatus): object {
  return snakeCased({ ...node, diskSeconds: diskMs / 1000 });
}

/** Counts only: no text of a prompt or an answer leaves the request. */
function describeRequest(request: Request): object {
  const { prompt, label, maxTokens } = request.options;
  return {
    id: label,
    state: request.state !== "running" ? request.state : request.decoding ? "answering" : "reading",
    age_ms: performance.now() - request.submittedAtMs,
    prompt_tokens: prompt.length,
    cached_tokens: request.cachedTokens,
    disk_tokens: request.restoredTokens,
    read_tokens: Math.min(prompt.length, request.sequence?.tokens.length ?? 0),
    answer_tokens: request.answerTokens,
    max_tokens: maxTokens ?? null,
  };
}

/** The layers of the workers' stages whose experts go through a slot cache. */
function streamedLayers({ plan: { layout }, topology: { placement, stages, nodes } }: LoadedModel): number {
  const streaming = stages.filter(
    ({ worker, takeover }) => takeover || (placement && streams(layout, placement, nodes.get(worker)?.index ?? 0)),
  );
  return streaming.flatMap((stage) => layersIn(layout, stage)).length;
}

function describeService({ model, scheduler, names, options }: Service): object {
  const { layout, admission, context, reuse } = model.plan;
  const { placement, epoch, stages, nodes } = model.topology;
  const { requests, tally } = scheduler;
  const running = requests.filter(({ sequence }) => sequence).length;
  const sharded = model.plan.shardedLayers.length + streamedLayers(model);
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
      epoch,
      stages: stages.map(({ first, end, worker, takeover }) => ({
        first,
        end,
        worker: nodes.get(worker)?.name,
        taken_over: Boolean(takeover),
      })),
    },
    nodes: nodeStatuses(model).map(describeNode),
    admission: snakeCased(admission),
    context: { tokens: model.contextTokens, held_tokens: model.sequences.usedCells },
    checkpoints: { slots: reuse.slots, budget_bytes: reuse.slots * reuse.checkpointBytes },
    prompt_cache: { limit_bytes: reuse.promptCache?.limitBytes ?? 0 },
    queue: { running, waiting: requests.length - running, max_running: context.sequences, max_waiting: options.queue },
    requests: requests.map(describeRequest),
    totals: snakeCased({ ...tally, decodeTime: snakeCased(tally.decodeTime) }),
  };
}

/** The body of GET /status. docs/api.md describes it. */
export function describeStatus(health: Health, service: Service | undefined): object {
  const head = { version: 1, titan: titanVersion, status: health, pid: process.pid, uptime_ms: performance.now() };
  return { ...head, rss_bytes: process.memoryUsage.rss(), ...(service && describeService(service)) };
}
