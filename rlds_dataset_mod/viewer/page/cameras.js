// The cameras of one episode: fetches their frames ahead of the cursor and draws them together.

import { element } from "./dom.js";
import { ask } from "./requests.js";

const CHUNK_FRAMES = 8;
const CHUNKS_AHEAD = 4;
const CHUNKS_KEPT = 64; // For each camera; those nearest the cursor stay.
const PIECE_HEAD_BYTES = 5;

class Camera {
  #chunks = new Map();

  constructor(about, label, place, signal) {
    Object.assign(this, { about, place, signal });
    this.canvas = element("canvas", { width: about.width || 4, height: about.height || 3 });
    this.message = element("p");
    this.node = element(
      "figure",
      { className: "camera" },
      element("div", {}, this.canvas, this.message),
      element(
        "figcaption",
        { title: `${about.key}, ${about.details}` },
        element("span", {}, label + about.key.replace(/^observation\//, "")),
        element("span", { className: "quiet" }, about.details),
      ),
    );
  }

  // A bitmap, or the text to show in its place.
  async picture(step) {
    if (step >= this.about.frames) return "No frame";
    const number = Math.floor(step / CHUNK_FRAMES);
    let frame;
    try {
      frame = (await this.#chunk(number))[step % CHUNK_FRAMES];
    } catch (error) {
      this.#chunks.delete(number);
      return `The frame did not load: ${error.message}`;
    }
    if (typeof frame === "string") return `Damaged: ${frame}`;
    return createImageBitmap(frame).catch(() => `Damaged: the frame of step ${step} cannot be decoded`);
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

  draw(picture, remark) {
    const isBitmap = typeof picture !== "string";
    this.message.textContent = isBitmap ? remark : picture;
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
      frames.push(view.getUint8(offset) ? new TextDecoder().decode(content) : new Blob([content]));
      offset += PIECE_HEAD_BYTES + content.length;
    }
    return frames;
  }
}

export class Cameras {
  #before;
  #after;

  constructor(episode, place, signal) {
    const after = episode.after?.cameras;
    this.#before = episode.cameras.map((about) => new Camera(about, after ? "before: " : "", place, signal));
    this.#after = (after ?? []).map((about) => new Camera(about, "after: ", place, signal));
    const groups = this.#before.map((camera) => [
      camera.node,
      ...(after ? [this.#after.find(({ about }) => about.origin === camera.about.key)?.node ?? gap("Dropped")] : []),
    ]);
    for (const camera of this.#after) if (!camera.about.origin) groups.push([gap("Added"), camera.node]);
    this.nodes = groups.map((nodes) => element("div", { className: "camera-group" }, ...nodes));
    this.columns = Math.min(groups.length, after ? 2 : groups.length > 4 ? Math.ceil(groups.length / 2) : 4);
  }

  // Waits for every camera's frame, and returns the function that draws them all at once.
  async prepare(step, { step: stepAfter, isKept }) {
    const jobs = [
      ...this.#before.map((camera) => [camera, step, ""]),
      ...this.#after.map((camera) => [camera, stepAfter, isKept ? "" : "This step is dropped"]),
    ];
    const pictures = await Promise.all(jobs.map(([camera, at]) => camera.picture(at)));
    return () =>
      jobs.forEach(([camera, at, remark], job) => {
        camera.draw(pictures[job], remark);
        camera.fetchAhead(at);
      });
  }
}

const gap = (text) => element("div", { className: "camera gap quiet" }, text);
