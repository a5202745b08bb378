import { byId, element, fill } from "./dom.js";
import { call, events } from "./server.js";

/** Painting for each token would take time from a model on the same machine. */
const PAINT_MS = 100;

const [log, input, button] = ["messages", "message", "send"].map(byId);
let messages = [];
let answering;

/** Makes a change to the log, which follows the answer unless the reader has scrolled up. */
function keepingEnd(change) {
  const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
  change();
  if (atEnd) log.scrollTop = log.scrollHeight;
}

async function readAnswer(answer, signal) {
  const response = await call("v1/chat/completions", { body: { messages, stream: true }, signal });
  for await (const { error, choices } of events(response)) {
    if (error) throw new Error(error.message);
    answer.content += choices[0].delta.content ?? "";
    answer.reasoning_content += choices[0].delta.reasoning_content ?? "";
  }
}

async function ask(content) {
  const chat = messages;
  const answer = { role: "assistant", content: "", reasoning_content: "" };
  const [thoughts, text] = [element("p"), element("p", "answer", "…")];
  const reasoning = element("details", "", element("summary", "", "Reasoning"), thoughts);
  const bubble = element("div", "message assistant", reasoning, text);
  const paint = () => {
    reasoning.hidden = !answer.reasoning_content;
    fill(thoughts, answer.reasoning_content);
    fill(text, answer.content || "…");
  };
  chat.push({ role: "user", content });
  paint();
  log.append(element("div", "message user", content), bubble);
  log.scrollTop = log.scrollHeight;
  answering = new AbortController();
  button.textContent = "Stop";
  const painter = setInterval(() => keepingEnd(paint), PAINT_MS);
  await readAnswer(answer, answering.signal).catch((error) => {
    if (!answering.signal.aborted) keepingEnd(() => bubble.append(element("p", "problem", error.message)));
  });
  clearInterval(painter);
  keepingEnd(paint);
  // A question that got no answer leaves the chat, so that the turns still alternate.
  if (answer.content) chat.push(answer);
  else chat.pop();
  answering = undefined;
  button.textContent = "Send";
}

export function startChat() {
  byId("chat-form").addEventListener("submit", (event) => {
    event.preventDefault();
    if (answering) return answering.abort();
    if (input.value.trim()) ask(input.value);
    input.value = "";
  });
  input.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!answering) byId("chat-form").requestSubmit();
  });
  byId("clear").addEventListener("click", () => {
    answering?.abort();
    messages = [];
    log.replaceChildren();
  });
}
