// The list of episodes. Only the rows in sight exist as elements.

import { findingNames } from "./dataset.js";
import { byId, counted, element, findingChip, oneLine, whole } from "./dom.js";

const ROW_HEIGHT = 44; // As --row-height in style.css.
// Browsers cut off taller elements, so a longer list scrolls by more than a pixel for each pixel.
const MAX_SCROLL_HEIGHT = 8_000_000;
const SORT_KEYS = ["position", "lowerCase", "steps", "idle", "success", "findingCount"];

// Fires "view" when the filters or the order change.
export class Table extends EventTarget {
  #dataset;
  #ticks;
  #task = ""; // Only episodes with exactly this instruction are listed.
  #open;
  #sorted = []; // Every row, so that a search need not sort again.
  #listed = [];
  #selected;
  #sort = { key: "position", direction: 1 };
  #drawn = new Map(); // From a row in sight to its element.
  #scroller = byId("scroller");

  constructor(dataset, ticks, open) {
    super();
    [this.#dataset, this.#ticks, this.#open] = [dataset, ticks, open];
    const splits = [...dataset.splits.keys()].map((split) => new Option(split, split));
    byId("split-filter").append(new Option("All splits", ""), ...splits);
    byId("split-filter").hidden = splits.length < 2;
    for (const id of ["search", "split-filter", "finding-filter"]) byId(id).oninput = () => this.#restart();
    for (const button of byId("table-head").querySelectorAll("button")) {
      button.onclick = () => this.#sortBy(button.dataset.sort);
    }
    byId("task-filter").onclick = () => this.filter({ ...this.filters(), task: "" });
    byId("tick-all").onchange = (event) => ticks.set(this.#listed, event.target.checked);
    this.#scroller.onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(this.#scroller);
    ticks.addEventListener("change", () => {
      if (byId("finding-filter").value === "ticked") this.#list();
      else this.#drawTicks();
    });
    dataset.addEventListener("change", () => this.#refresh());
    this.#refresh();
  }

  filters() {
    const { key, direction } = this.#sort;
    return {
      search: byId("search").value,
      task: this.#task,
      only: byId("split-filter").value,
      finding: byId("finding-filter").value,
      sort: key === "position" && direction > 0 ? "" : `${direction < 0 ? "-" : ""}${key}`,
    };
  }

  filter({ search = "", task = "", only = "", finding = "", sort = "" }) {
    this.#task = task;
    byId("search").value = search;
    byId("split-filter").value = this.#dataset.splits.has(only) ? only : "";
    const key = sort.replace(/^-/, "");
    this.#sort = { key: SORT_KEYS.includes(key) ? key : "position", direction: key === sort ? 1 : -1 };
    this.#drawFindingMenu(finding);
    this.#sortRows();
    this.#restart();
  }

  select(row) {
    this.#selected = row;
    const place = this.#listed.indexOf(row);
    if (place >= 0) {
      const top = place * ROW_HEIGHT;
      const least = top + ROW_HEIGHT - this.#scroller.clientHeight;
      const nearest = Math.min(Math.max(this.#offset(), least), top);
      const isFar = Math.abs(nearest - this.#offset()) > 2 * ROW_HEIGHT;
      this.#scroller.scrollTop = (isFar ? (least + top) / 2 : nearest) / this.#scale();
    }
    this.#draw();
  }

  // The listed row `distance` below the selected one; the first if that one is not listed.
  neighbour(distance) {
    const place = this.#listed.indexOf(this.#selected);
    return this.#listed[place < 0 ? 0 : place + distance];
  }

  #sortBy(key) {
    const first = ["position", "lowerCase"].includes(key) ? 1 : -1;
    this.#sort = { key, direction: key === this.#sort.key ? -this.#sort.direction : first };
    this.#sortRows();
    this.#restart();
  }

  // Rows that have no value yet come last in both directions.
  #sortRows() {
    const { key, direction } = this.#sort;
    this.#sorted = [...this.#dataset.rows].sort((a, b) => {
      const first = a[key];
      const second = b[key];
      if (first === null || second === null) return (first === null) - (second === null);
      return first === second ? 0 : first < second ? -direction : direction;
    });
    for (const button of byId("table-head").querySelectorAll("button")) {
      button.dataset.direction = button.dataset.sort === key ? direction : 0;
    }
  }

  #restart() {
    this.#scroller.scrollTop = 0;
    this.#list();
    this.dispatchEvent(new Event("view"));
  }

  #drawFindingMenu(chosen) {
    const menu = byId("finding-filter");
    const unchecked = this.#dataset.rows.length - this.#dataset.checked;
    const choices = new Map([
      ["", "All episodes"],
      ["any", `Any finding (${whole(this.#dataset.flagged.length)})`],
      ...this.#dataset.findingCounts().map(([name, count]) => [name, `${name} (${whole(count)})`]),
      ["none", "No finding"],
      ...(unchecked || chosen === "unscanned" ? [["unscanned", "Not scanned"]] : []),
      ["ticked", "Ticked"],
    ]);
    if (!choices.has(chosen)) choices.set(chosen, `${chosen} (0)`);
    // Replacing the options would close the menu under the user's hand.
    if (menu.textContent !== [...choices.values()].join("")) {
      menu.replaceChildren(...[...choices].map(([value, text]) => new Option(text, value)));
    }
    if (menu.value !== chosen) menu.value = chosen;
  }

  #refresh() {
    this.#drawFindingMenu(byId("finding-filter").value);
    byId("table").classList.toggle("has-success", this.#dataset.rows.some((row) => row.success !== null));
    this.#sortRows();
    this.#list();
  }

  #list() {
    const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
    const [split, finding] = [byId("split-filter").value, byId("finding-filter").value];
    const hasFinding = new Map([
      ["", () => true],
      ["any", (row) => row.findings.length],
      ["none", (row) => row.isChecked && !row.findings.length],
      ["unscanned", (row) => !row.isChecked],
      ["ticked", (row) => this.#ticks.has(row)],
    ]).get(finding) ?? ((row) => row.findings.some(({ name }) => name === finding));
    const hasWord = (row, word) => row.lowerCase?.includes(word);
    const number = words.length === 1 && /^\d+$/.test(words[0]) ? Number(words[0]) : null;
    this.#listed = this.#sorted.filter(
      (row) =>
        (!split || row.split === split) &&
        (!this.#task || row.instruction === this.#task) &&
        hasFinding(row) &&
        (row.index === number || row.id === words[0] || words.every((word) => hasWord(row, word))),
    );
    const [shown, all] = [this.#listed.length, this.#dataset.rows.length];
    byId("listed-count").textContent = (shown < all ? `${whole(shown)} of ` : "") + counted(all, "episode");
    byId("task-filter").hidden = !this.#task;
    byId("task-filter").firstChild.textContent = `Task: ${oneLine(this.#task)}`;
    const unchecked = all - this.#dataset.checked;
    const needsScan = words.length || this.#task || !["", "unscanned", "ticked"].includes(finding);
    const how = this.#dataset.scan.done ? "not scanned" : "not scanned yet";
    byId("partial").textContent = unchecked && needsScan ? `This result is partial: ${counted(unchecked, "episode")} ${how}.` : "";
    byId("extent").style.height = `${Math.min(shown * ROW_HEIGHT, MAX_SCROLL_HEIGHT)}px`;
    this.#drawTicks();
  }

  #scale() {
    const [height, sight] = [this.#listed.length * ROW_HEIGHT, this.#scroller.clientHeight];
    return height > MAX_SCROLL_HEIGHT ? (height - sight) / (MAX_SCROLL_HEIGHT - sight) : 1;
  }

  #offset() {
    return this.#scroller.scrollTop * this.#scale();
  }

  #drawTicks() {
    const ticked = this.#listed.reduce((count, row) => count + this.#ticks.has(row), 0);
    byId("tick-all").checked = ticked > 0 && ticked === this.#listed.length;
    byId("tick-all").indeterminate = ticked > 0 && ticked < this.#listed.length;
    this.#draw();
  }

  #draw() {
    const [offset, height] = [this.#offset(), this.#scroller.clientHeight];
    const first = Math.floor(offset / ROW_HEIGHT);
    const inSight = this.#listed.slice(first, first + Math.ceil(height / ROW_HEIGHT) + 1);
    // Elements are kept where they can be, so that a click is not lost when the scan brings news.
    const drawn = new Map();
    for (const row of inSight) {
      const content = JSON.stringify(row);
      const old = this.#drawn.get(row);
      const node = old?.content === content ? old.node : this.#rowElement(row);
      node.classList.toggle("selected", row === this.#selected);
      node.classList.toggle("ticked", (node.querySelector("input").checked = this.#ticks.has(row)));
      drawn.set(row, { content, node });
    }
    this.#drawn = drawn;
    const [rows, nodes] = [byId("rows"), [...drawn.values()].map(({ node }) => node)];
    if (nodes.length !== rows.children.length || nodes.some((node, place) => node !== rows.children[place])) {
      rows.replaceChildren(...nodes);
    }
    byId("window").style.height = `${Math.min(height, this.#listed.length * ROW_HEIGHT)}px`;
    rows.style.transform = `translateY(${first * ROW_HEIGHT - offset}px)`;
  }

  #rowElement(row) {
    const name = `${row.split} ${row.index}`;
    const cell = (className, text, title = "") => element("span", { role: "cell", className, title }, text ?? "");
    const tick = element("input", { type: "checkbox", ariaLabel: `Drop ${name}` });
    tick.onchange = () => this.#ticks.set([row], tick.checked);
    const names = findingNames(row);
    return element(
      "div",
      { className: "row", role: "row", onclick: (event) => event.target.closest("label") || this.#open(row) },
      element("label", {}, tick),
      row.instruction ? cell("instruction", oneLine(row.instruction), row.instruction) : cell("instruction quiet", "–"),
      cell("name", name, name),
      cell("number", row.steps === null ? "" : whole(row.steps)),
      cell("number", row.idle === null ? "" : `${Math.round(100 * row.idle)}%`),
      cell("success", { true: "yes", false: "no" }[row.success]),
      row.isChecked
        ? element("span", { role: "cell", title: names.join(", ") }, ...names.map(findingChip))
        : cell("unscanned", "not scanned"),
    );
  }
}
