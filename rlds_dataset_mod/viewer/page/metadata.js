// An episode's features outside the steps, and what the mods change in them.

import { element } from "./dom.js";

export function metadataList({ metadata }) {
  return element("dl", {}, ...metadata.flatMap(([key, text]) => [element("dt", {}, key), element("dd", {}, text)]));
}

// A term and its description for each change. Changed values of steps are in the plots.
export function changesOfMods({ metadata, features, after }) {
  if (!after?.metadata) return [];
  const [old, now] = [new Map(metadata), new Map(after.metadata)];
  const changes = [...new Set([...old.keys(), ...now.keys()])]
    .filter((key) => old.get(key) !== now.get(key))
    .map((key) => [key, `${old.get(key) ?? "(none)"} → ${now.get(key) ?? "(none)"}`]);
  const gone = features.map(({ key }) => key).filter((key) => !after.features.some((kept) => kept.key === key));
  if (gone.length) changes.push(["Dropped or renamed", gone.join(", ")]);
  return changes.flatMap(([key, text]) => [element("dt", {}, key), element("dd", {}, text)]);
}
