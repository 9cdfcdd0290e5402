/** How scales and zero points are shared among the elements of a tensor. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { type AxisMap, type AxisParameter, axisByAxis, EACH, labelled, WHOLE } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { withTrailingAxes } from "../elementwise/operands.ts";

export type Granularity =
  | { readonly per: "tensor" }
  | { readonly per: "axis"; readonly axis: number }
  | { readonly per: "block"; readonly axis: number; readonly size: number };

/** Of QuantizeLinear or DequantizeLinear. A vector of one scale serves the whole tensor, whatever `axis` says. */
export function granularityOf(op: OpContext): Granularity {
  const [scale, size, axis] = [op.shape(1), op.int("block_size", 0), op.int("axis", 1)];
  if (size < 0) op.fail(`block_size is ${size}, but must not be negative`);
  if (scale.length <= 1 && D.product(scale) === 1) return { per: "tensor" };
  const rank = op.rank(0);
  if (size > 0) return { per: "block", axis: op.axis(axis, rank), size };
  if (scale.length > 1) op.fail(`a scale of ${scale.length} axes needs a block_size`);
  if (D.knownDifferent(scale[0], 1) || (axis >= -rank && axis < rank))
    return { per: "axis", axis: op.axis(axis, rank) };
  op.equal(scale[0], 1, (count) => `axis ${axis} is out of range, so there must be one scale, not ${count}`);
  return { per: "tensor" };
}

export function quantiserAxes(op: OpContext): AxisMap {
  const [granularity, axes] = [granularityOf(op), range(op.rank(0))];
  if (granularity.per === "tensor") return axisByAxis(op);
  const { per, axis } = granularity;
  const scales = per === "axis" ? [axis] : axes;
  const passage = (label: string | number) => (per === "block" && label === axis ? WHOLE : EACH);
  return labelled([axes, scales, scales], [axes], { passage });
}

export function quantiserParameters(op: OpContext): AxisParameter[] | undefined {
  const granularity = granularityOf(op);
  if (granularity.per === "block") return undefined;
  return granularity.per === "axis" ? [{ kind: "axis", name: "axis", axis: granularity.axis }] : [];
}

/** Checks the scale and the zero point against the input. */
export function checkGranularity(op: OpContext): void {
  const [granularity, scale] = [granularityOf(op), op.shape(1)];
  if (granularity.per === "axis") {
    const size = op.shape(0)[granularity.axis];
    const complaint = () => `axis ${granularity.axis} has ${D.format(size)} entries, but ${D.format(scale[0])} scales`;
    if (D.knownDifferent(scale[0], 1)) op.equal(scale[0], size, complaint);
    else op.broadcastTo(scale, [size]);
  }
  if (granularity.per === "block") {
    const { axis, size } = granularity;
    const blocks = op.shape(0).with(axis, D.ceilDiv(op.shape(0)[axis], size));
    const complaint = () =>
      `blocks of ${size} need a scale of shape ${D.formatShape(blocks)}, not ${D.formatShape(scale)}`;
    for (const [index, dim] of op.shape(1, blocks.length).entries()) op.equal(dim, blocks[index], complaint);
  }
  if (!op.has(2)) return;
  const zero = op.shape(2);
  const complaint = () => `the scale has shape ${D.formatShape(scale)}, but the zero point ${D.formatShape(zero)}`;
  if (scale.length <= 1 && zero.length <= 1) op.equal(D.product(zero), D.product(scale), complaint);
  else for (const [axis, dim] of op.shape(2, scale.length).entries()) op.equal(dim, scale[axis], complaint);
}

/** A scale or a zero point, in a shape that broadcasts to the input's. */
export function spread(op: OpContext, graph: Composer, parameter: OutletId): OutletId {
  const granularity = granularityOf(op);
  if (graph.fact(parameter).shape?.length === 0) return parameter;
  if (granularity.per === "tensor") return graph.op("Squeeze", [parameter, [0]]);
  const { axis } = granularity;
  if (granularity.per === "axis") return withTrailingAxes(graph, parameter, 1, op.rank(0) - 1 - axis);
  const [length] = concrete([op.shape(0)[axis]]);
  return graph.op("Gather", [parameter, range(length).map((i) => Math.floor(i / granularity.size))], { axis });
}
