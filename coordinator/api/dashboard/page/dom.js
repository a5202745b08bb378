export const byId = (id) => document.getElementById(id);

/** Strings among the children become text, never markup. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  const sameTag = old.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(wanted.cloneNode());
  if (sameTag) fill(old, ...wanted.childNodes);
  else old.replaceWith(wanted);
}

/** Like `replaceChildren`, but it touches only what differs, so the browser paints little and tooltips stay. */
export function fill(target, ...children) {
  const nodes = children.map((child) => (child instanceof Node ? child : document.createTextNode(child)));
  if (nodes.length !== target.childNodes.length) return target.replaceChildren(...nodes);
  for (const [at, old] of [...target.childNodes].entries()) patch(old, nodes[at]);
}

/** Gives an element, and all inside it, one of the theme's colours. */
export function coloured(target, colour) {
  target.style.setProperty("--colour", `var(${colour})`);
  return target;
}

export function pill(state) {
  const made = element("span", "pill", state);
  made.dataset.state = state;
  return made;
}

/** A part of a bar. */
export function segment(share) {
  const made = element("i");
  made.style.width = `${(100 * Math.min(1, share || 0)).toFixed(1)}%`;
  return made;
}

const NODE_COLOURS = 8;
export const isDown = ({ state }) => state === "lost" || state === "absent";
export const nodeColour = (node, index) => (isDown(node) ? "--bad" : `--node-${index % NODE_COLOURS}`);
