// Joins the parts of the page: the address, the keyboard and the header.

import { Dataset } from "./dataset.js";
import { byId, counted, setAlert, whole } from "./dom.js";
import { DropList } from "./drop-list.js";
import { drawOverview } from "./overview.js";
import { Player } from "./player.js";
import { askJson } from "./requests.js";
import { Table } from "./table.js";

// Browsers refuse to change the address more often than a few times a second.
const ADDRESS_MILLISECONDS = 350;
const LONG_JUMP_STEPS = 10;

const dataset = new Dataset(await askJson("dataset"));
const dropList = new DropList(dataset);
const table = new Table(dataset, dropList, open);
const player = new Player(dataset, dropList, open);
let addressTimer = null;

function open(row) {
  if (row === player.row) return;
  // Back leads from any episode to the overview, not through every episode that was passed.
  if (!row || !player.row) history.pushState(null, "", address(row, 0));
  show(row, 0);
  updateAddress();
}

function show(row, step) {
  byId("overview").hidden = Boolean(row);
  byId("player").hidden = !row;
  if (!row) drawOverview(dataset, table);
  table.select(row);
  player.open(row, step);
}

function address(row, step) {
  return row ? `#${new URLSearchParams({ split: row.split, episode: row.index, step })}` : location.pathname;
}

function updateAddress() {
  addressTimer ??= setTimeout(() => {
    addressTimer = null;
    history.replaceState(null, "", address(player.row, player.step));
  }, ADDRESS_MILLISECONDS);
}

function followAddress() {
  const query = new URLSearchParams(location.hash.slice(1));
  const split = query.get("split") ?? dataset.about.splits[0]?.[0];
  const row = query.has("episode") ? dataset.find(split, Number(query.get("episode"))) : null;
  setAlert("address", row === undefined ? `The dataset has no episode ${query.get("episode")} in ${split}.` : "");
  show(row ?? null, Number.parseInt(query.get("step")) || 0);
}

function onKey(event) {
  const isTyping = event.target.matches("input[type=search]");
  if (event.ctrlKey || event.metaKey || event.altKey || byId("drop-list").open) return;
  if (isTyping && !["ArrowUp", "ArrowDown"].includes(event.key)) return;
  if (!player.row && event.key === " ") return;
  const jump = event.shiftKey ? LONG_JUMP_STEPS : 1;
  const move = (distance) => {
    event.target.blur();
    open(table.neighbour(distance) ?? player.row);
  };
  const act = {
    " ": () => {
      event.target.blur(); // Or the key would also press the button or tick the box that has the focus.
      player.toggle();
    },
    ArrowLeft: () => player.seek(player.step - jump),
    ArrowRight: () => player.seek(player.step + jump),
    Home: () => player.seek(0),
    End: () => player.seek(Infinity),
    ArrowUp: () => move(-1),
    ArrowDown: () => move(1),
    x: () => player.row && dropList.set([player.row], !dropList.has(player.row)),
    "/": () => byId("search").focus(),
    Escape: () => open(null),
  }[event.key];
  if (!act) return;
  event.preventDefault();
  act();
}

function drawScanStatus() {
  const { scanned, done, error, warnings } = dataset.scan;
  const share = `${whole(scanned)} of ${whole(dataset.rows.length)}`;
  const ending = scanned < dataset.rows.length ? `Scanned ${share}` : "Scan complete";
  byId("scan-status").textContent = error ? `Scan stopped at ${share}` : done ? ending : `Scanning: ${share}`;
  Object.assign(byId("scan-progress"), { value: scanned, max: dataset.rows.length, hidden: done });
  for (const warning of warnings) setAlert(warning, `Warning: ${warning}`);
}

const { name, splits, mods } = dataset.about;
document.title = `${name} · rlds-mod view`;
byId("name").textContent = name;
byId("counts").textContent = [
  splits.length > 1 ? splits.map(([split, count]) => `${whole(count)} ${split}`).join(", ") : counted(dataset.rows.length, "episode"),
  ...(mods ? [`mods: ${mods}`] : []),
].join(" · ");
byId("show-overview").onclick = () => open(null);
addEventListener("hashchange", followAddress);
addEventListener("keydown", onKey);
player.addEventListener("step", updateAddress);
dataset.addEventListener("change", () => {
  drawScanStatus();
  if (!player.row) drawOverview(dataset, table);
});
drawScanStatus();
followAddress();
dataset.follow().catch((error) => {
  setAlert("scan", `The scan's results stopped coming (${error.message}). Start rlds-mod view again and reload.`);
});
