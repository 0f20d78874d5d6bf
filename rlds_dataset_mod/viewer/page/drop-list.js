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
    byId("download").textContent = `Download ${dataset.about.drop_file}`;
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
    byId("command").textContent = this.#dataset.about.drop_command + (hasDamage ? " --on_error=skip" : "");
    byId("drop-list").showModal();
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
    this.dispatchEvent(new Event("change"));
  }

  async #download() {
    const ticked = this.#dataset.rows.filter((row) => this.has(row));
    const body = JSON.stringify(ticked.map((row) => [row.split, row.index, findingNames(row).join(" ")]));
    try {
      const href = URL.createObjectURL(await (await ask("drop-list", {}, { method: "POST", body })).blob());
      element("a", { href, download: this.#dataset.about.drop_file }).click();
      setAlert("download", "");
    } catch (error) {
      byId("drop-list").close();
      setAlert("download", `The drop-list was not downloaded (${error.message}). Is rlds-mod view still running?`);
    }
  }
}
