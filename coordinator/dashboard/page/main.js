import { startChat } from "./chat.js";
import { byId } from "./dom.js";
import { showExperts } from "./experts.js";
import { bytes } from "./format.js";
import { showNodes } from "./nodes.js";
import { showRequests } from "./requests.js";
import { call, storedKey, storeKey } from "./server.js";
import { showSpeed, showTokenTime } from "./speed.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 5000;
const HISTORY_MS = 65_000;
/** Rates are means over this many polls. */
const RATE_POLLS = 3;
const NOTICES = {
  loading: "The model is loading, and the workers are getting their shares.",
  offline: "The server does not answer. This page keeps trying.",
};

/** Readings of /status, oldest first. The server gives totals, and rates are their differences. */
let history = [];
let mappedSteps;

const read = async (path) => (await call(path, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();

function showHealth(state) {
  const health = byId("health");
  if (health.textContent !== state) health.textContent = state;
  health.dataset.state = state;
  byId("key-form").hidden = state !== "locked";
  byId("notice").hidden = !NOTICES[state];
  byId("notice").textContent = NOTICES[state] ?? "";
  byId("panels").classList.toggle("stale", state === "offline");
}

async function show(status) {
  const { model, nodes, totals, uptime_ms: nowMs } = status;
  byId("panels").hidden = !model;
  if (!model) return;
  history = [...history.filter((old) => old.pid === status.pid && nowMs - old.uptime_ms < HISTORY_MS), status];
  document.title = `${model.id} · Titan`;
  byId("model").textContent = `${model.id} · ${bytes(model.dense_bytes + model.expert_bytes)}`;
  const earlier = history.at(-1 - RATE_POLLS) ?? history[0];
  showSpeed(history, RATE_POLLS);
  showTokenTime(totals, earlier.totals);
  showNodes(status, earlier);
  showRequests(status);
  const steps = `${status.pid} ${totals.prompt_tokens} ${totals.answer_tokens} ${nodes.map(({ state }) => state)}`;
  if (steps !== mappedSteps) showExperts(await read("status/experts"), status);
  mappedSteps = steps;
}

async function poll() {
  try {
    const status = await read("status");
    showHealth(status.status);
    await show(status);
  } catch (error) {
    showHealth(error.status === 401 ? "locked" : "offline");
    byId("key-error").textContent = storedKey() ? "That is not the key." : "";
  }
}

byId("address").textContent = new URL("v1", location.href).href;
byId("key-form").addEventListener("submit", (event) => {
  event.preventDefault();
  storeKey(
    byId("key")
      .value.replace(/[^ -~]/g, "")
      .trim(),
  );
});
startChat();
while (true) {
  if (!document.hidden) await poll();
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
