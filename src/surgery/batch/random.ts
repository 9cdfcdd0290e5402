/** Gives each row random numbers of its own. */
import { calledFunction } from "../../analysis/functions.ts";
import * as D from "../../dims/index.ts";
import type { LocalFunction } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { bodiesOf, isOp } from "../../graph/op.ts";
import { known } from "../../ops/context.ts";
import type { Parameter } from "../../ops/definition.ts";
import { isRandom } from "../../ops/traits.ts";
import { DTYPES } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { refuse } from "./batching.ts";
import type { BatchedGraph } from "./graph.ts";
import { place } from "./place.ts";
import { type Placement, withRows } from "./placement.ts";

/** Whether a random op stands, at any depth, in the bodies of a node or in the function that it calls. */
export function drawsInside(functions: readonly LocalFunction[], node: Node): boolean {
  const graphsIn = ({ op }: Node) => {
    const callee = calledFunction(functions, op);
    return callee ? [callee.body, ...bodiesOf(op)] : bodiesOf(op);
  };
  const graphs = new Set(graphsIn(node));
  for (const { nodes } of graphs) {
    if (nodes.some(({ op }) => isRandom(op))) return true;
    for (const inner of nodes.flatMap(graphsIn)) graphs.add(inner);
  }
  return false;
}

/** Where the batch is in numbers that are drawn whatever the inputs are. Undefined if all rows drew the same before. */
function placementOfNoise({ batching: { baked } }: BatchedGraph, shape: D.Dims): Placement | undefined {
  const inner = D.exactDiv(shape[0] ?? 1, baked);
  return baked === 1 || inner === 1 ? { axis: 0, outer: 1, inner: known(inner) } : undefined;
}

export function drawForEachRow(graph: BatchedGraph, node: Node): void {
  const [like, ...others] = node.inputs;
  const shape = graph.shape(node.output());
  const placement = (like && graph.placements.get(like)) ?? placementOfNoise(graph, shape);
  if (others.some((other) => other && graph.placements.has(other))) refuse("its settings differ from row to row");
  if (!placement) return;
  if (isOp(node.op, "Multinomial") && placement.axis !== 0) refuse("it draws from all the rows of the batch at once");
  if (like) {
    graph.setInput(node, 0, place(graph, like, placement));
    for (const { id } of node.outputs) graph.placements.set(id, placement);
    return;
  }
  // The shape is an attribute, so only the op that takes it from a tensor can follow the batch.
  const dtype = known(graph.fact(node.output()).dtype);
  const sizes = withRows(shape, placement, graph.batching.rows);
  const ones = sizes.map(() => 1);
  const zeros = graph.repeat(graph.constant(Tensor.zeros(ones, "float32")), ones, sizes);
  const settings = [...node.op.attributes].flatMap(([name, { value }]) =>
    name === "shape" ? [] : [[name, value as Parameter]],
  );
  const numbers = graph.op(`${node.op.type}Like`, [zeros], {
    ...Object.fromEntries(settings),
    dtype: DTYPES[dtype].code,
  });
  graph.replace(node, 0, graph.settle(numbers, shape, placement));
}
