// The keyboard. A control that has the focus gets the keys that it uses, and the page gets the rest.

import { byId } from "./dom.js";

const LONG_JUMP_STEPS = 10;
const OWN_KEYS = [
  ["input[type=search]", (key) => !["ArrowUp", "ArrowDown"].includes(key)],
  ["select", (key) => key !== "Escape"],
  ["input[type=range]", (key) => /^(Arrow|Home$|End$)/.test(key)],
  ["button, summary, input[type=checkbox]", (key) => key === " "],
];

export function listenToKeys({ player, table, ticks, open, foldList }) {
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.altKey || byId("drop-list").open) return;
    if (OWN_KEYS.some(([controls, uses]) => target.matches(controls) && uses(key))) return;
    const jump = event.shiftKey ? LONG_JUMP_STEPS : 1;
    const move = (distance) => {
      target.blur();
      open(table.neighbour(distance) ?? player.row);
    };
    const anywhere = {
      ArrowUp: () => move(-1),
      ArrowDown: () => move(1),
      l: () => foldList(),
      "/": () => {
        foldList(false);
        byId("search").focus();
      },
    };
    const inPlayer = player.row && {
      " ": () => player.toggle(),
      ArrowLeft: () => player.seek(player.step - jump),
      ArrowRight: () => player.seek(player.step + jump),
      Home: () => player.seek(0),
      End: () => player.seek(Infinity),
      x: () => ticks.set([player.row], !ticks.has(player.row)),
      Escape: () => (player.isEnlarged ? player.enlarge("") : open(null)),
    };
    const act = (event.ctrlKey || event.metaKey ? { z: () => ticks.undo() } : { ...anywhere, ...inPlayer })[key];
    if (!act) return;
    event.preventDefault();
    act();
  });
}
