// Which step after the mods belongs to which step of the source.

export class Timeline {
  #stepsAfter = new Map();

  constructor({ steps, after }) {
    this.hasAfter = after?.steps >= 0;
    // Where the pairing is unknown, each side is shown by its own count of steps, and nothing is called dropped.
    this.isPaired = Boolean(after?.source_steps);
    this.placesAfter = after?.source_steps ?? [...Array(after?.steps ?? 0).keys()];
    this.length = this.isPaired ? steps : Math.max(steps, this.placesAfter.length);
    this.placesAfter.forEach((place, step) => this.#stepsAfter.has(place) || this.#stepsAfter.set(place, step));
  }

  // The step after the mods, or undefined if there is none at this place.
  after(place) {
    return this.#stepsAfter.get(place);
  }

  isDropped(place) {
    return this.isPaired && !this.#stepsAfter.has(place);
  }

  // The first and the last step of each stretch that the mods drop.
  droppedStretches() {
    const stretches = [];
    for (let place = 0; place < this.length; place++) {
      if (!this.isDropped(place)) continue;
      if (stretches.at(-1)?.[1] === place - 1) stretches.at(-1)[1] = place;
      else stretches.push([place, place]);
    }
    return stretches;
  }
}
