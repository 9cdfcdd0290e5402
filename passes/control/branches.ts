/** What both branches of an If do is done once, outside. */
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { type Attribute, isOp, isStructural, opName, storedValue } from "../../src/graph/op.ts";
import { sameOp } from "../../src/graph/same.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { analysedBody, BRANCHES, captured, Draft, isOuter, portOf } from "./bodies.ts";

type Branches = readonly Model[];

export const swapBranches = rule({
  name: "swap-branches",
  equation: "if not c then a else b = if c then b else a",
  exact: true,
  on: ["If"],
  rewrite(node, patch) {
    const negation = patch.producer(node, 0, "Not");
    if (!negation) return;
    const bodies = BRANCHES.map((name) => patch.read(node).body(name).clone()).reverse();
    const attributes = new Map(
      BRANCHES.map((name, i): [string, Attribute] => [name, { kind: "graph", value: bodies[i] }]),
    );
    const op = { ...node.op, attributes };
    return patch.replaceAll(node, patch.add(op, [negation.input()], node.outputs.length, node.captures));
  },
});

/** Whether two outlets, one of each branch, are the same capture or equal constants. */
function sameOuter(
  [yes, no]: Branches,
  a: OutletId | undefined,
  b: OutletId | undefined,
  captures: readonly OutletId[],
) {
  if (!a || !b) return a === b;
  const outer = captured(yes, a, captures);
  if (outer) return outer === captured(no, b, captures);
  const [x, y] = [storedValue(yes.node(a.node).op), storedValue(no.node(b.node).op)];
  return !!x && !!y && !x.sparse && !y.sparse && x.weight.equals(y.weight);
}

/** Whether two nodes do the same, on whatever they read. */
const areTwins = (a: Node, b: Node) =>
  a.op.deterministic &&
  !isStructural(a.op) &&
  a.unsupported === undefined &&
  a.captures.length === 0 &&
  a.inputs.length === b.inputs.length &&
  a.outputs.length === b.outputs.length &&
  a.outputs.every(({ name }, slot) => (name === undefined) === (b.outputs[slot].name === undefined)) &&
  sameOp(a.op, b.op);

export const pruneIfOutputs = rule({
  name: "prune-if-outputs",
  equation: "if c then (a, x) else (b, x) = (if c then a else b, x), and without the results that nothing reads",
  exact: true,
  on: ["If"],
  rewrite(node, patch) {
    const branches = BRANCHES.map((name) => analysedBody(node, name, patch));
    const pairAt = (slot: number) => branches.map(({ outputs }) => outputs[slot].outlet);
    const read = range(node.outputs.length).filter((slot) => patch.model.isRead(node.output(slot)));
    const common = read.filter((slot) => sameOuter(branches, pairAt(slot)[0], pairAt(slot)[1], node.captures));
    const own = read.filter((slot) => !common.includes(slot));
    const pairs = own.map((slot) => `${pairAt(slot)}`);
    const kept = own.filter((_, i) => pairs.indexOf(pairs[i]) === i);
    if (kept.length === node.outputs.length) return;
    const draft = new Draft(node, BRANCHES, patch);
    const [yes] = draft.bodies;
    for (const slot of common) patch.shunt(node.output(slot), draft.outside(yes, yes.outputs[slot].outlet));
    if (kept.length === 0) return patch;
    for (const body of draft.bodies) body.outputs = kept.map((slot) => body.outputs[slot]);
    const results = draft.stage(node.inputs, kept.length);
    for (const [i, slot] of own.entries())
      patch.shunt(node.output(slot), results[kept.indexOf(own[pairs.indexOf(pairs[i])])]);
    return patch;
  },
});

/** A runtime fuses such a pair, but only within one graph. */
const isFused = (maker: Node, reader: Node) =>
  isOp(maker.op, "DequantizeLinear") ||
  isOp(reader.op, "QuantizeLinear") ||
  (isOp(maker.op, "Conv", "Gemm", "MatMul") && definitionOf(reader.op)?.formula !== undefined);

const readersIn = (body: Model, { outputs }: Node) =>
  outputs.flatMap(({ successors }) => successors.map((inlet) => body.node(inlet.node)));

/** Whether hoisting two twins would leave behind the readers with which one of them is fused. */
function wouldPart(branches: Branches, twins: Node[], captures: readonly OutletId[]): boolean {
  const [yes, no] = branches;
  const [ours, theirs] = twins.map((node, i) => readersIn(branches[i], node).slice(0, MAX_CANDIDATES));
  const mayAgree = (a: OutletId | undefined, b: OutletId | undefined) =>
    sameOuter(branches, a, b, captures) || (a && b && !isOuter(yes, a) && !isOuter(no, b));
  const follow = (a: Node, b: Node) => areTwins(a, b) && a.inputs.every((input, i) => mayAgree(input, b.inputs[i]));
  const isHeld = (readers: Node[], i: number) => readers.length > 0 && readers.every((node) => isFused(twins[i], node));
  return [ours, theirs].some(isHeld) && !ours.some((a) => theirs.some((b) => follow(a, b)));
}

/** Pairs of nodes that do the same to the same outer values. Lazy, so it sees the captures that the caller makes. */
function* commonHeads(branches: Branches, captures: readonly OutletId[]): Generator<[Node, Node]> {
  const [yes, no] = branches;
  const keyOf = (body: Model, node: Node) => {
    if (isStructural(node.op) || !node.sources().every((source) => isOuter(body, source))) return undefined;
    const operand = (source: OutletId) => captured(body, source, captures) ?? body.fact(source).shape;
    return `${opName(node.op)} ${node.sources().map(operand).join(" ")}`;
  };
  const waiting = new Map<string, Node[]>();
  const file = (node: Node) => {
    const key = keyOf(no, node);
    if (key) waiting.set(key, [node, ...(waiting.get(key) ?? []).slice(0, MAX_CANDIDATES)]);
  };
  no.order().forEach(file);
  for (const node of yes.order()) {
    const twin = waiting
      .get(keyOf(yes, node) ?? "")
      ?.find(
        (other) =>
          areTwins(node, other) && node.inputs.every((a, i) => sameOuter(branches, a, other.inputs[i], captures)),
      );
    if (!twin || wouldPart(branches, [node, twin], captures)) continue;
    const readers = readersIn(no, twin);
    yield [node, twin];
    readers.forEach(file);
  }
}

const MAX_CANDIDATES = 16;

export const hoistCommonHeads = rule({
  name: "hoist-common-heads",
  equation: "if c then f(h(x)) else g(h(x)) = let y = h(x) in if c then f(y) else g(y)",
  exact: true,
  on: ["If"],
  rewrite(node, patch) {
    const branches = BRANCHES.map((name) => analysedBody(node, name, patch));
    if (commonHeads(branches, node.captures).next().done) return;
    const draft = new Draft(node, BRANCHES, patch);
    const [yes, no] = draft.bodies;
    for (const [a, b] of commonHeads(draft.bodies, draft.captures)) {
      const results = patch.copy(
        a,
        a.inputs.map((input) => input && draft.outside(yes, input)),
      );
      for (const [slot, result] of results.entries()) {
        draft.capture(yes, a.output(slot), result);
        draft.capture(no, b.output(slot), result);
      }
    }
    return patch.replaceAll(node, draft.stage(node.inputs, node.outputs.length));
  },
});

/** Whether the If could give one of these two outlets, for a node outside to work on. */
function canChoose([yes, no]: Branches, a: OutletId | undefined, b: OutletId | undefined, twins: Node[]): boolean {
  if (!a || !b || isOuter(yes, a) || isOuter(no, b)) return false;
  const [x, y] = [yes.fact(a), no.fact(b)];
  if (x.kind !== "tensor" || !x.dtype || x.dtype !== y.dtype || x.values || y.values) return false;
  if (!x.shape || x.shape.length !== y.shape?.length) return false;
  return !isFused(yes.node(a.node), twins[0]) && !isFused(no.node(b.node), twins[1]);
}

/** Two nodes that do the same, and whose results are only outputs of their branches, at the same slots. */
function commonTail(branches: Branches, captures: readonly OutletId[]): Node[] | undefined {
  const [yes, no] = branches;
  const pairs = yes.outputs.map(({ outlet }, slot) => [outlet, no.outputs[slot].outlet]);
  for (const [first, second] of pairs) {
    const twins = [yes.node(first.node), no.node(second.node)];
    const [a, b] = twins;
    if (!areTwins(a, b) || twins.some(({ outputs }) => outputs.some(({ successors }) => successors.length > 0)))
      continue;
    const inStep = ([x, y]: OutletId[]) => (x.node === a.id ? y === b.output(x.slot) : y.node !== b.id);
    const fits = (input: OutletId | undefined, slot: number) =>
      sameOuter(branches, input, b.inputs[slot], captures) || canChoose(branches, input, b.inputs[slot], twins);
    if (pairs.every(inStep) && a.inputs.every(fits)) return twins;
  }
  return undefined;
}

/** Takes a common tail out of the drafts. Gives a function from the If's new results to its former ones. */
function detach(twins: Node[], draft: Draft, patch: Rewriter): (results: OutletId[]) => OutletId[] {
  const [yes] = draft.bodies;
  const [tail] = twins;
  const former = yes.outputs.map(({ outlet }) => outlet);
  const kept = range(former.length).filter((slot) => former[slot].node !== tail.id);
  const chosen = range(tail.inputs.length).filter((slot) => tail.inputs[slot] && !isOuter(yes, tail.input(slot)));
  const outer = tail.inputs.map((input) => (input && isOuter(yes, input) ? draft.outside(yes, input) : undefined));
  for (const [i, body] of draft.bodies.entries()) {
    body.outputs = [
      ...kept.map((slot) => body.outputs[slot]),
      ...chosen.map((slot) => portOf(body, twins[i].input(slot))),
    ];
  }
  for (const [i, body] of draft.bodies.entries()) body.removeNode(twins[i]);
  return (results) => {
    const inputs = outer.map((value, slot) =>
      chosen.includes(slot) ? results[kept.length + chosen.indexOf(slot)] : value,
    );
    const outputs = patch.copy(tail, inputs);
    return former.map((outlet, slot) => (kept.includes(slot) ? results[kept.indexOf(slot)] : outputs[outlet.slot]));
  };
}

export const sinkCommonTails = rule({
  name: "sink-common-tails",
  equation: "if c then f(a) else f(b) = f(if c then a else b)",
  exact: true,
  on: ["If"],
  rewrite(node, patch) {
    const branches = BRANCHES.map((name) => analysedBody(node, name, patch));
    if (!commonTail(branches, node.captures)) return;
    const draft = new Draft(node, BRANCHES, patch);
    const steps = [];
    for (
      let twins = commonTail(draft.bodies, draft.captures);
      twins;
      twins = commonTail(draft.bodies, draft.captures)
    ) {
      steps.push(detach(twins, draft, patch));
    }
    const count = draft.bodies[0].outputs.length;
    const results = count > 0 ? draft.stage(node.inputs, count) : [];
    return patch.replaceAll(
      node,
      steps.reduceRight((later, step) => step(later), results),
    );
  },
});
