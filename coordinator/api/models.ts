import type { Service } from "./service.js";

/** Both APIs use these routes, so an entry has the fields of both. */
export function describeModel({ createdAtSec, model }: Service, id: string): object {
  const openAi = { object: "model", created: createdAtSec, owned_by: "titan" };
  const anthropic = { type: "model", display_name: id, created_at: new Date(1000 * createdAtSec).toISOString() };
  return { id, ...openAi, ...anthropic, context_length: model.plan.context.contextTokens };
}

export function listModels(service: Service): object {
  const { names } = service;
  const data = names.map((name) => describeModel(service, name));
  return { object: "list", data, has_more: false, first_id: names[0], last_id: names.at(-1) };
}
