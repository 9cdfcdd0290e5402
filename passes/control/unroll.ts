/** A Loop or Scan with a known number of turns becomes copies of its body. */
import { calledFunction } from "../../src/analysis/functions.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { LocalFunction, Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { bodiesOf, isOp, isStructural, storedValue } from "../../src/graph/op.ts";
import { concrete, known } from "../../src/ops/context.ts";
import { counterShape } from "../../src/ops/control/loop.ts";
import { planOf, type Walk } from "../../src/ops/control/scan.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { analysedBody, Draft } from "./bodies.ts";
import { stacked } from "./sequences.ts";

export interface UnrollPolicy {
  /** How many more nodes than the loop the copies may have. */
  readonly growth?: number;
}

const MAX_TURNS = 32;

/** The body with its constants captured, so that all copies read the same ones. */
function sharedBody(node: Node, patch: Rewriter): (inputs: readonly OutletId[]) => OutletId[] {
  const draft = new Draft(node, ["body"], patch);
  const [body] = draft.bodies;
  for (const inner of body.order()) {
    if (storedValue(inner.op)) draft.capture(body, inner.output(), draft.outside(body, inner.output()));
  }
  return (inputs) => patch.inline(body, inputs, draft.captures);
}

/** An Optional that is carried changes its kind between turns, which copies would not. */
const carriesOptional = (node: Node, body: Model, patch: Rewriter) =>
  body.inputs.some(({ type }) => type?.kind === "optional") ||
  node.sources().some((source) => patch.fact(source).kind === "optional");

/** A seeded op draws other numbers on each turn, but its copies would all draw the same. */
const drawsFromSeed = (graph: Model, functions: readonly LocalFunction[]): boolean =>
  graph.nodes.some(({ op }) => {
    const callee = calledFunction(functions, op);
    if (callee) return drawsFromSeed(callee.body, functions);
    // An op that tgc does not know may be random too.
    const isSeeded = !op.deterministic && op.attributes.has("seed");
    return isSeeded || bodiesOf(op).some((body) => drawsFromSeed(body, functions));
  });

function unrollLoop(node: Node, body: Model, patch: Rewriter): OutletId[] | undefined {
  const op = patch.read(node);
  const limit = op.has(0) ? op.int(0) : Number.POSITIVE_INFINITY;
  const isTrue = (condition: OutletId) => Number(known(patch.constantAt(condition)).tensor().data[0]) !== 0;
  let goesOn = !node.inputs[1] || isTrue(node.input(1));
  if (goesOn && limit > MAX_TURNS && !body.fact(body.outputs[0].outlet).constant) return undefined;
  const turn = sharedBody(node, patch);
  let state = node.inputs.slice(2).map(known);
  const slices = range(node.outputs.length - state.length).map((): OutletId[] => []);
  for (let index = 0; goesOn && index < limit; index++) {
    if (index >= MAX_TURNS) return undefined;
    const counter = patch.constant(Tensor.from([index], counterShape(body, 0), "int64"));
    const [again, ...results] = turn([
      counter,
      patch.constant(Tensor.from([1], counterShape(body, 1), "bool")),
      ...state,
    ]);
    state = results.splice(0, state.length);
    for (const [i, slice] of results.entries()) slices[i].push(slice);
    goesOn = index + 1 < limit && isTrue(again);
  }
  return slices.some(({ length }) => length === 0)
    ? undefined
    : [...state, ...slices.map((parts) => stacked(patch, parts, 0))];
}

function unrollScan(node: Node, patch: Rewriter): OutletId[] | undefined {
  const op = patch.read(node);
  if (op.version < 9) return undefined;
  const { stateCount, reads, writes } = planOf(op);
  const scanned = node.inputs.slice(stateCount).map(known);
  const [length] = concrete([known(patch.shape(scanned[0]).at(reads[0].axis))]);
  if (length === 0 || length > MAX_TURNS) return undefined;
  const turn = sharedBody(node, patch);
  let state = node.inputs.slice(0, stateCount).map(known);
  const slices = writes.map((): OutletId[] => []);
  for (let step = 0; step < length; step++) {
    const at = ({ backwards }: Walk) => (backwards ? length - 1 - step : step);
    const entry = (x: OutletId, i: number) =>
      patch.op("Gather", [x, Tensor.scalar(at(reads[i]), "int64")], {
        axis: op.axis(reads[i].axis, patch.shape(x).length),
      });
    const results = turn([...state, ...scanned.map(entry)]);
    state = results.splice(0, stateCount);
    for (const [i, slice] of results.entries()) slices[i][at(writes[i])] = slice;
  }
  const axisOf = (i: number) => op.axis(writes[i].axis, patch.shape(slices[i][0]).length + 1);
  return [...state, ...slices.map((parts, i) => stacked(patch, parts, axisOf(i)))];
}

/** Nodes that later rules fold or dissolve do not count. */
function weightOf(node: Node): number {
  const melts = isOp(node.op, "SequenceInsert", "SequenceErase") && node.outputs[0].fact.items !== undefined;
  if (isStructural(node.op) || isOp(node.op, "Identity") || melts || node.outputs.every(({ fact }) => fact.constant))
    return 0;
  return bodiesOf(node.op).reduce((sum, body) => body.nodes.reduce((all, inner) => all + weightOf(inner), sum), 1);
}

function stagedWeight(results: readonly OutletId[], patch: Rewriter): number {
  const isStaged = ({ node }: OutletId) => node >= patch.model.nextId;
  const nodes = new Set(results.filter(isStaged).map(({ node }) => patch.node(node)));
  let weight = 0;
  for (const node of nodes) {
    weight += weightOf(node);
    for (const source of node.sources().filter(isStaged)) nodes.add(patch.node(source.node));
  }
  return weight;
}

export const unrollLoops = ({ growth = 0 }: UnrollPolicy = {}): Rule =>
  rule({
    name: "unroll-loops",
    equation: "loop(n, f, s) = f(… f(s)), n times",
    exact: true,
    on: ["Loop", "Scan"],
    rewrite(node, patch) {
      const body = analysedBody(node, "body", patch);
      if (carriesOptional(node, body, patch) || drawsFromSeed(body, patch.sweep.root.functions)) return;
      const results = isOp(node.op, "Loop") ? unrollLoop(node, body, patch) : unrollScan(node, patch);
      if (!results) return;
      const read = results.filter((_, slot) => patch.model.isRead(node.output(slot)));
      return stagedWeight(read, patch) <= weightOf(node) + growth ? patch.replaceAll(node, results) : undefined;
    },
  });
