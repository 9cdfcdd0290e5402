/** Finds the values of a tensor beyond which nothing changes, such as those under -3 before a HardSwish. */
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import { Interpreter } from "../../interpreter/interpreter.ts";
import { broadcastsAllInputs } from "../../ops/traits.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type Bounds, type Statistics, UNBOUNDED } from "./statistics.ts";

/** An activation function is spelled in no more nodes than this. */
const MAX_NODES = 16;
const PROBES = 1024;
/** A result counts as unchanged within this share of its whole variation, which is a small part of one step of a byte. */
const TOLERANCE = 2 ** -12;

/** What the rest of the graph sees of `x`: the results of the elementwise nodes that read nothing else but scalars. */
function responses(graph: Model, x: OutletId, probes: Tensor): Tensor[] {
  const values = new Map([[x, probes]]);
  const evaluated = new Set<Node>();
  const valueAt = (source: OutletId) => {
    const { constant } = graph.fact(source);
    return constant?.size === 1 ? constant.tensor().reshape([]) : values.get(source);
  };
  const isFunction = (node: Node) =>
    (broadcastsAllInputs(node.op) || isOp(node.op, "Clip")) &&
    graph.fact(node.output()).dtype === "float32" &&
    node.sources().every(valueAt);
  const readersOf = (outlet: OutletId) => graph.outlet(outlet).successors.map(({ node }) => graph.node(node));
  for (const outlet of values.keys()) {
    for (const node of readersOf(outlet)) {
      if (evaluated.size >= MAX_NODES || evaluated.has(node) || !isFunction(node)) continue;
      const inputs = node.inputs.map((source) => source && valueAt(source));
      const [result] = new Interpreter().runNode(graph, node, inputs);
      if (!(result instanceof Tensor)) continue;
      evaluated.add(node);
      values.set(node.output(), result);
    }
  }
  const isSeen = (outlet: OutletId) => graph.isOutput(outlet) || readersOf(outlet).some((node) => !evaluated.has(node));
  return [...values].filter(([outlet]) => isSeen(outlet)).map(([, value]) => value);
}

/** It tries the readers on evenly spaced values, over twice the range that the samples had. */
export function saturationOf(graph: Model, x: OutletId, { low, high, isFinite: isMeasured }: Statistics): Bounds {
  if (!isMeasured) return UNBOUNDED;
  const probes = range(PROBES).map((i) => 2 * (low + ((high - low) * i) / (PROBES - 1)));
  let first = PROBES - 1;
  let last = 0;
  for (const response of responses(graph, x, Tensor.from(probes))) {
    const results = Array.from(response.numbers());
    if (!results.every(Number.isFinite)) return UNBOUNDED;
    const sampled = results.filter((_, i) => probes[i] >= low && probes[i] <= high);
    const tolerance = TOLERANCE * (Math.max(...sampled) - Math.min(...sampled));
    const differsFrom = (end: number) => (result: number) => Math.abs(result - end) > tolerance;
    first = Math.min(first, results.findIndex(differsFrom(results[0])) - 1);
    last = Math.max(last, results.findLastIndex(differsFrom(results[PROBES - 1])) + 1);
  }
  if (first < 0) return UNBOUNDED;
  // A function is known to be flat only where that has been seen over a good stretch.
  return {
    low: [probes[first] > 1.5 * low ? Math.min(probes[first], 0) : -Infinity],
    high: [probes[last] < 1.5 * high ? Math.max(probes[last], 0) : Infinity],
  };
}
