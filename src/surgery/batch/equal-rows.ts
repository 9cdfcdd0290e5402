/** Tells whether a shared tensor was tiled to the baked batch, and so can be tiled to any other. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import { isOp } from "../../graph/op.ts";
import { evaluationOrder } from "../../graph/order.ts";
import { Interpreter } from "../../interpreter/interpreter.ts";
import { concrete } from "../../ops/context.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { BatchedGraph } from "./graph.ts";
import { aroundBatch, type Placement } from "./placement.ts";

/** The value of a tensor that is computed from constants alone. */
export function constantValue(model: Model, x: OutletId): Tensor | undefined {
  const stored = (outlet: OutletId) => model.fact(outlet).constant;
  const makers = new Set(stored(x) ? [] : [model.node(x.node)]);
  for (const node of makers) {
    if (!node.op.deterministic || node.unsupported !== undefined || node.inputs.length === 0) return undefined;
    for (const source of node.sources()) if (!stored(source)) makers.add(model.node(source.node));
  }
  const values = new Map<OutletId, Value | undefined>();
  const read = (outlet: OutletId) => stored(outlet)?.tensor() ?? values.get(outlet);
  const interpreter = new Interpreter();
  for (const node of evaluationOrder(model, [...makers]).filter((maker) => makers.has(maker))) {
    const inputs = node.inputs.map((source) => source && read(source));
    for (const [slot, value] of interpreter.runNode(model, node, inputs).entries())
      values.set(node.output(slot), value);
  }
  const value = read(x);
  return value instanceof Tensor ? value : undefined;
}

/** Whether a tensor of [before, rows, after] elements is the same all along its middle axis. */
function repeats({ data }: Tensor, rows: number, after: number): boolean {
  for (let at = after; at < data.length; at++) {
    if (Math.floor(at / after) % rows > 0 && !Object.is(data[at], data[at - after])) return false;
  }
  return true;
}

/** The axes that must each be uniform for this one to be. Undefined where the node that makes it does not tell. */
function originsOf(graph: BatchedGraph, x: OutletId, axis: number): (readonly [OutletId, number])[] | undefined {
  const { model, batching } = graph;
  const node = model.node(x.node);
  const shape = graph.shape(x);
  if (shape[axis] === 1 || isOp(node.op, "ConstantOfShape")) return [];
  if (graph.sharedStates.has(x) && D.exactDiv(shape[axis], batching.baked) !== undefined) {
    // The body is followed once more with the batch on this state, and then its first value is put to the test.
    graph.sharedStates.set(x, axis);
    return [];
  }
  if (isOp(node.op, "Expand", "Tile")) {
    const own = axis + graph.shape(node.input()).length - shape.length;
    return own < 0 ? [] : [[node.input(), own]];
  }
  const stored = graph.fact(x).constant?.tensor();
  if (stored) return repeats(stored, stored.shape[axis], sizeOf(stored.shape.slice(axis + 1))) ? [] : undefined;
  const path = batching.maps
    .of(model, node)
    .find(({ outputs }) => outputs.some((output) => output.slot === x.slot && output.axis === axis));
  if (!path || !["each", "regroup"].includes(path.passage.kind)) return undefined;
  return path.inputs.map((input) => [node.input(input.slot), input.axis]);
}

/** Whether the way in which a tensor is made shows that it is the same all along an axis. */
function isUniform(graph: BatchedGraph, x: OutletId, axis: number): boolean {
  const keyOf = ([outlet, along]: readonly [OutletId, number]) => `${outlet.node} ${outlet.slot} ${along}`;
  const pending = new Map([[keyOf([x, axis]), [x, axis] as const]]);
  for (const [outlet, along] of pending.values()) {
    const origins = originsOf(graph, outlet, along);
    if (!origins) return false;
    for (const origin of origins) if (!pending.has(keyOf(origin))) pending.set(keyOf(origin), origin);
  }
  return true;
}

/** `shape` is the tensor's own, or that with axes of size 1 in front. */
export function hasEqualRows(graph: BatchedGraph, x: OutletId, shape: D.Dims, placement: Placement): boolean {
  const value = constantValue(graph.model, x);
  if (!value) return isUniform(graph, x, placement.axis + graph.shape(x).length - shape.length);
  return repeats(value, graph.batching.baked, concrete(aroundBatch(shape, placement))[1]);
}
