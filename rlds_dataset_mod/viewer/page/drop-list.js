// The dialog that hands over the ticked episodes, and says what its command will leave out.

import { byId, counted, element, whole } from "./dom.js";
import { askJson } from "./requests.js";

const FORMAT_NAMES = { rlds: "an RLDS", lerobot: "a LeRobot", "lerobot-v2.1": "a LeRobot v2.1" };

export class DropList {
  #dataset;
  #ticks;
  #requests = new AbortController();
  #list = null; // The server's answer for the ticks as they are.

  constructor(dataset, ticks) {
    [this.#dataset, this.#ticks] = [dataset, ticks];
    byId("show-drop-list").onclick = () => {
      byId("drop-list").showModal();
      this.#draw();
    };
    byId("download").onclick = () => {
      const href = URL.createObjectURL(new Blob([this.#list.content], { type: "text/csv" }));
      element("a", { href, download: this.#list.name }).click();
    };
    byId("copy").onclick = () => navigator.clipboard.writeText(this.#list.command);
    byId("untick-all").onclick = () => {
      byId("drop-list").close();
      ticks.set(dataset.rows, false);
    };
    ticks.addEventListener("change", () => this.#draw());
    // More damage may have been found. Until then the list that the user has in hand stays as it is.
    dataset.addEventListener("done", () => this.#draw());
    this.#draw();
  }

  async #draw() {
    const rows = this.#ticks.rows();
    const { hasIds } = this.#dataset;
    // Ticks from an earlier visit are not found until the ids are there.
    byId("ticked-count").textContent = hasIds ? whole(rows.length) : "…";
    this.#requests.abort();
    if (!byId("drop-list").open) return;
    const { signal } = (this.#requests = new AbortController());
    byId("drop-title").textContent = rows.length ? `Drop ${counted(rows.length, "episode")}` : "No episode is ticked";
    byId("untick-all").disabled = !rows.length;
    this.#show(null, hasIds ? "" : "The episodes' ids are still being read. The list appears here when they are.");
    if (!hasIds) return;
    const body = JSON.stringify(rows.map((row) => [row.split, row.index]));
    try {
      this.#show(await askJson("drop-list", {}, { method: "POST", body, signal }), "");
    } catch (error) {
      if (!signal.aborted) this.#show(null, `The list was not made (${error.message}). Is rlds-mod view still running?`);
    }
  }

  #show(list, status) {
    this.#list = list;
    byId("drop-status").textContent = status;
    byId("drop-steps").hidden = byId("copy").disabled = !list;
    byId("command").textContent = list?.command ?? "";
    if (!list) return;
    byId("drop-format").textContent = FORMAT_NAMES[list.format] ?? `a ${list.format}`;
    byId("left-out").replaceChildren(...list.left_out.map((line) => element("li", {}, line)));
    byId("download").textContent = `Download ${list.name}`;
    byId("drop-folder").textContent = list.folder ? `in ${list.folder}, where the viewer was started` : "on the machine that has the dataset";
  }
}
