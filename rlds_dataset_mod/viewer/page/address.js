// Keeps what the page shows in its address, so that a reload or a bookmark comes back to it.

import { load, save } from "./storage.js";

// Browsers refuse to change the address more often than a few times a second.
const DELAY_MILLISECONDS = 350;

export class Address {
  #current;
  #timer = null;
  // Whether the page was loaded because the viewer was started again with other data.
  isOfOtherData = false;

  // `current` returns the names and values to keep; empty ones are left out.
  constructor(about, current) {
    this.#current = current;
    const left = load("sessionStorage", "address");
    save("sessionStorage", "address", null);
    const isReload = performance.getEntriesByType("navigation")[0]?.type === "reload";
    if (isReload && left?.hash === location.hash) {
      this.isOfOtherData = left.state !== about.state;
      history.replaceState(null, "", this.isOfOtherData ? location.pathname : left.newest);
    }
    // The address may lag behind when the page is left.
    addEventListener("pagehide", () => {
      save("sessionStorage", "address", { state: about.state, hash: location.hash, newest: this.#text() });
    });
  }

  read() {
    return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  }

  // Runs `change`, to which the browser's Back button then gives a way back.
  push(change) {
    history.replaceState(null, "", this.#text());
    change();
    history.pushState(null, "", this.#text());
  }

  update() {
    this.#timer ??= setTimeout(() => {
      this.#timer = null;
      history.replaceState(null, "", this.#text());
    }, DELAY_MILLISECONDS);
  }

  #text() {
    const query = String(new URLSearchParams(Object.entries(this.#current()).filter(([, value]) => value !== "")));
    return query ? `#${query}` : location.pathname;
  }
}
