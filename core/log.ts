import { type Logger, levels, pino } from "pino";

const wanted = process.env.TITAN_LOG?.toLowerCase() ?? "";

/** One record as a person reads it: the message, and for anything but plain progress its level. */
export function formatRecord(line: string): string {
  const record = JSON.parse(line) as { level: number; msg?: string; err?: { stack?: string } };
  const label = record.level === levels.values.info ? "" : `${levels.labels[record.level]}: `;
  return `${label}${record.msg ?? ""}${record.err?.stack && wanted === "debug" ? `\n${record.err.stack}` : ""}\n`;
}

/**
 * Logs go to stderr. `TITAN_LOG` sets the level, and `TITAN_LOG_FORMAT=json` gives JSON lines with a time and fields.
 * People see only the message, so it must stand on its own. Prompts and keys are never logged.
 */
export const log: Logger = pino(
  { level: wanted === "silent" || wanted in levels.values ? wanted : "info", base: null },
  { write: (line) => void process.stderr.write(process.env.TITAN_LOG_FORMAT === "json" ? line : formatRecord(line)) },
);
