// The ticked episodes. The browser keeps their ids, so ticks follow a recording wherever it is moved.

import { byId, counted, setAlert } from "./dom.js";
import { load, save } from "./storage.js";

const STORE_KEY = "ticked episodes";

export class Ticks extends EventTarget {
  #dataset;
  #keys; // Those of every dataset that was viewed at this address.
  #changes = []; // For undoing.

  constructor(dataset) {
    super();
    this.#dataset = dataset;
    this.#keys = new Set(load("localStorage", STORE_KEY));
    this.#takeOverEarlierRelease();
    byId("undo").onclick = () => this.undo();
    dataset.addEventListener("ids", () => this.#moveToIds());
    // Another tab has ticked something.
    addEventListener("storage", (event) => {
      if (event.key !== STORE_KEY) return;
      this.#keys = new Set(load("localStorage", STORE_KEY));
      this.#moveToIds();
    });
  }

  has(row) {
    return this.#keys.size > 0 && this.#keys.has(this.#key(row));
  }

  rows() {
    return this.#dataset.rows.filter((row) => this.has(row));
  }

  set(rows, isTicked) {
    const changed = rows.filter((row) => this.has(row) !== isTicked);
    if (changed.length) this.#changes.push({ changed, isTicked });
    this.#apply(changed, isTicked);
  }

  undo() {
    const last = this.#changes.pop();
    if (last) this.#apply(last.changed, !last.isTicked);
  }

  #key(row) {
    return row.id || this.#place(row);
  }

  // It stands in while the ids are being read, and for a record too damaged to have one.
  #place(row) {
    return `${this.#dataset.about.state} ${row.split} ${row.index}`;
  }

  #apply(rows, isTicked) {
    for (const row of rows) this.#keys[isTicked ? "add" : "delete"](this.#key(row));
    const isStored = save("localStorage", STORE_KEY, [...this.#keys]);
    setAlert("storage", isStored ? "" : "This browser cannot store the ticks. Download the list before you leave the page.");
    const last = this.#changes.at(-1);
    byId("undo").disabled = !last;
    byId("undo").title = last ? `${last.isTicked ? "Untick" : "Tick"} ${counted(last.changed.length, "episode")} again` : "";
    this.dispatchEvent(new Event("change"));
    return isStored;
  }

  #moveToIds() {
    const moved = this.#dataset.rows.filter((row) => row.id && this.#keys.delete(this.#place(row)));
    if (moved.length) this.#apply(moved, true);
    else this.dispatchEvent(new Event("change"));
  }

  // Release 0.2.0 kept positions, counted through all the splits.
  #takeOverEarlierRelease() {
    const { id, counts } = this.#dataset.about;
    const positions = new Set(load("localStorage", `drop-list ${id}`));
    if (!positions.size) return;
    const firsts = new Map();
    counts.reduce((first, [split, count]) => (firsts.set(split, first), first + count), 0);
    const rows = this.#dataset.rows.filter((row) => positions.delete(firsts.get(row.split) + row.index));
    if (!rows.length) return;
    if (this.#apply(rows, true)) save("localStorage", `drop-list ${id}`, positions.size ? [...positions] : null);
    const count = counted(rows.length, "tick");
    setAlert("earlier", `An earlier release kept ${count} by position. Check them if the dataset was written again since.`);
  }
}
