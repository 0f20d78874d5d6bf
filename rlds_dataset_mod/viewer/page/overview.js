// The whole dataset at a glance: findings, tasks, lengths and actions.

import { byId, counted, element, oneLine, percent, whole } from "./dom.js";
import { formatBytes, formatFor } from "./numbers.js";

const MORE_TASKS = 1000;
const LENGTH_BINS = 40;
let tasksShown = 12;

// `filter` narrows the list of episodes.
export function drawOverview(dataset, filter) {
  const tasks = new Map();
  const lengths = [];
  let [steps, bytes] = [0, 0];
  for (const row of dataset.rows) {
    if (row.instruction) tasks.set(row.instruction, (tasks.get(row.instruction) ?? 0) + 1);
    if (row.steps !== null) lengths.push(row.steps);
    steps += row.steps ?? 0;
    bytes += row.bytes ?? 0;
  }
  const commonest = [...tasks].sort((a, b) => b[1] - a[1]).slice(0, tasksShown);
  const showMore = () => {
    tasksShown += MORE_TASKS;
    drawOverview(dataset, filter);
  };
  const hidden = tasks.size - commonest.length;
  const more = hidden > MORE_TASKS ? `Show ${whole(MORE_TASKS)} more` : `Show all ${whole(tasks.size)}`;
  const scrolled = document.querySelector(".tasks .bars")?.scrollTop ?? 0;
  const { common, actions } = dataset.summary;
  const findings = dataset.findingCounts();
  const none = note(dataset.checked === dataset.rows.length ? "None." : "None so far.");
  byId("overview").replaceChildren(
    element(
      "div",
      { className: "figures" },
      figure(whole(dataset.checked), "episodes scanned"),
      figure(whole(steps), "steps"),
      figure(formatBytes(bytes), "stored"),
      figure(whole(tasks.size), tasks.size === 1 ? "task" : "tasks"),
      figure(whole(dataset.flagged.length), "with findings"),
    ),
    card(
      "findings",
      "Findings",
      findings.length ? bars(findings, (finding) => filter({ finding })) : none,
      ...(common.length ? [note("True of much of the dataset, so not held against single episodes:")] : []),
      ...common.map((sentence) => element("p", {}, sentence)),
    ),
    card(
      "tasks",
      hidden ? `The commonest of ${counted(tasks.size, "task")}` : "Tasks",
      tasks.size ? bars(commonest, (task) => filter({ task })) : none.cloneNode(true),
      ...(hidden ? [element("button", { className: "more", onclick: showMore }, more)] : []),
    ),
    card("lengths", "Steps in an episode", ...(lengths.length ? [histogram(lengthBins(lengths))] : [])),
    card(
      "actions",
      "Actions, from a sample of steps",
      element("div", { className: "histograms" }, ...actions.map(histogram)),
    ),
  );
  document.querySelector(".tasks .bars")?.scrollTo(0, scrolled);
}

const note = (text) => element("p", { className: "quiet" }, text);
const figure = (value, label) => element("div", {}, element("strong", {}, value), note(label));
const card = (kind, title, ...content) =>
  element("div", { className: `card ${kind}` }, element("h3", {}, title), ...content);

function bars(counts, choose) {
  const most = Math.max(...counts.map(([, count]) => count));
  const lines = counts.map(([label, count]) =>
    element(
      "button",
      { title: label, onclick: () => choose(label) },
      element("i", { style: { width: percent(count / most) } }),
      element("span", {}, oneLine(label)),
      element("span", { className: "number" }, whole(count)),
    ),
  );
  return element("div", { className: "bars" }, ...lines);
}

function lengthBins(lengths) {
  const low = lengths.reduce((a, b) => Math.min(a, b));
  const high = lengths.reduce((a, b) => Math.max(a, b));
  // Whole steps for each bar, or some bars would hold more lengths than others.
  const width = Math.ceil((high - low + 1) / LENGTH_BINS);
  const counts = Array(Math.floor((high - low) / width) + 1).fill(0);
  for (const length of lengths) counts[Math.floor((length - low) / width)]++;
  const label = (bin) => whole(low + bin * width) + (width > 1 ? ` to ${whole(low + (bin + 1) * width - 1)}` : "");
  return { low, high, counts, label, format: whole };
}

function histogram({ name = "", low, high, counts, label, format = formatFor(low, high) }) {
  label ??= (bin) => `about ${format(low + ((bin + 0.5) / counts.length) * (high - low))}`;
  const most = Math.max(...counts);
  const columns = counts.map((count, bin) =>
    element(
      "span",
      { title: `${label(bin)}: ${whole(count)}` },
      element("i", { style: { height: count ? `max(2px, ${percent(count / most)})` : 0 } }),
    ),
  );
  const ends = low < high ? [format(low), format(high)] : [`always ${format(low)}`];
  return element(
    "figure",
    { className: "histogram" },
    element("figcaption", { title: name }, name),
    element("div", { className: "columns" }, ...columns),
    element("div", { className: "ends quiet" }, ...ends.map((text) => element("span", {}, text))),
  );
}
