import { byId, coloured, element, fill, pill, segment } from "./dom.js";
import { count, duration, percent } from "./format.js";

function row(request) {
  const { state, prompt_tokens: prompt, answer_tokens: answer, max_tokens: limit, read_tokens: read } = request;
  const reading = answer === 0;
  const progress = reading
    ? `${state === "queued" ? "" : `${count(read)} of `}${count(prompt)} in`
    : `${count(prompt)} in · ${count(answer)}${limit ? ` of ${count(limit)}` : ""} out`;
  const age = element("small", "", duration(request.age_ms));
  const title = element("div", "title", pill(state), element("span", "", progress), age);
  title.title = `request ${request.id}, ${count(request.cached_tokens)} tokens reused`;
  const bar = element("div", "bar", segment(reading ? read / prompt : limit && answer / limit));
  return element("li", "", title, coloured(bar, reading ? "--accent" : "--good"));
}

export function showRequests({ requests, queue, context }) {
  const share = context.held_tokens / context.tokens;
  fill(byId("queue"), `${queue.running} of ${queue.max_running} running · ${queue.waiting} waiting`);
  fill(byId("request-list"), ...requests.map(row));
  fill(byId("context"), `${count(context.held_tokens)} of ${count(context.tokens)} tokens · ${percent(share)}`);
  fill(byId("context-bar"), segment(share));
}
