// Elements are built from text and other elements only, so nothing in a dataset can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const { style, ...others } = properties;
  const node = Object.assign(document.createElement(tag), others);
  Object.assign(node.style, style);
  node.append(...children);
  return node;
}

export function svgElement(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const percent = (share) => `${100 * share}%`;
export const whole = (number) => number.toLocaleString("en-US");
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const rounded = (value) => (typeof value === "number" ? String(Number(value.toPrecision(3))) : value);

export function findingChip(name) {
  const isGrave = ["damaged", "empty", "not_finite"].includes(name);
  return element("span", { className: isGrave ? "chip grave" : "chip" }, name);
}

// Shows `text` under the header until it is replaced under the same `subject`; empty text removes it.
const alerts = new Map();
export function setAlert(subject, text) {
  if ((alerts.get(subject) ?? "") === text) return;
  alerts.set(subject, text);
  byId("alerts").replaceChildren(...[...alerts.values()].filter(Boolean).map((line) => element("p", {}, line)));
}
