// Plays one episode. The timeline is that of the source, whatever steps the mods drop.

import { Cameras } from "./cameras.js";
import { byId, counted, element, findingChip } from "./dom.js";
import { findingMarks, Plot } from "./plots.js";
import { askJson } from "./requests.js";

const RATES = [2, 5, 10, 15, 30, 60];
const DEFAULT_RATE = 10;
// While an arrow key is held, the episodes that it passes are not read.
const SETTLE_MILLISECONDS = 80;

export class Player extends EventTarget {
  row = null;
  step = 0;
  isPlaying = false;
  #episode = null;
  #cameras;
  #plots = [];
  #requests = new AbortController();
  #beingDrawn = null; // The episode for which #moveTo is waiting for frames.
  #playing; // Stands for the run of #play that may go on.
  #dataset;
  #open;

  constructor(dataset, dropList, open) {
    super();
    [this.#dataset, this.#open] = [dataset, open];
    const rate = dataset.about.fps ?? DEFAULT_RATE;
    const rates = [...new Set([...RATES, rate])].sort((a, b) => a - b);
    byId("rate").append(...rates.map((r) => new Option(`${Number(r.toFixed(2))} steps/s`, r, false, r === rate)));
    byId("play").onclick = () => this.toggle();
    byId("slider").oninput = (event) => this.seek(event.target.valueAsNumber);
    byId("tick-episode").onchange = (event) => dropList.set([this.row], event.target.checked);
    this.drawTick = () => (byId("tick-episode").checked = this.row !== null && dropList.has(this.row));
    dropList.addEventListener("change", this.drawTick);
    dataset.addEventListener("change", () => this.row && this.#drawFindings());
  }

  // With null, closes the player. An episode that is opened while another plays, plays too.
  async open(row, step = 0) {
    if (row === this.row) return this.seek(step);
    this.#requests.abort();
    const { signal } = (this.#requests = new AbortController());
    [this.row, this.step, this.#episode, this.#plots, this.#playing] = [row, step, null, [], null];
    if (!row) return this.#setPlaying(false);
    byId("episode-name").textContent = `${row.split} episode ${row.index}`;
    byId("instruction").textContent = row.instruction ?? "";
    byId("player").ariaBusy = true;
    this.#note("");
    this.drawTick();
    this.#drawFindings();
    await new Promise((resolve) => setTimeout(resolve, SETTLE_MILLISECONDS));
    const place = { split: row.split, episode: row.index };
    const episode = await askJson("episode", place, { signal }).catch((error) => ({
      error: `The episode did not load: ${error.message}`,
    }));
    if (signal.aborted) return;
    byId("episode-body").hidden = !episode.steps;
    if (episode.steps) {
      this.#note(episode.after?.note ?? "", episode.after?.failed);
      await this.#begin(episode, place, signal);
    } else {
      this.#note(episode.error ?? "This episode has no steps.", true);
    }
    if (!signal.aborted) byId("player").ariaBusy = false;
  }

  seek(step) {
    if (!this.#episode) return;
    this.#setPlaying(false);
    this.#moveTo(step);
  }

  toggle() {
    if (this.row) this.#setPlaying(!this.isPlaying);
  }

  async #begin(episode, place, signal) {
    const cameras = new Cameras(episode, place, signal);
    [this.#episode, this.#cameras] = [episode, cameras];
    byId("episode-name").append(
      ` · ${counted(episode.steps, "step")}` + (episode.after?.steps >= 0 ? `, ${episode.after.steps} after the mods` : ""),
    );
    byId("slider").max = episode.steps - 1;
    this.#drawPlots(episode);
    this.#drawFindings();
    await this.#moveTo(this.step);
    if (!signal.aborted) this.#setPlaying(this.isPlaying);
  }

  #note(text, isError = false) {
    Object.assign(byId("episode-note"), { textContent: text, className: isError ? "error" : "" });
  }

  #setPlaying(isPlaying) {
    this.isPlaying = isPlaying;
    byId("play").textContent = isPlaying ? "Pause" : "Play";
    this.#playing = isPlaying ? {} : null;
    if (isPlaying && this.#episode) this.#play(this.#playing);
  }

  // Loops. It skips steps to keep its rate where drawing is slow, but waits for frames that have not come.
  async #play(run) {
    let [before, due] = [await new Promise(requestAnimationFrame), 0];
    while (run === this.#playing) {
      if (due >= 1) {
        const last = this.#episode.steps - 1;
        await this.#moveTo(this.step === last ? 0 : this.step + Math.floor(due));
        due %= 1;
      }
      const now = await new Promise(requestAnimationFrame);
      const rate = Number(byId("rate").value);
      due += Math.min((now - before) / 1000, 0.05) * rate;
      before = now;
    }
  }

  // Draws the newest step that was asked for; steps asked for while frames load are passed over.
  async #moveTo(step) {
    this.step = Math.min(Math.max(step, 0), this.#episode.steps - 1);
    byId("slider").value = this.step;
    this.dispatchEvent(new Event("step"));
    if (this.#beingDrawn === this.#episode) return;
    const [episode, cameras] = [this.#episode, this.#cameras];
    this.#beingDrawn = episode;
    for (let drawn = null; drawn !== this.step; ) {
      drawn = this.step;
      const after = stepAfterMods(episode, drawn);
      const drawCameras = await cameras.prepare(drawn, after);
      if (episode !== this.#episode) return;
      drawCameras();
      this.#drawStep(drawn, after.step);
    }
    this.#beingDrawn = null;
  }

  #drawStep(step, stepAfter) {
    const [episode, cameras] = [this.#episode, byId("cameras")];
    if (cameras.firstChild !== (this.#cameras.nodes[0] ?? null)) {
      cameras.replaceChildren(...this.#cameras.nodes);
      cameras.style.setProperty("--columns", this.#cameras.columns);
      cameras.style.setProperty("--rows", Math.ceil(this.#cameras.nodes.length / this.#cameras.columns));
    }
    byId("step").textContent = `${step} / ${episode.steps - 1}`;
    for (const plot of this.#plots) plot.show(step, stepAfter);
    const textAt = ({ instructions }, at) => instructions.findLast(([start]) => start <= at)?.[1] ?? "";
    const before = textAt(episode, step);
    const after = episode.after?.instructions ? textAt(episode.after, stepAfter) : before;
    const text = after === before ? before : `${before} → ${after}`;
    // Setting the same text again would undo the user's selection of it.
    if (byId("instruction").textContent !== text) byId("instruction").textContent = text;
  }

  #drawPlots(episode) {
    const settings = { length: episode.steps, seek: (step) => this.seek(step) };
    const steps = [...Array(episode.steps).keys()];
    this.#plots = episode.features.map((feature) => new Plot(feature, { ...settings, steps }));
    for (const feature of episode.after?.features ?? []) {
      const { source_steps: steps } = episode.after;
      const old = episode.features.find(({ key }) => key === feature.key);
      const isSame = (values, dimension) => values.every((value, n) => value === old.dimensions[dimension][steps[n]]);
      if (old?.dimensions.length !== feature.dimensions.length || !feature.dimensions.every(isSame)) {
        this.#plots.push(new Plot(feature, { ...settings, steps, isAfter: true }));
      }
    }
    const nodes = (role) => this.#plots.filter(({ feature }) => feature.role === role).map(({ node }) => node);
    const columns = [nodes("action"), nodes("state")].filter((column) => column.length);
    byId("plots").replaceChildren(...columns.map((column) => element("div", {}, ...column)));
    const metadata = episode.metadata.flatMap(([key, text]) => [element("dt", {}, key), element("dd", {}, text)]);
    byId("more-content").replaceChildren(element("dl", {}, ...metadata), ...nodes("other"));
  }

  #drawFindings() {
    const { findings } = this.row;
    byId("findings").replaceChildren(...findings.map((finding) => this.#findingLine(finding)));
    byId("marks").replaceChildren(...(this.#episode ? findingMarks(findings, Math.max(this.#episode.steps - 1, 1)) : []));
    for (const plot of this.#plots) plot.mark(findings);
  }

  #findingLine({ name, detail, key, step }) {
    const where = [key, step === null ? "" : `step ${step}`].filter(Boolean).join(", ");
    const twin = name === "duplicate" && /^it equals (.*) episode (\d+)$/.exec(detail);
    const twinRow = twin && this.#dataset.find(twin[1], Number(twin[2]));
    const onclick = twinRow ? () => this.#open(twinRow) : step === null ? null : () => this.seek(step);
    return element(onclick ? "button" : "div", { onclick }, findingChip(name), where ? `${where}: ${detail}` : detail);
  }
}

// The step after the mods that shows `step` of the source, or else the nearest one before it.
function stepAfterMods({ after }, step) {
  const steps = after?.source_steps ?? [];
  const exact = steps.indexOf(step);
  if (exact >= 0) return { step: exact, isKept: true };
  return { step: Math.max(steps.findLastIndex((kept) => kept < step), 0), isKept: false };
}
