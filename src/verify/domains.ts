/** What the readers of an input say about the values that suit it. */
import * as D from "../dims/index.ts";
import type { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model, Port } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, captureSlot, isOp, opName } from "../graph/op.ts";
import { definitionOf } from "../ops/registry.ts";
import { isFloat } from "../tensor/dtype.ts";

export interface Domain {
  /** As an index, each value has to be below all of these. */
  readonly limits: D.Dim[];
  /** The constants that it is compared with. */
  readonly landmarks: Set<number>;
  /**
   * A mask holds 0 and 1. One for `lengths` is summed to give the length of each sequence, as GroupQueryAttention takes
   * it, so it has no gaps. A count says how large something is, or how often it is done.
   */
  role?: "mask" | "lengths" | "count";
}

const COUNT_SLOTS = new Map<string, readonly number[]>([
  ["ConstantOfShape", [0]],
  ["Loop", [0]],
  ["Range", [1, 2]],
  ...["Expand", "Pad", "Reshape", "Split", "Tile", "TopK"].map((type): [string, number[]] => [type, [1]]),
  ...["GRU", "LSTM", "RNN"].map((type): [string, number[]] => [type, [4]]),
]);

/** Whether an op hands on the elements of this input as they are. */
export function handsOn({ op }: Node, slot: number): boolean {
  const { moves, reshape, view } = definitionOf(op) ?? {};
  return moves === "all" || (moves ?? (reshape || view || isOp(op, "Identity") ? [0] : [])).includes(slot);
}

function scalarAt(graph: Model, outlet: OutletId | undefined): number | undefined {
  const constant = outlet && graph.fact(outlet).constant;
  return constant?.size === 1 && constant.dtype !== "string" ? Number(constant.tensor().get()) : undefined;
}

/** The sizes of the axes that input 1 of a node indexes. */
function indexedSizes(graph: Model, node: Node): readonly D.Dim[] {
  const int = (name: string) => Number(node.op.attributes.get(name)?.value ?? 0);
  const [data = [], indices = []] = [0, 1].map((slot) => graph.fact(node.input(slot)).shape);
  if (isOp(node.op, "Gather", "GatherElements", "Scatter", "ScatterElements"))
    return data.slice(int("axis")).slice(0, 1);
  const depth = indices.at(-1);
  const isNd = isOp(node.op, "GatherND", "ScatterND") && typeof depth === "number";
  return isNd ? data.slice(int("batch_dims")).slice(0, depth) : [];
}

/** The input of an op that takes the length of each sequence. */
const LENGTH_SLOTS = new Map([["com.microsoft.GroupQueryAttention", 5]]);

/** Whether a sum reaches such an input, through a few nodes that reshape it, cast it or add a constant. */
function givesLengths(graph: Model, sum: Node): boolean {
  const trail = new Set([sum]);
  for (const { outputs } of trail) {
    for (const { node: id, slot } of outputs[0].successors) {
      const reader = graph.node(id);
      if (LENGTH_SLOTS.get(opName(reader.op)) === slot) return true;
      if (slot === 0 && (handsOn(reader, 0) || isOp(reader.op, "Add", "Sub", "Cast"))) trail.add(reader);
    }
  }
  return false;
}

/** Follows an input of an analysed model through the ops that keep its values or add a constant, into bodies too. */
export function domainOf(model: Model, input: Port): Domain {
  const domain: Domain = { limits: [], landmarks: new Set(), role: /mask/i.test(input.name) ? "mask" : undefined };
  const trail = [{ graph: model, outlet: input.outlet, offset: 0 }];
  const seen = new Set<Node>();
  for (const { graph, outlet, offset } of trail) {
    for (const { node: id, slot, captured } of graph.outlet(outlet).successors) {
      const node = graph.node(id);
      const follow = (shift = 0) => {
        if (!seen.has(node))
          for (const { id } of node.outputs) trail.push({ graph, outlet: id, offset: offset + shift });
        seen.add(node);
      };
      if (captured) {
        for (const body of bodiesOf(node.op)) {
          const inner = body.nodes.find(({ op }) => captureSlot(op) === slot);
          if (inner) trail.push({ graph: body, outlet: inner.output(), offset });
        }
        continue;
      }
      const other = scalarAt(graph, node.inputs[1 - slot]);
      if (slot === 1) domain.limits.push(...indexedSizes(graph, node).map((size) => D.sub(size, Math.ceil(offset))));
      if (node.op.domain === "" && COUNT_SLOTS.get(node.op.type)?.includes(slot)) domain.role ??= "count";
      if (isOp(node.op, "ReduceSum") && slot === 0 && givesLengths(graph, node)) domain.role = "lengths";
      if (isOp(node.op, "Cast", "CastLike") && slot === 0) {
        if (graph.fact(node.output()).dtype === "bool") domain.role ??= "mask";
        follow();
      } else if (isOp(node.op, "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")) {
        if (other !== undefined && Number.isFinite(other)) domain.landmarks.add(other - offset);
      } else if (isOp(node.op, "Add") || (isOp(node.op, "Sub") && slot === 0)) {
        if (other !== undefined && Math.abs(other) < 2 ** 16) follow(node.op.type === "Add" ? other : -other);
      } else if (handsOn(node, slot) || (isOp(node.op, "Where") && slot > 0)) {
        follow();
      }
    }
  }
  return domain;
}

/** For a lone number or flag that may choose a branch: values on each side of every comparison. */
export function switchValues(fact: Fact, { landmarks }: Domain): number[] {
  const { dtype, shape } = fact;
  if (!dtype || dtype === "string" || !shape?.every((dim) => dim === 1)) return [];
  if (dtype === "bool") return [1, 0];
  const step = isFloat(dtype) ? 0.25 : 1;
  return [...new Set([0, -step, step].flatMap((shift) => [...landmarks].map((landmark) => landmark + shift)))];
}
