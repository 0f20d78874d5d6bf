// A row for every episode from the start, which the scan then fills in.

import { askJson } from "./requests.js";

const POLL_MILLISECONDS = 500;
const NO_FINDINGS = Object.freeze([]);

export class Dataset extends EventTarget {
  rows = [];
  flagged = [];
  scan = { scanned: 0, done: false, error: "", warnings: [] };
  summary = { version: 0, common: [], actions: [] };
  #splits = new Map();

  constructor(about) {
    super();
    this.about = about;
    for (const [split, count] of about.splits) {
      this.#splits.set(split, { first: this.rows.length, count });
      for (let index = 0; index < count; index++) {
        this.rows.push({
          position: this.rows.length, split, index,
          steps: null, instruction: null, lowerCase: null, success: null, bytes: null, idle: null,
          findings: NO_FINDINGS, findingCount: null,
        });
      }
    }
  }

  find(split, index) {
    const { first, count } = this.#splits.get(split) ?? {};
    return Number.isInteger(index) && index >= 0 && index < count ? this.rows[first + index] : undefined;
  }

  // How many episodes have each finding, in the order of the names.
  findingCounts() {
    const counts = new Map(this.about.finding_names.map((name) => [name, 0]));
    for (const row of this.flagged) {
      for (const name of findingNames(row)) counts.set(name, counts.get(name) + 1);
    }
    return [...counts].filter(([, count]) => count);
  }

  // Fires "change" whenever the scan has news, until it ends.
  async follow() {
    while (!this.scan.done) {
      const news = await askJson("scan", { rows: this.scan.scanned, version: this.summary.version });
      this.#take(news);
      if (news.rows.length || news.summary || news.done) this.dispatchEvent(new Event("change"));
      if (this.scan.scanned === news.count && !news.done) {
        await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
      }
    }
  }

  #take({ rows, count, summary, done, error, warnings }) {
    for (const [split, index, steps, instruction, success, bytes, idle] of rows) {
      const lowerCase = instruction?.toLowerCase() ?? null;
      Object.assign(this.find(split, index), { steps, instruction, lowerCase, success, bytes, idle });
    }
    const scanned = this.scan.scanned + rows.length;
    this.scan = { scanned, done: done && scanned === count, error, warnings };
    if (!summary) return;
    for (const row of this.flagged) Object.assign(row, { findings: NO_FINDINGS, findingCount: null });
    this.summary = summary;
    this.flagged = summary.findings.map(([split, index, findings]) =>
      Object.assign(this.find(split, index), {
        findings: findings.map(([name, detail, key, step]) => ({ name, detail, key, step })),
        findingCount: findings.length,
      }),
    );
  }
}

export const findingNames = (row) => [...new Set(row.findings.map((finding) => finding.name))];
