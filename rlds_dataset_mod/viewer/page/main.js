// Joins the parts of the page, and draws its header.

import { Address } from "./address.js";
import { Dataset } from "./dataset.js";
import { byId, counted, setAlert, whole } from "./dom.js";
import { DropList } from "./drop-list.js";
import { listenToKeys } from "./keys.js";
import { drawOverview } from "./overview.js";
import { Player } from "./player.js";
import { connect, server } from "./requests.js";
import { Table } from "./table.js";
import { Ticks } from "./ticks.js";

const dataset = new Dataset(await connect());
const ticks = new Ticks(dataset);
new DropList(dataset, ticks);
const table = new Table(dataset, ticks, open);
const player = new Player(dataset, ticks, open);
const address = new Address(dataset.about, () => ({
  ...(player.row && { split: player.row.split, episode: player.row.index, step: player.step, camera: player.enlarged }),
  ...table.filters(),
  list: byId("list").hidden ? "folded" : "",
}));

function open(row) {
  if (row === player.row) return;
  // Back leads from any episode to the overview, not through every episode that was passed.
  if (!row || !player.row) address.push(() => show(row, 0));
  else show(row, 0);
  address.update();
}

function show(row, step) {
  setAlert("address", "");
  byId("overview").hidden = Boolean(row);
  byId("player").hidden = !row;
  if (!row) drawOverview(dataset, filterList);
  table.select(row);
  player.open(row, step);
}

function filterList(filters) {
  foldList(false);
  table.filter({ sort: table.filters().sort, ...filters });
}

function foldList(isFolded = !byId("list").hidden) {
  if (isFolded === byId("list").hidden) return;
  byId("list").hidden = isFolded;
  byId("fold-list").textContent = isFolded ? "Show list" : "Hide list";
  table.select(player.row);
  address.update();
}

function followAddress() {
  const { split = dataset.rows[0].split, episode, step, camera = "", list, ...filters } = address.read();
  const row = episode === undefined ? null : dataset.find(split, Number(episode));
  foldList(list === "folded");
  table.filter(filters);
  player.enlarge(camera);
  show(row ?? null, Number.parseInt(step) || 0);
  if (row === undefined) setAlert("address", `The viewer has no episode ${episode} in ${split}.`);
}

function drawScanStatus() {
  const [{ done, error, warnings }, { checked, rows }] = [dataset.scan, dataset];
  const share = `${whole(checked)} of ${whole(rows.length)}`;
  const ending = checked < rows.length ? `Scanned ${share}` : "Scan complete";
  byId("scan-status").textContent = error ? `Scan stopped at ${share}` : done ? ending : `Scanning: ${share}`;
  Object.assign(byId("scan-progress"), { value: checked, max: rows.length, hidden: done });
  for (const warning of warnings) setAlert(warning, `Warning: ${warning}`);
}

const { name, mods } = dataset.about;
const splits = [...dataset.splits].map(([split, rows]) => `${whole(rows.size)} ${split}`);
document.title = `${name} · rlds-mod view`;
byId("name").textContent = name;
byId("counts").textContent = byId("counts").title = [
  splits.length > 1 ? splits.join(", ") : counted(dataset.rows.length, "episode"),
  ...(mods ? [`mods: ${mods}`] : []),
].join(" · ");
byId("show-overview").onclick = () => open(null);
byId("fold-list").onclick = () => foldList();
if (address.isOfOtherData) setAlert("restart", "The viewer was started again with other data, which this page now shows.");
server.addEventListener("restart", () => location.reload(), { once: true });
addEventListener("hashchange", followAddress);
listenToKeys({ player, table, ticks, open, foldList });
for (const part of [player, table]) part.addEventListener("view", () => address.update());
dataset.addEventListener("change", () => {
  drawScanStatus();
  if (!player.row) drawOverview(dataset, filterList);
});
drawScanStatus();
followAddress();
dataset.follow();
