import { startChat } from "./chat.js";
import { byId, fill } from "./dom.js";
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
/** The map costs the most to paint. */
const MAP_MS = 2500;
const NOTICES = {
  loading: "The model is loading, and the workers are getting their shares.",
  offline: "The server does not answer. This page keeps trying.",
};

/** Readings of /status, oldest first. The server gives totals, and rates are their differences. */
let history = [];
/** The reading that the map was last drawn with. */
let mapped;

const read = async (path) => (await call(path, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();

function showHealth(state) {
  const health = byId("health");
  fill(health, state);
  health.dataset.state = state;
  byId("key-form").hidden = state !== "locked";
  byId("notice").hidden = !NOTICES[state];
  fill(byId("notice"), NOTICES[state] ?? "");
  byId("panels").classList.toggle("stale", state === "offline");
}

function needsMap(status) {
  const health = ({ pid, nodes }) => `${pid} ${nodes.map(({ state }) => state)}`;
  const tokens = ({ totals }) => totals.prompt_tokens + totals.answer_tokens;
  if (!mapped || health(mapped) !== health(status)) return true;
  return tokens(mapped) !== tokens(status) && status.uptime_ms - mapped.uptime_ms > MAP_MS;
}

async function show(status) {
  const { model, totals, uptime_ms: nowMs } = status;
  byId("panels").hidden = !model;
  if (!model) return;
  history = [...history.filter((old) => old.pid === status.pid && nowMs - old.uptime_ms < HISTORY_MS), status];
  fill(document.querySelector("title"), `${model.id} · Titan`);
  fill(byId("model"), `${model.id} · ${bytes(model.dense_bytes + model.expert_bytes)}`);
  fill(byId("lossy"), ...(status.lossy ? [`lossy: route bias ${status.route_bias}`] : []));
  byId("lossy").title = status.loss_notice ?? "";
  const earlier = history.at(-1 - RATE_POLLS) ?? history[0];
  showSpeed(history, RATE_POLLS);
  showTokenTime(totals, earlier.totals);
  showNodes(status, earlier);
  showRequests(status);
  if (!needsMap(status)) return;
  showExperts(await read("status/experts"), status);
  mapped = status;
}

async function poll() {
  try {
    const status = await read("status");
    showHealth(status.status);
    await show(status);
  } catch (error) {
    showHealth(error.status === 401 ? "locked" : "offline");
    fill(byId("key-error"), storedKey() ? "That is not the key." : "");
  }
}

fill(byId("address"), new URL("v1", location.href).href);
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
