// A row for every episode from the start, which the scan then fills in.

import { setAlert } from "./dom.js";
import { askJson } from "./requests.js";

const POLL_MILLISECONDS = 500;
const IDLE_POLL_MILLISECONDS = 1500; // After the scan, only to notice that the viewer has gone or changed.
const NO_FINDINGS = Object.freeze([]);

// Fires "change" when the scan has news, "done" when it ends, "ids" when those have come, and "back"
// when the viewer answers again.
export class Dataset extends EventTarget {
  rows = [];
  flagged = [];
  splits = new Map(); // For each, its rows by index. With --splits or a missing shard, some are absent.
  hasIds = false;
  scan = { done: false, error: "", warnings: [] };
  summary = { version: 0, checked: 0, common: [], actions: [] };
  checked = 0; // How many rows have their findings.
  #arrived = [];

  constructor(about) {
    super();
    this.about = about;
    for (const [split, start, stop] of about.spans) {
      if (!this.splits.has(split)) this.splits.set(split, new Map());
      for (let index = start; index < stop; index++) {
        this.rows.push({
          position: this.rows.length, split, index, id: "", isChecked: false,
          steps: null, instruction: null, lowerCase: null, success: null, bytes: null, idle: null,
          findings: NO_FINDINGS, findingCount: null,
        });
        this.splits.get(split).set(index, this.rows.at(-1));
      }
    }
  }

  find(split, index) {
    return this.splits.get(split)?.get(index);
  }

  // How many episodes have each finding, in the order of the names.
  findingCounts() {
    const counts = new Map(this.about.finding_names.map((name) => [name, 0]));
    for (const row of this.flagged) {
      for (const name of findingNames(row)) counts.set(name, counts.get(name) + 1);
    }
    return [...counts].filter(([, count]) => count);
  }

  async follow() {
    for (let wasGone = false; ; ) {
      const replies = await Promise.all([
        askJson("scan", { rows: this.#arrived.length, version: this.summary.version }),
        this.hasIds ? {} : askJson("ids"),
      ]).catch(() => null);
      setAlert("server", replies ? "" : "The viewer does not answer. This page goes on when it does.");
      if (replies) {
        this.#takeIds(replies[1].ids);
        this.#takeNews(replies[0]);
        if (wasGone) this.dispatchEvent(new Event("back"));
      }
      wasGone = !replies;
      if (wasGone || this.#arrived.length === replies[0].count) {
        const isIdle = this.scan.done && this.hasIds;
        await new Promise((resolve) => setTimeout(resolve, isIdle ? IDLE_POLL_MILLISECONDS : POLL_MILLISECONDS));
      }
    }
  }

  #takeIds(ids) {
    if (!ids) return;
    this.rows.forEach((row, position) => (row.id = ids[position]));
    this.hasIds = true;
    this.dispatchEvent(new Event("ids"));
  }

  #takeNews({ rows, count, summary, done, error, warnings }) {
    for (const [split, index, steps, instruction, success, bytes, idle] of rows) {
      const lowerCase = instruction?.toLowerCase() ?? null;
      this.#arrived.push(Object.assign(this.find(split, index), { steps, instruction, lowerCase, success, bytes, idle }));
    }
    const before = this.scan;
    this.scan = { done: done && this.#arrived.length === count, error, warnings };
    if (summary) {
      for (const row of this.flagged) Object.assign(row, { findings: NO_FINDINGS, findingCount: null });
      this.summary = summary;
      this.flagged = summary.findings.map(([split, index, findings]) =>
        Object.assign(this.find(split, index), {
          findings: findings.map(([name, detail, key, step]) => ({ name, detail, key, step })),
          findingCount: findings.length,
        }),
      );
    }
    const checked = Math.min(this.summary.checked, this.#arrived.length);
    while (this.checked < checked) this.#arrived[this.checked++].isChecked = true;
    const hasEnded = this.scan.done && !before.done;
    if (rows.length || summary || hasEnded || warnings.length > before.warnings.length) {
      this.dispatchEvent(new Event("change"));
    }
    if (hasEnded) this.dispatchEvent(new Event("done"));
  }
}

export const findingNames = (row) => [...new Set(row.findings.map((finding) => finding.name))];
