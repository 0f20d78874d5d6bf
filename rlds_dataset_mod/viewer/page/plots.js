// A strip for each dimension of a feature, all under one cursor.

import { element, percent, svgElement } from "./dom.js";
import { formatFor } from "./numbers.js";

const STRIP_HEIGHT = 100; // In the units of the SVG's view box.
const NOISE_EPSILONS = 2;

export class Plot {
  // `steps[n]` is where on the episode's timeline, of `length` steps, the feature's value n belongs.
  constructor(feature, { steps, length, isAfter, seek }) {
    Object.assign(this, { feature, isAfter, last: Math.max(length - 1, 1) });
    const dimensions = feature.dimensions.map((texts) => readDimension(texts, feature.epsilon));
    this.texts = dimensions.map(({ shown }) => shown);
    this.values = feature.dimensions.map(() => element("output"));
    this.marks = element("div");
    this.cursor = element("i", { className: "cursor" });
    const strips = element(
      "div",
      { className: "strips" },
      ...dimensions.map((dimension) => this.#strip(dimension, steps)),
      this.marks,
      this.cursor,
    );
    strips.onpointerdown = strips.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      strips.setPointerCapture(event.pointerId);
      const { left, width } = strips.getBoundingClientRect();
      seek(Math.round(((event.clientX - left) / width) * this.last));
    };
    const names = feature.names ?? dimensions.map((_, position) => (dimensions.length > 1 ? String(position) : ""));
    // As wide as the longest value, so that the strips hold still.
    const longest = this.texts.flat().reduce((most, text) => Math.max(most, text.length), 7);
    this.node = element(
      "figure",
      { className: `plot ${feature.role}${isAfter ? " after" : ""}` },
      element("figcaption", {}, (isAfter ? "after: " : "") + feature.key),
      element("div", { className: "labels names quiet" }, ...names.map((name) => element("span", { title: name }, name))),
      strips,
      element("div", { className: "labels", style: { width: `${longest}ch` } }, ...this.values),
    );
  }

  show(step, stepAfter) {
    this.cursor.style.left = percent(step / this.last);
    const at = this.isAfter ? stepAfter : step;
    this.values.forEach((output, position) => {
      const stored = this.feature.dimensions[position][at];
      output.textContent = this.texts[position][at] ?? "";
      output.title = stored ?? "";
      output.className = stored && !Number.isFinite(Number(stored)) ? "not-finite" : "";
    });
  }

  mark(findings) {
    const own = findings.filter(({ key }) => !this.isAfter && `${this.feature.key}/`.startsWith(`${key}/`));
    this.marks.replaceChildren(...findingMarks(own, this.last));
  }

  #strip({ values, low, high, isFlat, format }, steps) {
    const height = (value) => STRIP_HEIGHT * (isFlat ? 0.5 : 0.85 - (0.7 * (value - low)) / (high - low));
    let [path, isDrawing] = ["", false];
    values.forEach((value, n) => {
      // NaN, infinity and dropped steps break the line.
      const isNumber = Number.isFinite(value);
      const point = isNumber && `${steps[n]} ${height(value).toFixed(1)}`;
      if (point) path += isDrawing && Math.abs(steps[n] - steps[n - 1]) <= 1 ? `L${point}` : `M${point}h0`;
      isDrawing = isNumber;
    });
    return svgElement(
      "svg",
      { viewBox: `0 0 ${this.last} ${STRIP_HEIGHT}`, preserveAspectRatio: "none" },
      svgElement("title", {}, low <= high ? `from ${format(low)} to ${format(high)}` : "no finite value"),
      svgElement("path", { d: path, class: isFlat ? "flat" : "" }),
    );
  }
}

// `texts` are the stored values, and `epsilon` is that of their type, or 0 for whole numbers.
function readDimension(texts, epsilon) {
  const values = texts.map(Number);
  const finite = values.filter(Number.isFinite);
  const low = finite.reduce((a, b) => Math.min(a, b), Infinity);
  const high = finite.reduce((a, b) => Math.max(a, b), -Infinity);
  // Rounding noise around a constant must not fill the strip.
  const isFlat = high - low <= NOISE_EPSILONS * epsilon * Math.max(Math.abs(low), Math.abs(high));
  const format = formatFor(low, high);
  const shown = values.map((value, n) => (epsilon && Number.isFinite(value) ? format(value) : texts[n]));
  return { values, low, high, isFlat, format, shown };
}

export function findingMarks(findings, lastStep) {
  return findings
    .filter(({ step }) => step !== null)
    .map(({ name, step }) => element("i", { className: "mark", title: name, style: { left: percent(step / lastStep) } }));
}
