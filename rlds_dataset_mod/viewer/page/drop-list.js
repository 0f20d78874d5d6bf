// The ticked episodes, kept in the browser's storage, and the dialog that hands them over.

import { findingNames } from "./dataset.js";
import { byId, counted, element, setAlert, whole } from "./dom.js";
import { ask } from "./requests.js";

export class DropList extends EventTarget {
  #dataset;
  #key;
  #positions;

  constructor(dataset) {
    super();
    this.#dataset = dataset;
    this.#key = `drop-list ${dataset.about.id}`;
    byId("show-drop-list").onclick = () => this.#showDialog();
    byId("download").onclick = () => this.#download();
    byId("copy").onclick = () => navigator.clipboard.writeText(byId("command").textContent);
    byId("untick-all").onclick = () => {
      if (confirm(`Untick ${counted(this.#positions.size, "episode")}?`)) this.set(dataset.rows, false);
    };
    // Another tab has ticked something.
    addEventListener("storage", (event) => event.key === this.#key && this.#load());
    this.#load();
  }

  has(row) {
    return this.#positions.has(row.position);
  }

  set(rows, isTicked) {
    for (const { position } of rows) this.#positions[isTicked ? "add" : "delete"](position);
    try {
      localStorage.setItem(this.#key, JSON.stringify([...this.#positions]));
      setAlert("storage", "");
    } catch {
      setAlert("storage", "This browser cannot store the drop-list. Download it before you leave the page.");
    }
    this.#changed();
  }

  #showDialog() {
    // A damaged episode stops a run before any mod can drop it.
    const hasDamage = this.#dataset.flagged.some((row) => this.has(row) && findingNames(row).includes("damaged"));
    byId("command").textContent = [
      this.#dataset.about.modify_command,
      `--mods='select_episodes(file="${this.#fileName()}", invert=True)'`,
      "--target_dir=cleaned" + (hasDamage ? " --on_error=skip" : ""),
    ].join(" \\\n  ");
    byId("download").textContent = `Download ${this.#fileName()}`;
    byId("drop-list").showModal();
  }

  // Each list has its own name. A browser would rename a second file, and the command would apply the first.
  #fileName() {
    let hash = Number.parseInt(this.#dataset.about.id.slice(0, 8), 16);
    for (const position of Uint32Array.from(this.#positions).sort()) hash = Math.imul(hash ^ position, 16777619);
    return `drop-${this.#positions.size}-${(hash >>> 0).toString(36)}.csv`;
  }

  #load() {
    try {
      this.#positions = new Set(JSON.parse(localStorage.getItem(this.#key)));
    } catch {
      this.#positions = new Set(); // Storage is turned off; the first tick says so.
    }
    this.#changed();
  }

  #changed() {
    const count = this.#positions.size;
    byId("ticked-count").textContent = whole(count);
    byId("drop-title").textContent = count ? `Drop ${counted(count, "episode")}` : "Tick the episodes to drop";
    byId("download").disabled = byId("untick-all").disabled = !count;
    if (byId("drop-list").open) this.#showDialog();
    this.dispatchEvent(new Event("change"));
  }

  async #download() {
    const ticked = this.#dataset.rows.filter((row) => this.has(row));
    const body = JSON.stringify(ticked.map((row) => [row.split, row.index, findingNames(row).join(" ")]));
    try {
      const href = URL.createObjectURL(await (await ask("drop-list", {}, { method: "POST", body })).blob());
      element("a", { href, download: this.#fileName() }).click();
      setAlert("download", "");
    } catch (error) {
      byId("drop-list").close();
      setAlert("download", `The drop-list was not downloaded (${error.message}). Is rlds-mod view still running?`);
    }
  }
}
