/** Finds small sizes for a model's input symbols, at which it can run. */
import * as D from "../dims/index.ts";
import { Fact, type Requirement } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp } from "../graph/op.ts";
import { range } from "../tensor/shape.ts";
import { domainOf } from "./domains.ts";

export type SizeAssignment = Map<string, number>;
export type SizeCondition = Omit<Requirement, "complaint">;

/** The least size wanted for a symbol, given its place among the free ones and whether it counts samples. */
export type Preference = (index: number, isBatch: boolean) => number;

/** In order of preference. 2 comes first, as 1 broadcasts and so hides mistakes. */
const CANDIDATES = [2, 3, 4, 1, ...range(60).map((i) => i + 5), ...range(60).map((i) => 80 + 16 * i), 0];

/** The most sets of sizes that `cornerSizes` looks for. */
const MAX_CORNERS = 12;

/** Conditions checked before a search gives up, beyond one pass over them all. */
const BUDGET = 200_000;

/** A side that cannot be evaluated is NaN, and fails each of these. */
const HOLDS: Record<SizeCondition["relation"], (left: number, right: number) => boolean> = {
  equal: (left, right) => left === right,
  atMost: (left, right) => left <= right,
  broadcasts: (left, right) => left === right || (left === 1 && right >= 0) || (right === 1 && left >= 0),
};

const keyOf = ({ relation, left, right }: SizeCondition) => `${relation} ${D.keyOf(left)} ${D.keyOf(right)}`;

const keysOf = ({ left, right }: SizeCondition) => [left, right].flatMap(D.symbolsOf).map(({ key }) => key);

const holds = ({ relation, left, right }: SizeCondition, sizes: SizeAssignment) =>
  HOLDS[relation](D.evaluate(left, sizes), D.evaluate(right, sizes));

/** What the nodes of some graphs require, and that no axis is shorter than `least`. */
function conditionsOf(graphs: readonly Model[], least: number): SizeCondition[] {
  const conditions = graphs
    .flatMap((graph) => graph.order())
    .flatMap(({ requirements, outputs }): SizeCondition[] => {
      const dims = outputs.flatMap(({ fact }) => fact.shape ?? []);
      return [...requirements, ...dims.map((right) => ({ relation: "atMost" as const, left: least, right }))];
    });
  return [...new Map(conditions.map((condition) => [keyOf(condition), condition])).values()];
}

interface Problem {
  readonly known: SizeAssignment;
  /** For each free symbol, the sizes to try, in order. */
  readonly candidates: ReadonlyMap<string, readonly number[]>;
}

function problemOf(model: Model, known: SizeAssignment, prefer?: Preference): Problem {
  const shapes = model.inputs.map(({ outlet }) => model.fact(outlet).shape ?? []);
  const keysIn = (dims: readonly D.Dim[]) => new Set(dims.flatMap(D.symbolsOf).map(({ key }) => key));
  const batches = keysIn(shapes.flatMap((shape) => (shape.length > 1 ? [shape[0]] : [])));
  const free = [...keysIn(shapes.flat())].filter((key) => !known.has(key));
  const from = (least: number) => [least, ...CANDIDATES.filter((size) => size > least), ...CANDIDATES];
  return {
    known,
    candidates: new Map(free.map((key, index) => [key, prefer ? from(prefer(index, batches.has(key))) : CANDIDATES])),
  };
}

/** Backtracking, which on a dead end jumps back to the latest symbol that had a part in it. */
function search({ known, candidates }: Problem, conditions: readonly SizeCondition[]): SizeAssignment | undefined {
  const free = [...candidates.keys()];
  const sizes = new Map(known);
  const places = new Map(free.map((key, index) => [key, index]));
  // A condition is checked as soon as its last symbol has a size.
  const stages = free.map((): (SizeCondition & { keys: string[] })[] => []);
  for (const condition of conditions) {
    const keys = keysOf(condition).filter((key) => !known.has(key));
    const last = keys.reduce((latest, key) => Math.max(latest, places.get(key) ?? Number.POSITIVE_INFINITY), -1);
    stages[last]?.push({ ...condition, keys });
  }
  let budget = BUDGET + free.length + conditions.length;

  /** One for each symbol that has a size. They are a list, as a model may have more symbols than the stack has room. */
  const choices: { readonly untried: Iterator<number>; readonly blamed: Set<string> }[] = [];
  /** The symbols that had a part in the latest dead end, until one of them gets another size. */
  let culprits: ReadonlySet<string> | undefined;
  while (culprits || choices.length < free.length) {
    if (!culprits) choices.push({ untried: sizesToTry(choices.length), blamed: new Set() });
    const index = choices.length - 1;
    if (index < 0 || budget < 0) return undefined;
    const key = free[index];
    if (culprits && !culprits.has(key)) {
      sizes.delete(key);
      choices.pop();
      continue;
    }
    const { untried, blamed } = choices[index];
    for (const culprit of culprits ?? []) if (culprit !== key) blamed.add(culprit);
    const { done, value } = untried.next();
    if (done) {
      culprits = blamed;
      continue;
    }
    budget -= stages[index].length + 1;
    sizes.set(key, value);
    const broken = stages[index].find((condition) => !holds(condition, sizes));
    culprits = broken && new Set(broken.keys);
  }
  return sizes;

  /** The candidates, and then the sizes that the conditions demand. */
  function sizesToTry(index: number): Iterator<number> {
    const demanded = stages[index]
      .flatMap(({ left, right }) => [left, right].map((side) => D.evaluate(side, sizes)))
      .filter((size) => size > 0 && size < D.MAX_SIZE);
    return new Set([...(candidates.get(free[index]) ?? []), ...demanded]).values();
  }
}

/** A graph that may run, and what has to hold of the sizes for that. */
interface ConditionalGraph {
  readonly graph: Model;
  readonly path: readonly SizeCondition[];
}

function entryCondition(graph: Model, node: Node, body: Model): SizeCondition[] {
  const [test] = (isOp(node.op, "If") && Fact.valuesOf(graph.fact(node.input()))) || [];
  const right = node.op.attributes.get("then_branch")?.value === body ? 1 : 0;
  return test === undefined ? [] : [{ relation: "equal", left: test, right }];
}

function branchesOf(model: Model): ConditionalGraph[] {
  const branches: ConditionalGraph[] = [{ graph: model, path: [] }];
  for (const { graph, path } of branches) {
    for (const node of graph.order()) {
      for (const body of bodiesOf(node.op).filter(({ contradiction }) => contradiction === undefined)) {
        const entry = entryCondition(graph, node, body);
        if (entry.some(({ left, right }) => D.knownDifferent(left, right))) continue;
        branches.push({ graph: body, path: [...path, ...entry.filter(({ left }) => typeof left !== "number")] });
      }
    }
  }
  return branches;
}

/** Sizes that meet all of `needs`, and each wish that the needs and the earlier wishes allow. */
function solve(
  problem: Problem,
  needs: readonly SizeCondition[],
  wishes: readonly SizeCondition[],
): SizeAssignment | undefined {
  const met = [...needs];
  let sizes = search(problem, met);
  if (!sizes) return undefined;
  for (const wish of wishes) {
    const found: SizeAssignment | undefined = holds(wish, sizes) ? sizes : search(problem, [...met, wish]);
    if (found) met.push(wish);
    sizes = found ?? sizes;
  }
  return sizes;
}

/** A tensor may be empty, and a branch may not be taken, so these are only wishes. */
const wishesOf = (branches: readonly ConditionalGraph[]) =>
  conditionsOf(
    branches.map(({ graph }) => graph),
    1,
  );

/**
 * A size for each input symbol of an analysed model, by key, keeping those that are `known`. Where none are found that
 * meet the nodes' requirements, a run will name the node that objects.
 */
export function chooseSizes(
  model: Model,
  known: SizeAssignment,
  prefer?: Preference,
  links: readonly SizeCondition[] = [],
): SizeAssignment {
  const problem = problemOf(model, known, prefer);
  const needs = [...links, ...conditionsOf([model], 0)];
  const wishes = wishesOf(branchesOf(model));
  // Only the last symbol of a condition can get a size beyond the candidates, as the mask of a long text must.
  const reversed = { known, candidates: new Map([...problem.candidates].reverse()) };
  const sizes = solve(problem, needs, wishes) ?? solve(reversed, needs, wishes);
  return sizes ?? new Map([...known, ...[...problem.candidates].map(([key, [size]]) => [key, size] as const)]);
}

/** Sizes that meet the nodes' requirements, each as `wanted` or a little more. `first` is the last to give way. */
export function sizesNear(model: Model, known: SizeAssignment, wanted: SizeAssignment, first?: string): SizeAssignment {
  const keys = [...problemOf(model, known).candidates.keys()].sort((a, b) => Number(b === first) - Number(a === first));
  const near = (size: number) => [...range(11).map((bits) => 2 ** bits * Math.ceil(size / 2 ** bits)), ...CANDIDATES];
  const candidates = new Map(keys.map((key) => [key, near(wanted.get(key) ?? 1)]));
  const forced = conditionsOf([model], 0).filter(({ isAssumed }) => !isAssumed);
  return search({ known, candidates }, forced) ?? wanted;
}

function freeAxes(model: Model, known: SizeAssignment): D.Dim[] {
  const dims = model.inputs.flatMap(({ outlet }) => model.fact(outlet).shape ?? []);
  const isFree = (dim: D.Dim) => D.asSymbol(dim) && Number.isNaN(D.evaluate(dim, known));
  return [...new Map(dims.filter(isFree).map((dim) => [D.keyOf(dim), dim])).values()];
}

const link = (left: D.Dim, right: D.Dim): SizeCondition => ({ relation: "equal", left, right });

function* pairs(axes: readonly D.Dim[]) {
  for (const [index, a] of axes.entries()) for (const b of axes.slice(index + 1)) yield [a, b];
}

/** Ties under which a mask that gives the lengths of sequences is as long as two other axes: a cache and a text. */
export function* maskLinks(model: Model, known: SizeAssignment): Generator<SizeCondition> {
  for (const port of model.inputs.filter((input) => domainOf(model, input).role === "lengths")) {
    const shape = model.fact(port.outlet).shape ?? [];
    // The text may be given while the mask and the cache are not, so axes of known size take part.
    const others = freeAxes(model, new Map()).filter((axis) => !shape.some((dim) => D.equals(dim, axis)));
    for (const [a, b] of pairs(others)) {
      const tie = link(shape.at(-1) ?? 1, D.add(a, b));
      if (keysOf(tie).some((key) => !known.has(key))) yield tie;
    }
  }
}

/** Ties between sizes that analysis may have missed: two are equal, one is the sum of two others, or one is 1. */
export function* possibleLinks(model: Model, known: SizeAssignment): Generator<SizeCondition> {
  const axes = freeAxes(model, known);
  for (const [a, b] of pairs(axes)) yield link(a, b);
  for (const [a, b] of pairs(axes)) for (const sum of axes) if (sum !== a && sum !== b) yield link(sum, D.add(a, b));
  for (const axis of axes) yield link(axis, 1);
}

/** Sizes that enter each branch that sizes decide, and sizes with an empty axis that leaves the outputs filled. */
export function cornerSizes(
  model: Model,
  known: SizeAssignment,
  prefer: Preference,
  links: readonly SizeCondition[],
): SizeAssignment[] {
  const [problem, branches] = [problemOf(model, known, prefer), branchesOf(model)];
  const [needs, wishes] = [[...links, ...conditionsOf([model], 0)], wishesOf(branches)];
  const filled = model.outputs
    .flatMap(({ outlet }) => model.fact(outlet).shape ?? [])
    .map((right): SizeCondition => ({ relation: "atMost", left: 1, right }));
  const found = [chooseSizes(model, known, prefer, links)];
  for (const { graph, path } of branches) {
    if (found.length > MAX_CORNERS || found.some((sizes) => path.every((step) => holds(step, sizes)))) continue;
    const sizes = solve(problem, [...needs, ...path, ...conditionsOf([graph], 0)], wishes);
    if (sizes) found.push(sizes);
  }
  for (const axis of freeAxes(model, known).slice(0, MAX_CORNERS)) {
    const empty: SizeCondition = { relation: "equal", left: axis, right: 0 };
    const sizes = solve(problem, [empty, ...needs, ...filled], wishes);
    if (sizes) found.push(sizes);
  }
  return found.slice(1);
}
