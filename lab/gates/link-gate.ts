import type { WorkerHandle } from "../../coordinator/cluster/connect.js";
import { type LinkRates, measureLink } from "../../coordinator/cluster/measure-link.js";
import { ASSUMED_RATES } from "../../coordinator/placement/facts.js";
import { measureWorker } from "../../coordinator/placement/measure.js";
import { toTitanError } from "../../core/errors.js";
import { log } from "../../core/log.js";
import { type Estimate, estimateRatio } from "../../core/statistics.js";
import { formatBytes } from "../../core/units.js";
import { isLoopback } from "../../proto/host-port.js";
import { duration, type Measure } from "../bench/results/metrics.js";
import type { Finding, Micro } from "../bench/results/records.js";
import type { Limits } from "./gate-file.js";
import { DEFAULT_TOLERANCE, type Judged, judge, type Limit, limitAt, limitNear, verdictOf } from "./judge.js";
import type { Subject } from "./suite-arms.js";

/** More are taken only while the verdict is open. */
const SAMPLES = { least: 3, most: 8 };
const ROUND_TRIP = duration("round trip");
const BANDWIDTH: Measure = {
  label: "bandwidth",
  better: "higher",
  timed: true,
  format: (rate) => `${formatBytes(rate)}/s`,
};

export interface LinkContext {
  baseline: Micro[];
  onMeasured(worker: WorkerHandle, rates: LinkRates): void;
  signal: AbortSignal;
}

/** The geometric mean, with its interval. */
const estimate = (values: number[]): Estimate => estimateRatio(values, [1, 1]);

async function expectedOf(
  worker: WorkerHandle,
  subject: Subject,
  { baseline, signal }: LinkContext,
): Promise<LinkRates & { source: string }> {
  const earlier = baseline.findLast(({ node }) => node === worker.name);
  const rates =
    earlier?.round_trip_ms && earlier.link_bytes_per_sec
      ? { roundTripMs: earlier.round_trip_ms, linkBytesPerSec: earlier.link_bytes_per_sec, source: "baseline" }
      : {
          ...ASSUMED_RATES,
          ...(await measureWorker(worker, subject.layout, { signal })),
          source: "the planner counts on",
        };
  if (!isLoopback(worker.address)) return rates;
  // Loopback is as fast as the processor is idle, so it need only match a real link.
  return {
    source: rates.source,
    roundTripMs: Math.max(rates.roundTripMs, ASSUMED_RATES.roundTripMs),
    linkBytesPerSec: Math.min(rates.linkBytesPerSec, ASSUMED_RATES.linkBytesPerSec),
  };
}

async function judgeLink(
  worker: WorkerHandle,
  limits: Limits<"link">,
  subject: Subject,
  context: LinkContext,
): Promise<Finding[]> {
  const { round_trip_ms, bandwidth, tolerance = DEFAULT_TOLERANCE } = limits;
  const declared = round_trip_ms !== undefined && bandwidth !== undefined;
  const expected = declared ? { ...ASSUMED_RATES, source: "" } : await expectedOf(worker, subject, context);
  const limitOf = (measure: Measure, threshold: number | undefined, value: number): Limit =>
    threshold === undefined ? limitNear(measure, value, expected.source, tolerance) : limitAt(measure, threshold);
  const tripLimit = limitOf(ROUND_TRIP, round_trip_ms, expected.roundTripMs);
  const rateLimit = limitOf(BANDWIDTH, bandwidth, expected.linkBytesPerSec);
  const [trips, rates]: [number[], number[]] = [[], []];
  const open = (): boolean =>
    [verdictOf(estimate(trips), tripLimit), verdictOf(estimate(rates), rateLimit)].includes("inconclusive");
  while (trips.length < SAMPLES.least || (trips.length < SAMPLES.most && open())) {
    const { roundTripMs, linkBytesPerSec } = await measureLink(worker, context.signal);
    trips.push(roundTripMs);
    rates.push(linkBytesPerSec);
  }
  const [trip, rate] = [estimate(trips), estimate(rates)];
  context.onMeasured(worker, { roundTripMs: trip.value, linkBytesPerSec: rate.value });
  const findings = [
    judge(`the round trip to ${worker.name}`, ROUND_TRIP, trip, tripLimit),
    judge(`the bandwidth to ${worker.name}`, BANDWIDTH, rate, rateLimit),
  ];
  // The planner's figure is a measurement too, so it cannot show a link that has always been slow.
  if (bandwidth === undefined && expected.source !== "baseline" && rate.high < ASSUMED_RATES.linkBytesPerSec / 2) {
    findings.push({
      verdict: "inconclusive",
      text: `the link to ${worker.name} carries under half of gigabit Ethernet; if that is expected, declare its bandwidth`,
    });
  }
  return findings.map((finding) => ({ ...finding, node: worker.name }));
}

export async function linkGate(limits: Limits<"link">, subject: Subject, context: LinkContext): Promise<Judged> {
  const { workers, absent } = subject.cluster;
  const findings = absent
    .filter(({ drained }) => !drained)
    .map(({ name, error }): Finding => ({ verdict: "fail", node: name, text: error.message }));
  const seen: LinkRates[] = [];
  const onMeasured: LinkContext["onMeasured"] = (worker, rates) => {
    seen.push(rates);
    context.onMeasured(worker, rates);
  };
  for (const worker of workers) {
    log.info(`measuring the link to ${worker.name}`);
    try {
      findings.push(...(await judgeLink(worker, limits, subject, { ...context, onMeasured })));
    } catch (error) {
      context.signal.throwIfAborted();
      findings.push({ verdict: "fail", node: worker.name, text: toTitanError(error).message });
    }
  }
  const trip = ROUND_TRIP.format(Math.max(...seen.map(({ roundTripMs }) => roundTripMs)));
  const rate = BANDWIDTH.format(Math.min(...seen.map(({ linkBytesPerSec }) => linkBytesPerSec)));
  return { findings, summary: `every round trip is at most ${trip}, and every link carries at least ${rate}` };
}
