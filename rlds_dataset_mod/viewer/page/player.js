// Plays one episode. The timeline is that of the source, whatever steps the mods drop.

import { Cameras } from "./cameras.js";
import { byId, counted, element, findingChip, percent } from "./dom.js";
import { changesOfMods, metadataList } from "./metadata.js";
import { findingMarks, Plot } from "./plots.js";
import { askJson } from "./requests.js";
import { Timeline } from "./timeline.js";

const RATES = [2, 5, 10, 15, 30, 60];
const DEFAULT_RATE = 10;
// While an arrow key is held, the episodes that it passes are not read.
const SETTLE_MILLISECONDS = 80;
const UNPAIRED =
  "It is not known which step of the source each step after the mods was. " +
  "Each side shows its own step of this number, so the two may not belong together.";

// Fires "view" when the step or the enlarged camera changes.
export class Player extends EventTarget {
  row = null;
  step = 0;
  isPlaying = false;
  enlarged = ""; // The key of a camera. It holds from one episode to the next.
  #episode = null;
  #timeline;
  #cameras;
  #plots = [];
  #requests = new AbortController();
  #beingDrawn = null; // The episode for which #moveTo is waiting for frames.
  #playing; // Stands for the run of #play that may go on.
  #dataset;
  #open;

  constructor(dataset, ticks, open) {
    super();
    [this.#dataset, this.#open] = [dataset, open];
    const rate = dataset.about.fps ?? DEFAULT_RATE;
    const rates = [...new Set([...RATES, rate])].sort((a, b) => a - b);
    byId("rate").append(...rates.map((r) => new Option(`${Number(r.toFixed(2))} steps/s`, r, false, r === rate)));
    byId("play").onclick = () => this.toggle();
    byId("slider").oninput = (event) => this.seek(event.target.valueAsNumber);
    byId("tick-episode").onchange = (event) => ticks.set([this.row], event.target.checked);
    this.drawTick = () => (byId("tick-episode").checked = this.row !== null && ticks.has(this.row));
    ticks.addEventListener("change", this.drawTick);
    dataset.addEventListener("change", () => this.row && this.#drawFindings());
    // What failed to load while the viewer was away is asked for again.
    dataset.addEventListener("back", () => this.row && this.#load(this.row, this.step));
    dataset.addEventListener("ids", () => this.row && this.#drawOrigin());
    new ResizeObserver(() => this.#arrange()).observe(byId("player"));
  }

  get isEnlarged() {
    return this.#episode !== null && this.#cameras.groups.has(this.enlarged);
  }

  enlarge(key) {
    this.enlarged = key;
    this.#arrange();
    this.dispatchEvent(new Event("view"));
  }

  // With null, closes the player. An episode that is opened while another plays, plays too.
  open(row, step = 0) {
    if (row === this.row) this.seek(step);
    else this.#load(row, step);
  }

  async #load(row, step) {
    this.#requests.abort();
    const { signal } = (this.#requests = new AbortController());
    [this.row, this.step, this.#episode, this.#plots, this.#playing] = [row, step, null, [], null];
    if (!row) return this.#setPlaying(false);
    byId("episode-name").textContent = `${row.split} episode ${row.index}`;
    byId("instruction").textContent = row.instruction ?? "";
    byId("player").ariaBusy = true;
    byId("frame-faults").textContent = "";
    this.#note("");
    this.#drawOrigin();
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
    if (this.isPlaying && this.#episode) this.seek(this.step);
    else if (this.row) this.#setPlaying(!this.isPlaying);
  }

  async #begin(episode, place, signal) {
    const timeline = new Timeline(episode);
    const cameras = new Cameras(episode, place, signal, (key) => this.enlarge(key === this.enlarged ? "" : key));
    [this.#episode, this.#timeline, this.#cameras] = [episode, timeline, cameras];
    const notes = [episode.after?.note, timeline.hasAfter && !timeline.isPaired && UNPAIRED];
    this.#note(notes.filter(Boolean).join(" "), episode.after?.failed);
    this.#drawOrigin();
    byId("episode-name").append(
      ` · ${counted(episode.steps, "step")}` + (timeline.hasAfter ? `, ${episode.after.steps} after the mods` : ""),
    );
    byId("slider").max = timeline.length - 1;
    const share = (step) => percent(step / Math.max(timeline.length - 1, 1));
    const stretch = ([first, last]) => element("i", { style: { left: share(first - 0.5), width: share(last - first + 1) } });
    byId("dropped-steps").replaceChildren(...timeline.droppedStretches().map(stretch));
    this.#drawPlots(episode);
    this.#drawFindings();
    await this.#moveTo(this.step);
    if (!signal.aborted) this.#setPlaying(this.isPlaying);
  }

  #arrange() {
    if (this.#episode) this.#cameras.arrange(this.enlarged);
  }

  #drawOrigin() {
    const [origin, id] = [this.#episode?.origin, this.row.id];
    byId("origin").textContent = [origin && `from ${origin}`, id && `id ${id}`].filter(Boolean).join(" · ");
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
        const last = this.#timeline.length - 1;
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
    this.step = Math.min(Math.max(step, 0), this.#timeline.length - 1);
    byId("slider").value = this.step;
    this.dispatchEvent(new Event("view"));
    if (this.#beingDrawn === this.#episode) return;
    const [episode, cameras] = [this.#episode, this.#cameras];
    this.#beingDrawn = episode;
    for (let drawn = null; drawn !== this.step; ) {
      drawn = this.step;
      const { draw, faults } = await cameras.prepare(drawn, this.#timeline, this.isPlaying);
      if (episode !== this.#episode) return;
      draw();
      setText("frame-faults", faults.join("\n"));
      this.#drawStep(drawn, this.#timeline.after(drawn));
    }
    this.#beingDrawn = null;
  }

  #drawStep(step, stepAfter) {
    const episode = this.#episode;
    byId("step").textContent = `${step} / ${this.#timeline.length - 1}`;
    for (const plot of this.#plots) plot.show(step, stepAfter);
    const textAt = ({ instructions }, at) => instructions.findLast(([start]) => start <= at)?.[1] ?? "";
    const before = textAt(episode, step);
    const after = stepAfter === undefined ? before : textAt(episode.after, stepAfter);
    setText("instruction", after === before ? before : `${before} → ${after}`);
    const groups = [...this.#cameras.groups.values()];
    if (byId("cameras").firstChild !== (groups[0] ?? null)) {
      byId("cameras").replaceChildren(...groups);
      this.#arrange();
    }
  }

  #drawPlots(episode) {
    const { length, placesAfter, isPaired } = this.#timeline;
    const settings = { length, seek: (step) => this.seek(step) };
    const steps = [...Array(episode.steps).keys()];
    this.#plots = episode.features.map((feature) => new Plot(feature, { ...settings, steps }));
    for (const feature of episode.after?.features ?? []) {
      const old = episode.features.find(({ key }) => key === feature.key);
      const isSame = (values, dimension) =>
        (isPaired || values.length === episode.steps) &&
        values.every((value, n) => value === old.dimensions[dimension][placesAfter[n]]);
      if (old?.dimensions.length !== feature.dimensions.length || !feature.dimensions.every(isSame)) {
        this.#plots.push(new Plot(feature, { ...settings, steps: placesAfter, isAfter: true }));
      }
    }
    const nodes = (role) => this.#plots.filter(({ feature }) => feature.role === role).map(({ node }) => node);
    const columns = [nodes("action"), nodes("state")].filter((column) => column.length);
    byId("plots").replaceChildren(...columns.map((column) => element("div", {}, ...column)));
    byId("more-content").replaceChildren(metadataList(episode), ...nodes("other"));
    const changes = changesOfMods(episode);
    byId("changes").hidden = !changes.length;
    byId("changes").querySelector("dl").replaceChildren(...changes);
  }

  #drawFindings() {
    const { findings } = this.row;
    byId("findings").replaceChildren(...findings.map((finding) => this.#findingLine(finding)));
    byId("marks").replaceChildren(...(this.#episode ? findingMarks(findings, Math.max(this.#timeline.length - 1, 1)) : []));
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

// Setting the same text again would undo the user's selection of it.
function setText(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
}
