import { TitanError } from "./errors.js";

type Branded<Name extends string> = string & { readonly brand: Name };

/** Names a worker for life, whatever its address: 32 hex digits. */
export type NodeId = Branded<"NodeId">;

/** The XXH3-128 of an expert's parts, joined in order without padding: 32 hex digits. */
export type ExpertHash = Branded<"ExpertHash">;

function hex128(text: string, what: string): string {
  if (/^[0-9a-f]{32}$/.test(text)) return text;
  throw new TitanError("invalid_input", `${JSON.stringify(text.slice(0, 64))} is not ${what} of 32 hex digits`);
}

export const asNodeId = (text: string): NodeId => hex128(text, "a node id") as NodeId;
export const asExpertHash = (text: string): ExpertHash => hex128(text, "an expert hash") as ExpertHash;
