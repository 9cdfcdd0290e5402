/** What the optimiser would remove. */
import { optimize } from "../../../passes/optimize.ts";
import { quote } from "../../errors.ts";
import type { LintRule } from "../rule.ts";

const MAX_LISTED = 4;

const total = (counts: ReadonlyMap<string, number>) => [...counts.values()].reduce((a, b) => a + b, 0);

const removableNodes: LintRule = {
  id: "removable-nodes",
  severity: "note",
  description: "The model computes the same with fewer nodes.",
  fix: "Run `tgc optimize`. With `--explain` it lists every change.",
  repair: "optimize",
  needs: "all",
  *check({ model }) {
    const { before, after, patches } = optimize(model).report;
    const saved = total(before) - total(after);
    if (saved <= 0) return;
    const losses = [...before].map(([op, count]) => ({ op, lost: count - (after.get(op) ?? 0) }));
    const listed = losses
      .filter(({ lost }) => lost > 0)
      .sort((a, b) => b.lost - a.lost)
      .slice(0, MAX_LISTED)
      .map(({ op, lost }) => {
        const example = patches.find((patch) => patch.op === op && patch.removed.includes(op));
        return `${lost} ${op}${example ? ` (${lost > 1 ? "such as " : ""}${quote(example.node)})` : ""}`;
      });
    yield { message: `optimising would remove ${saved} of ${total(before)} nodes, with ${listed.join(", ")}` };
  },
};

export const WASTE_RULES = [removableNodes];
