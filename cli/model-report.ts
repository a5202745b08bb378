import { bytesOf, type CatalogEntry, isConverted, nameOf, pathOf } from "../models/catalog.js";

export interface ModelReport {
  name: string;
  type: string;
  path: string;
  bytes: number;
  /** Whether Titan wrote the file, or it came as a GGUF. */
  converted: boolean;
  /** Null for a local folder. */
  commit: string | null;
}

/** A model as `pull --json` and `models --json` print it. */
export function modelReport(entry: CatalogEntry): ModelReport {
  return {
    name: nameOf(entry),
    type: entry.type,
    path: pathOf(entry),
    bytes: bytesOf(entry),
    converted: isConverted(entry),
    commit: entry.revision === "" ? null : entry.commit,
  };
}
