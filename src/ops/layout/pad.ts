/** Ops that add to the edges of a tensor, or crop them. */

import * as D from "../../dims/index.ts";
import { dependsOnData } from "../../graph/fact.ts";
import type { Scalar } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type AxisMap, type AxisParameter, axisByAxis, EACH, wholeAlong } from "../axes.ts";
import { concrete, type EvalContext, ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { take } from "./copy.ts";

const MODES = ["constant", "reflect", "edge", "wrap"] as const;

type PadMode = (typeof MODES)[number];

/** What a Pad adds at both ends of every axis. A negative amount crops, which happens first. */
export interface Pads {
  readonly mode: PadMode;
  readonly before: readonly D.Dim[];
  readonly after: readonly D.Dim[];
}

/** An amount that data decides is a "value" symbol. */
export function padsOf(op: OpContext): Pads {
  const mode = op.choice("mode", MODES);
  if (mode === "wrap" && op.version < 19) op.lapse("mode wrap exists only from opset 19");
  const given = ifDetermined(() => op.dims(op.version < 2 ? "paddings" : "pads"));
  const rank = !op.fact(0).shape && given && !op.has("axes") ? given.length >> 1 : op.rank(0);
  const listed = ifDetermined(() => op.ints("axes", range(rank)));
  const axes = op.axes(listed ?? range(rank), rank);
  const amounts = listed && given ? given : range(2 * axes.length).map(() => D.fresh("value"));
  if (amounts.length !== 2 * axes.length) {
    op.fail(`pads has ${amounts.length} entries, but ${axes.length} axes need ${2 * axes.length}`);
  }
  const side = (first: number) =>
    range(rank).map((axis) => (axes.includes(axis) ? amounts[first + axes.indexOf(axis)] : 0));
  return { mode, before: side(0), after: side(axes.length) };
}

function paddedShape(op: OpContext): D.Dim[] {
  const { mode, before, after } = padsOf(op);
  const fill = op.has("constant_value") ? op.fact("constant_value").shape : undefined;
  if (fill && mode === "constant")
    op.equal(D.product(fill), 1, (count) => `constant_value must be one value, not ${count}`);
  return op.shape(0, before.length).map((size, axis) => {
    const ends = [before[axis], after[axis]];
    if (mode !== "constant" && !ends.some(dependsOnData)) {
      const kept = D.add(size, ...ends.map((amount) => D.min(amount, 0)));
      op.atMost(D.clamp(D.max(...ends), 0, 1), kept, () => `axis ${axis} has no entries to pad with in ${mode} mode`);
    }
    return op.size(D.add(size, ...ends));
  });
}

const cyclic = (index: number, period: number) => ((index % period) + period) % period;

/** Which of `size` entries stands at an index outside them. -1 is the constant. */
const OUTSIDE: Record<PadMode, (index: number, size: number) => number> = {
  constant: () => -1,
  edge: (index, size) => (index < 0 ? 0 : size - 1),
  wrap: cyclic,
  reflect: (index, size) => (size === 1 ? 0 : size - 1 - Math.abs(cyclic(index, 2 * size - 2) - (size - 1))),
};

function fillOf(op: EvalContext): Scalar | undefined {
  if (op.has("constant_value")) return op.tensor("constant_value").get();
  return op.has("value") ? Tensor.scalar(op.float("value"), op.dtype(0)).get() : undefined;
}

function padded(op: EvalContext): Tensor {
  const pads = padsOf(op);
  const [before, after] = [concrete(pads.before), concrete(pads.after)];
  const fill = pads.mode === "constant" ? fillOf(op) : undefined;
  return op.outputShape().reduce((x, size, axis) => {
    if (before[axis] === 0 && after[axis] === 0) return x;
    const first = Math.max(-before[axis], 0);
    const kept = x.shape[axis] - first + Math.min(after[axis], 0);
    const picks = new Int32Array(size).map((_, at) => {
      const index = at - before[axis] - first;
      const source = index >= 0 && index < kept ? index : OUTSIDE[pads.mode](index, kept);
      return source < 0 ? source : first + source;
    });
    return take(x, axis, picks, fill);
  }, op.tensor(0));
}

const centredAxes = (op: OpContext) => op.axes(op.ints("axes", range(op.rank(0))), op.rank(0));

function centredShape(op: OpContext): D.Dim[] {
  const shape = op.shape(0);
  const axes = centredAxes(op);
  const sizes = ifDetermined(() => op.dims("shape")) ?? axes.map(() => D.fresh("value"));
  if (sizes.length !== axes.length) op.fail(`shape has ${sizes.length} entries, for ${axes.length} axes`);
  return shape.map((dim, axis) => (axes.includes(axis) ? op.size(sizes[axes.indexOf(axis)]) : dim));
}

/** An odd entry is cropped from the end, or added there. */
const centred = (op: EvalContext): Tensor =>
  op.outputShape().reduce((x, size, axis) => {
    const [extent, first] = [x.shape[axis], Math.trunc((x.shape[axis] - size) / 2)];
    if (size <= extent) return x.slice(axis, first, size);
    return take(
      x,
      axis,
      range(size).map((at) => (first + at < extent ? first + at : -1)),
    );
  }, op.tensor(0));

function paddedAxes(op: OpContext): AxisMap {
  const { before, after } = padsOf(op);
  return axisByAxis(op, (axis) =>
    before[axis] === 0 && after[axis] === 0 ? EACH : { kind: "shift", start: D.neg(before[axis]), step: 1 },
  );
}

function padParameters(op: OpContext): AxisParameter[] {
  if (op.has("axes")) return [{ kind: "axes", name: "axes", axes: op.axes(op.ints("axes"), op.rank(0)) }];
  const { before, after } = padsOf(op);
  return [
    { kind: "entries", name: op.version < 2 ? "paddings" : "pads", lists: [before, after].map(concrete), neutral: 0 },
  ];
}

export const pads: Definition[] = [
  {
    type: "Pad",
    countInputs: [1],
    shapeInputs: ["pads", "axes"],
    moves: [0, 2],
    axes: paddedAxes,
    axisParameters: padParameters,
    infer: (op) => [paddedShape(op)],
    evaluate: (op) => [padded(op)],
    gradient(op, g, { dy }) {
      const { mode, before, after } = padsOf(op);
      const undone = [...before, ...after].map(D.neg);
      return mode !== "constant" || undone.some(dependsOnData) ? undefined : [() => g.op("Pad", [dy, g.sizes(undone)])];
    },
  },
  {
    type: "CenterCropPad",
    shapeInputs: ["shape"],
    axes: (op) => wholeAlong(op, centredAxes(op)),
    infer: (op) => [centredShape(op)],
    evaluate: (op) => [centred(op)],
  },
];
