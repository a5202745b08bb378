import { formatBytes } from "../core/units.js";
import type { Check, GpuReport, Timing } from "../lab/gpu-check/check.js";
import { CHECKED_PATHS, type Speed } from "../lab/gpu-check/tasks.js";
import { formatTable, printable } from "./output.js";

function checkCell(check: Check): string {
  if (!("prefill" in check)) return check.verdict.toUpperCase();
  const kl = Math.max(check.prefill.median_kl, check.decode.median_kl);
  return `${check.verdict === "pass" ? "ok" : "DIFFERS"} ${kl === 0 ? 0 : kl.toExponential(0)}`;
}

function formatChecks({ checks, max_median_kl }: GpuReport): string {
  const models = [...new Set(checks.map(({ model }) => model))];
  const rows = models.map((name) => [name, ...checks.filter(({ model }) => model === name).map(checkCell)]);
  const title = `Median KL from stock llama.cpp, the worse of prefill and decode (up to ${max_median_kl} passes):`;
  return `${title}\n${formatTable(["model", ...CHECKED_PATHS], rows)}`;
}

function speedCells({ tps, ratio, ratio_range: [least, most] }: Speed): string[] {
  return [tps.toFixed(0), `${ratio.toFixed(2)}x (${least.toFixed(2)} to ${most.toFixed(2)})`];
}

function timingRow(timing: Timing): string[] {
  if (timing.verdict !== "pass") return [timing.path, timing.verdict.toUpperCase()];
  return [
    timing.path,
    ...speedCells(timing.prefill),
    ...speedCells(timing.decode),
    timing.extra_ms_per_layer.toFixed(3),
  ];
}

function formatSpeeds({ speeds, timed_layers }: GpuReport): string {
  const header = ["path", "prefill tok/s", "of stock", "decode tok/s", "of stock", "ms more a layer"];
  return `Speed with ${timed_layers} layers of Qwen3-30B-A3B's shape:\n${formatTable(header, speeds.map(timingRow))}`;
}

export function formatGpuReport(report: GpuReport): string {
  const { machine, devices, backend, no_device, checks, speeds } = report;
  const device = devices.find((each) => each.backend === backend);
  const lines = (texts: string[]): string => texts.map((text) => `${printable(text)}\n`).join("");
  const problems = [
    ...checks.flatMap((check) => ("log" in check ? `${check.model}, ${check.path}: ${check.problem}` : [])),
    ...speeds.flatMap((timing) => ("log" in timing ? `timing ${timing.path}: ${timing.problem}` : [])),
  ];
  const sections = [
    lines([
      `${machine.processor ?? machine.arch}, ${formatBytes(machine.memory_bytes)}, ${machine.os} ${machine.os_version}`,
      device ? `${device.backend}: ${device.description}` : `Nothing was checked: ${no_device?.problem}`,
    ]),
    checks.length > 0 && formatChecks(report),
    speeds.length > 0 && formatSpeeds(report),
    lines(problems),
    `${device ? report.verdict.toUpperCase() : "NOT CHECKED"}\n`,
  ];
  return sections.filter(Boolean).join("\n");
}
