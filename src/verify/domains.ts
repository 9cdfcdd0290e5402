/** What the readers of an input say about the values that suit it. */

import { contextOf } from "../analysis/node-context.ts";
import * as D from "../dims/index.ts";
import type { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model, Port } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { capturedIn, isOp } from "../graph/op.ts";
import { ifDetermined } from "../ops/context.ts";
import { indexInputsOf, isComparison, isCountInput, isMaskLengthsInput, movesInput } from "../ops/traits.ts";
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

function scalarAt(graph: Model, outlet: OutletId | undefined): number | undefined {
  const constant = outlet && graph.fact(outlet).constant;
  return constant?.size === 1 && constant.dtype !== "string" ? Number(constant.tensor().get()) : undefined;
}

/** The sizes of the axes that this input of a node indexes. */
function indexedSizes(graph: Model, node: Node, slot: number): readonly D.Dim[] {
  const inputs = ifDetermined(() => indexInputsOf(contextOf(graph, node))) ?? [];
  return inputs.find((input) => input.slot === slot)?.sizes ?? [];
}

/** Whether a sum is taken as the lengths of sequences, after a few nodes that reshape it, cast it or add a constant. */
function givesLengths(graph: Model, sum: Node): boolean {
  const trail = new Set([sum]);
  for (const { outputs } of trail) {
    for (const { node: id, slot } of outputs[0].successors) {
      const reader = graph.node(id);
      if (isMaskLengthsInput(reader.op, slot)) return true;
      if (slot === 0 && (movesInput(reader.op, 0) || isOp(reader.op, "Add", "Sub", "Cast"))) trail.add(reader);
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
        for (const inner of capturedIn(node.op, slot)) trail.push({ graph: inner.body, outlet: inner.outlet, offset });
        continue;
      }
      const other = scalarAt(graph, node.inputs[1 - slot]);
      domain.limits.push(...indexedSizes(graph, node, slot).map((size) => D.sub(size, Math.ceil(offset))));
      if (isCountInput(node.op, slot)) domain.role ??= "count";
      if (isOp(node.op, "ReduceSum") && slot === 0 && givesLengths(graph, node)) domain.role = "lengths";
      if (isOp(node.op, "Cast", "CastLike") && slot === 0) {
        if (graph.fact(node.output()).dtype === "bool") domain.role ??= "mask";
        follow();
      } else if (isComparison(node.op)) {
        if (other !== undefined && Number.isFinite(other)) domain.landmarks.add(other - offset);
      } else if (isOp(node.op, "Add") || (isOp(node.op, "Sub") && slot === 0)) {
        if (other !== undefined && Math.abs(other) < 2 ** 16) follow(node.op.type === "Add" ? other : -other);
      } else if (movesInput(node.op, slot) || (isOp(node.op, "Where") && slot > 0)) {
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
