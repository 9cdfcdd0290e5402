/** An If of which only one branch can be taken. */
import * as D from "../../src/dims/index.ts";
import { InvalidModelError } from "../../src/errors.ts";
import { dependsOnData, Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { liveNodes } from "../../src/graph/order.ts";
import { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { positivity } from "../shapes/positive.ts";
import { analysedBody, BRANCHES } from "./bodies.ts";

const inline = (node: Node, branch: Model, patch: Rewriter) =>
  patch.replaceAll(node, patch.inline(branch, [], node.captures));

export const inlineDecidedIf = rule({
  name: "inline-decided-if",
  equation: "if c then a else b = a, where c is true or b contradicts its facts",
  exact: true,
  on: ["If"],
  rewrite(node, patch) {
    const [yes, no] = BRANCHES.map((name) => patch.read(node).body(name));
    const value = Fact.valuesOf(patch.fact(node.input()))?.[0];
    if (value !== undefined && !dependsOnData(value)) {
      const isPositive = positivity(patch);
      if (isPositive(value)) return inline(node, yes, patch);
      if (isPositive(D.sub(1, value))) return inline(node, no, patch);
    }
    // What analysis knows of the results may come from their readers.
    const fits = (branch: Model) =>
      branch.outputs.every(({ outlet }, slot) => !Fact.conflicts(branch.fact(outlet), node.outputs[slot].fact));
    const possible = [yes, no].filter((branch) => branch.contradiction === undefined && fits(branch));
    return possible.length === 1 ? inline(node, possible[0], patch) : undefined;
  },
});

/** The most nodes that one trial infers again. */
const MAX_TRIED = 200;

const liveCache = (): { nodes?: Set<Node> } => ({});

/** Whether a node that always runs after the If could not take what this branch gives. */
function failsLater(node: Node, branch: Model, patch: Rewriter): boolean {
  const { model } = patch;
  const live = patch.shared(liveCache);
  live.nodes ??= new Set(liveNodes(model));
  const trial = new Rewriter(patch.sweep, node);
  const assumed = new Map<OutletId, OutletId>();
  const pending = new Set<Node>();
  const assume = (maker: Node, results: readonly OutletId[]) => {
    for (const { id, successors } of maker.outputs) {
      // Only what was open is followed, which keeps the trial short.
      if (Fact.isComplete(model.fact(id)) && !trial.fact(results[id.slot]).constant) continue;
      assumed.set(id, results[id.slot]);
      for (const inlet of successors) pending.add(model.node(inlet.node));
    }
  };
  const current = (outlet: OutletId) => assumed.get(outlet) ?? outlet;
  assume(node, trial.inline(branch, [], node.captures));
  let tried = 0;
  for (const reader of pending) {
    pending.delete(reader);
    if (++tried > MAX_TRIED) return false;
    if (!live.nodes.has(reader)) continue;
    const inputs = reader.inputs.map((input) => input && current(input));
    try {
      assume(reader, trial.copy(reader, inputs, reader.captures.map(current)));
    } catch (error) {
      if (error instanceof InvalidModelError) return true;
      throw error;
    }
  }
  return false;
}

/** Analysis settles only conditions on sizes, and only before the rules have moved any If. */
export const inlineForcedIf = rule({
  name: "inline-forced-if",
  equation: "f(if c then a else b) = f(a), where f cannot take a tensor of b's rank",
  exact: true,
  on: ["If"],
  rewrite(node, patch) {
    if (node.outputs.every(({ fact }) => fact.shape || fact.kind !== "tensor")) return;
    const branches = BRANCHES.map((name) => analysedBody(node, name, patch));
    const possible = branches.filter((branch) => !failsLater(node, branch, patch));
    return possible.length === 1 ? inline(node, possible[0], patch) : undefined;
  },
});
