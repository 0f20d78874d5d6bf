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
// For a place that has one line, and keeps runs of spaces.
export const oneLine = (text) => text.replace(/\r\n?|\n/g, "↵");

export function findingChip(name) {
  const isGrave = ["damaged", "empty", "not_finite"].includes(name);
  return element("span", { className: isGrave ? "chip grave" : "chip" }, name);
}

// Shows `text` under the header until it is closed, or replaced under the same `subject`; empty text removes it.
const alerts = new Map();
export function setAlert(subject, text) {
  const old = alerts.get(subject);
  if ((old?.text ?? "") === text) return;
  old?.node.remove();
  const close = element("button", { ariaLabel: "Close this message", onclick: () => node.remove() }, "×");
  const node = element("p", {}, element("span", {}, text), close);
  alerts.set(subject, { text, node });
  if (text) byId("alerts").append(node);
}
