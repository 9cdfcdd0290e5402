/** Finds boxes by any part of the name of a node, a tensor or a group, or by op type. */
import type { Outline } from "./outline.ts";

export interface Hit {
  /** The id of a node, or the key of a box that has no node. */
  readonly key: string;
  /** The text that matched. */
  readonly name: string;
  /** The op type, or what else it is. */
  readonly kind: string;
  /** Lower is better. */
  readonly rank: number;
}

const KINDS: Readonly<Record<string, string>> = { scope: "group", ports: "group" };

/** Every word of the query must occur. Whole names come first, then op types, and otherwise the graph's order holds. */
export function search({ index, boxes, root }: Outline, query: string): Hit[] {
  const whole = query.trim().toLowerCase();
  if (whole === "") return [];
  const words = whole.split(/\s+/);
  const hits: Hit[] = [];
  function consider(key: string, kind: string, names: readonly string[], op = ""): void {
    const type = op.toLowerCase();
    const lower = names.map((name) => name.toLowerCase());
    const exact = lower.indexOf(whole);
    const at = exact >= 0 ? exact : lower.findIndex((name) => words.every((w) => name.includes(w) || type.includes(w)));
    if (at < 0) return;
    const rank = exact >= 0 ? 0 : type === whole ? 1 : op ? 2 : 3;
    hits.push({ key, name: names[at], kind: at > 0 ? `tensor of ${kind}` : kind, rank });
  }
  for (const { id, role, op, name, outputs } of index.nodes.values()) {
    const names = [name, ...outputs.map((tensor) => tensor.name)];
    if (role === "op") consider(id, op, names, op);
    else if (role !== "capture") consider(id, role, names, op === "Constant" && whole === "constant" ? op : "");
  }
  for (const box of boxes.values()) {
    if (!box.node && box !== root && box.kind !== "section" && box.kind !== "side")
      consider(box.key, KINDS[box.kind] ?? box.kind, [box.title]);
  }
  return hits.sort((a, b) => a.rank - b.rank);
}
