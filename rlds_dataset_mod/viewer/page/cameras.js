// The cameras of one episode: fetches their frames ahead of the cursor and draws them together.

import { arrange } from "./camera-grid.js";
import { element } from "./dom.js";
import { ask } from "./requests.js";

const CHUNK_FRAMES = 8;
const CHUNKS_AHEAD = 4;
const CHUNKS_KEPT = 64; // For each camera; those nearest the cursor stay.
const PIECE_HEAD_BYTES = 5;
// By the first byte of a piece, as in app.py. A picture has 0.
const FAULTS = [null, "Damaged", "A mod failed", "The frame cannot be read"];

class Camera {
  #chunks = new Map();

  constructor(about, label, place, signal) {
    Object.assign(this, { about, place, signal });
    this.canvas = element("canvas", { width: about.width || 4, height: about.height || 3 });
    this.message = element("span", { className: "message" });
    const name = (this.name = label + about.key.replace(/^observation\//, ""));
    this.node = element(
      "figure",
      { className: "camera" },
      element("button", { ariaLabel: `Enlarge ${name}` }, this.canvas, this.message),
      element(
        "figcaption",
        { title: `${about.key}, ${about.details}` },
        element("span", {}, name),
        element("span", { className: "quiet" }, about.details),
      ),
    );
  }

  // A bitmap, or else the `label` to show in its place, with the `cause` if something is wrong.
  async picture(step) {
    if (!(step < this.about.frames)) return { label: "No frame" };
    const number = Math.floor(step / CHUNK_FRAMES);
    let frame;
    try {
      frame = (await this.#chunk(number))[step % CHUNK_FRAMES];
    } catch (error) {
      this.#chunks.delete(number);
      return { label: "The frame did not load", cause: error.message };
    }
    if (!(frame instanceof Blob)) return frame;
    // A trainer ignores a colour profile too.
    return createImageBitmap(frame, { colorSpaceConversion: "none" }).catch(() => ({
      label: "Damaged",
      cause: `the frame of step ${step} cannot be decoded`,
    }));
  }

  // One request at a time, so that a jump of the cursor does not wait behind many.
  async fetchAhead(step) {
    const first = Math.floor(step / CHUNK_FRAMES);
    const latest = (this.latestAhead = {});
    for (let number = first + 1; number <= first + CHUNKS_AHEAD; number++) {
      if (number * CHUNK_FRAMES >= this.about.frames || latest !== this.latestAhead) break;
      await this.#chunk(number).catch(() => this.#chunks.delete(number));
    }
    for (const number of this.#chunks.keys()) {
      if (Math.abs(number - first) > CHUNKS_KEPT / 2) this.#chunks.delete(number);
    }
  }

  draw(picture) {
    const isBitmap = picture instanceof ImageBitmap;
    this.message.textContent = isBitmap ? "" : picture.label;
    if (picture.keepsFrame) return;
    if (!isBitmap) return this.canvas.getContext("2d").clearRect(0, 0, this.canvas.width, this.canvas.height);
    if (this.canvas.width !== picture.width || this.canvas.height !== picture.height) {
      Object.assign(this.canvas, { width: picture.width, height: picture.height });
    }
    this.canvas.getContext("2d").drawImage(picture, 0, 0);
    picture.close();
  }

  #chunk(number) {
    if (!this.#chunks.has(number)) this.#chunks.set(number, this.#fetch(number * CHUNK_FRAMES));
    return this.#chunks.get(number);
  }

  async #fetch(start) {
    const stop = Math.min(start + CHUNK_FRAMES, this.about.frames);
    const query = { ...this.place, camera: this.about.number, start, stop };
    const reply = await (await ask("frames", query, { signal: this.signal })).arrayBuffer();
    const [view, frames] = [new DataView(reply), []];
    for (let offset = 0; offset < reply.byteLength; ) {
      const content = new Uint8Array(reply, offset + PIECE_HEAD_BYTES, view.getUint32(offset + 1));
      const label = FAULTS[view.getUint8(offset)];
      frames.push(label ? { label, cause: new TextDecoder().decode(content) } : new Blob([content]));
      offset += PIECE_HEAD_BYTES + content.length;
    }
    return frames;
  }
}

export class Cameras {
  #before;
  #after;

  // `enlarge` is called with the key of a camera that is clicked.
  constructor(episode, place, signal, enlarge) {
    const after = episode.after?.cameras;
    this.#before = episode.cameras.map((about) => new Camera(about, after ? "before: " : "", place, signal));
    this.#after = (after ?? []).map((about) => new Camera(about, "after: ", place, signal));
    const groups = this.#before.map((camera) => [
      camera.about.key,
      camera.node,
      ...(after ? [this.#after.find(({ about }) => about.origin === camera.about.key)?.node ?? gap("Dropped")] : []),
    ]);
    for (const { about, node } of this.#after) if (!about.origin) groups.push([`new ${about.key}`, gap("Added"), node]);
    this.groups = new Map(
      groups.map(([key, ...nodes]) => [key, element("div", { className: "camera-group", onclick: () => enlarge(key) }, ...nodes)]),
    );
  }

  // Shows only the camera `enlarged`, if the episode has it.
  arrange(enlarged) {
    const isEnlarged = this.groups.has(enlarged);
    for (const [key, node] of this.groups) {
      node.hidden = isEnlarged && key !== enlarged;
      node.classList.toggle("enlarged", key === enlarged);
    }
    const shown = [...this.#before, ...this.#after].filter(({ node }) => !node.parentNode.hidden);
    arrange({
      groups: isEnlarged ? 1 : this.groups.size,
      tiles: this.groups.values().next().value?.children.length,
      aspect: Math.max(...shown.map(({ canvas }) => canvas.height / canvas.width)),
      isEnlarged,
    });
  }

  // Waits for every camera's frame. Returns the function that draws them all at once, and what went wrong.
  async prepare(step, timeline, isPlaying) {
    const jobs = [...this.#before.map((camera) => [camera, step]), ...this.#after.map((camera) => [camera, timeline.after(step)])];
    const isDropped = (at) => at === undefined && timeline.isDropped(step);
    // While playing, the last frame stays under the label, or a subsampled camera would flash.
    const dropped = { label: "This step is dropped", keepsFrame: isPlaying };
    const pictures = await Promise.all(
      jobs.map(([camera, at]) => (isDropped(at) ? dropped : camera.picture(at))),
    );
    const draw = () =>
      jobs.forEach(([camera, at], job) => {
        camera.draw(pictures[job]);
        if (at !== undefined) camera.fetchAhead(at);
      });
    const faults = pictures.flatMap(({ label, cause }, job) => (cause ? [`${label} (${jobs[job][0].name}): ${cause}`] : []));
    return { draw, faults };
  }
}

const gap = (text) => element("div", { className: "camera gap quiet" }, text);
