// A strip for each dimension of a feature, all under one cursor.

import { element, percent, rounded, svgElement } from "./dom.js";

const STRIP_HEIGHT = 100; // In the units of the SVG's view box.

export class Plot {
  // `steps[n]` is where on the episode's timeline, of `length` steps, the feature's value n belongs.
  constructor(feature, { steps, length, isAfter, seek }) {
    Object.assign(this, { feature, isAfter, last: Math.max(length - 1, 1) });
    this.values = feature.dimensions.map(() => element("output"));
    this.marks = element("div");
    this.cursor = element("i", { className: "cursor" });
    const strips = element(
      "div",
      { className: "strips" },
      ...feature.dimensions.map((values) => this.#strip(values, steps)),
      this.marks,
      this.cursor,
    );
    strips.onpointerdown = strips.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      strips.setPointerCapture(event.pointerId);
      const { left, width } = strips.getBoundingClientRect();
      seek(Math.round(((event.clientX - left) / width) * this.last));
    };
    const numbers = feature.dimensions.map((_, position, all) => element("span", {}, all.length > 1 ? position : ""));
    this.node = element(
      "figure",
      { className: `plot ${feature.role}` },
      element("figcaption", {}, (isAfter ? "after: " : "") + feature.key),
      element("div", { className: "labels quiet" }, ...numbers),
      strips,
      element("div", { className: "labels" }, ...this.values),
    );
  }

  show(step, stepAfter) {
    this.cursor.style.left = percent(step / this.last);
    this.feature.dimensions.forEach((values, position) => {
      const value = values[this.isAfter ? stepAfter : step] ?? "";
      this.values[position].textContent = rounded(value);
      this.values[position].className = typeof value === "string" ? "not-finite" : "";
    });
  }

  mark(findings) {
    const own = findings.filter(({ key }) => !this.isAfter && `${this.feature.key}/`.startsWith(`${key}/`));
    this.marks.replaceChildren(...findingMarks(own, this.last));
  }

  #strip(values, steps) {
    const finite = values.filter((value) => typeof value === "number");
    const low = finite.reduce((a, b) => Math.min(a, b), Infinity);
    const high = finite.reduce((a, b) => Math.max(a, b), -Infinity);
    // Rounding noise around a constant must not fill the strip.
    const isFlat = high - low <= 1e-5 * Math.max(Math.abs(low), Math.abs(high));
    const height = (value) => STRIP_HEIGHT * (isFlat ? 0.5 : 0.85 - (0.7 * (value - low)) / (high - low));
    let [path, isDrawing] = ["", false];
    values.forEach((value, n) => {
      const isNumber = typeof value === "number"; // NaN and infinity come as text, and break the line.
      const point = isNumber && `${steps[n]} ${height(value).toFixed(1)}`;
      if (point) path += isDrawing ? `L${point}` : `M${point}h0`;
      isDrawing = isNumber;
    });
    return svgElement(
      "svg",
      { viewBox: `0 0 ${this.last} ${STRIP_HEIGHT}`, preserveAspectRatio: "none" },
      svgElement("title", {}, finite.length ? `from ${rounded(low)} to ${rounded(high)}` : "no finite value"),
      svgElement("path", { d: path, class: isFlat ? "flat" : "" }),
    );
  }
}

export function findingMarks(findings, lastStep) {
  return findings
    .filter(({ step }) => step !== null)
    .map(({ name, step }) => element("i", { className: "mark", title: name, style: { left: percent(step / lastStep) } }));
}
