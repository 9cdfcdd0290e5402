/** How each op that can work in any layout is restated in another frame. */

import * as D from "../../src/dims/index.ts";
import { present } from "../../src/errors.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, opName } from "../../src/graph/op.ts";
import { concrete, ifDetermined, known, type OpContext } from "../../src/ops/context.ts";
import type { Parameter, Parameters } from "../../src/ops/definition.ts";
import { indexedAxis } from "../../src/ops/index/indices.ts";
import { concatAxis } from "../../src/ops/layout/joins.ts";
import { padsOf } from "../../src/ops/layout/pad.ts";
import { sliceRanges, splitOf } from "../../src/ops/layout/slices.ts";
import { gemmOf } from "../../src/ops/product/matmul.ts";
import { granularityOf } from "../../src/ops/quantise/granularity.ts";
import { reductionOf } from "../../src/ops/reduce/reductions.ts";
import { softmaxAxes } from "../../src/ops/reduce/softmax.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import { resizeOf } from "../../src/ops/resample/resize.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { rearranged } from "./chains.ts";
import type { LayoutFrame } from "./frames.ts";
import { permuted } from "./shuffle.ts";

type NodeInputs = readonly (OutletId | undefined)[];

export interface Restatement {
  /** The inputs that move to the frame: the first, unless this says otherwise. */
  readonly slots?: readonly number[];
  /** What changes among the attributes and the constant inputs. */
  readonly parameters?: Parameters;
  /** The axes of the input that the result lacks. */
  readonly dropped?: readonly number[];
  /** For an op that has to become others. */
  stage?(patch: Rewriter, inputs: NodeInputs): OutletId;
}

/** Where the op depends on what the frame changes, this declines: it returns nothing, or `known` throws. */
type Restate = (op: OpContext, frame: LayoutFrame) => Restatement | undefined;

const moved = (frame: LayoutFrame, axis: number) => known(frame.axis(axis));

/** A list with an entry for each axis. Regrouped axes must have the neutral one. */
function perAxis(frame: LayoutFrame, values: readonly number[], neutral: number): number[] {
  const result = new Array<number>(frame.newRank).fill(neutral);
  for (const [axis, value] of values.entries()) if (value !== neutral) result[moved(frame, axis)] = value;
  return result;
}

/** Whether the axes from `first` on are still the last, in the same order. */
const keepsTail = (frame: LayoutFrame, first: number) =>
  range(frame.rank).every((axis) => axis < first || frame.axis(axis) === axis + frame.newRank - frame.rank);

const broadcasting: Restate = (op) => ({ slots: range(op.inputCount) });

const reduction: Restate = (op, frame) => {
  const { axes, keepDims } = reductionOf(op);
  if (axes.length === 0 || (!keepDims && frame.rank !== frame.newRank)) return undefined;
  const places = axes.map((axis) => moved(frame, axis)).sort((a, b) => a - b);
  return { parameters: op.has("axis") ? { axis: places[0] } : { axes: places }, dropped: keepDims ? [] : axes };
};

const rowwise: Restate = (op, frame) => {
  const [first] = softmaxAxes(op);
  return first !== undefined && (op.version >= 13 || keepsTail(frame, first))
    ? { parameters: { axis: moved(frame, first) } }
    : undefined;
};

const normalisation: Restate = (op, frame) => {
  const first = indexedAxis(op);
  const weights = range(op.inputCount).filter((slot) => slot > 0 && op.has(slot));
  if (!keepsTail(frame, first) || weights.some((slot) => op.rank(slot) > frame.rank - first)) return undefined;
  return { parameters: { axis: first - frame.rank } };
};

const quantisation: Restate = (op, frame) => {
  const granularity = granularityOf(op);
  if (granularity.per === "block") return undefined;
  return granularity.per === "axis" ? { parameters: { axis: moved(frame, granularity.axis) } } : {};
};

const each = (types: readonly string[], restate: Restate) => types.map((type) => [type, restate] as const);

export const REDUCTIONS = [
  ...["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"].map((f) => `Reduce${f}`),
  "ArgMax",
  "ArgMin",
];

const RESTATEMENTS = new Map<string, Restate>([
  ...each(REDUCTIONS, reduction),
  ...each(["Softmax", "LogSoftmax", "Hardmax"], rowwise),
  ...each(["LayerNormalization", "RMSNormalization"], normalisation),
  ...each(["QuantizeLinear", "DequantizeLinear"], quantisation),
  ...each(["Clip", "Cast", "CastLike"], () => ({})),
  ["Concat", (op, frame) => ({ slots: range(op.inputCount), parameters: { axis: moved(frame, concatAxis(op)) } })],
  ["Split", (op, frame) => ({ parameters: { axis: moved(frame, splitOf(op).axis) } })],
  [
    "Slice",
    (op, frame) => {
      const axes = op.ints("axes", range(sliceRanges(op).length));
      const places = op.axes(axes, frame.rank).map((axis) => moved(frame, axis));
      // The axes must have the type of the other bounds.
      return { parameters: { axes: op.version < 10 ? places : Tensor.from(places, undefined, op.dtype("starts")) } };
    },
  ],
  [
    "Gather",
    (op, frame) => {
      const axis = indexedAxis(op);
      const rank = op.rank(1);
      if (rank > 1 || (rank === 0 && frame.rank !== frame.newRank)) return undefined;
      return { parameters: { axis: moved(frame, axis) }, dropped: rank === 0 ? [axis] : [] };
    },
  ],
  ["Tile", (op, frame) => ({ parameters: { repeats: perAxis(frame, op.ints("repeats"), 1) } })],
  [
    "Pad",
    (op, frame) => {
      const { before, after } = padsOf(op);
      const pads = [before, after].flatMap((side) => perAxis(frame, concrete(side), 0));
      return op.has("axes") ? { parameters: { pads, axes: range(frame.newRank) } } : { parameters: { pads } };
    },
  ],
  [
    "Resize",
    (op, frame) => {
      const { scales, region, output } = resizeOf(op);
      if (region || op.has("axes") || frame.rank !== 4 || frame.newRank !== 4) return undefined;
      // Runtimes are sure to resize only the last two of four axes.
      const order = range(4).map((place) => range(4).findIndex((axis) => moved(frame, axis) === place));
      const isKept = (axis: number) => (scales ? scales[axis] === 1 : D.equals(output[axis], op.shape(0)[axis]));
      if (!order.slice(0, 2).every(isKept)) return undefined;
      const name = op.has("sizes") && op.shape("sizes")[0] !== 0 ? "sizes" : "scales";
      const values = op.floats(name);
      return { parameters: { [name]: Tensor.from(permuted(values, order), undefined, op.dtype(name)) } };
    },
  ],
  [
    "MatMul",
    (op, frame) => (op.rank(1) === 2 && frame.newRank > 1 && keepsTail(frame, frame.rank - 1) ? {} : undefined),
  ],
  [
    "Gemm",
    (op, frame) => {
      const { alpha, beta, transA, transB } = gemmOf(op);
      const addsRow = !op.has(2) || (beta === 1 && op.rank(2) < 2);
      if (transA || alpha !== 1 || !addsRow || frame.newRank <= 2 || !keepsTail(frame, 1)) return undefined;
      return {
        stage(patch, [x, w, bias]) {
          const product = patch.op("MatMul", [x, transB ? rearranged(patch, present(w), [{ perm: [1, 0] }]) : w]);
          return bias ? patch.op("Add", [product, bias]) : product;
        },
      };
    },
  ],
]);

/** Before opset 7, an attribute says how operands are broadcast. */
export const isElementwise = ({ op }: Node): boolean =>
  op.domain === "" && op.version >= 7 && definitionOf(op)?.formula !== undefined;

export function restatementOf(patch: Rewriter, node: Node, frame: LayoutFrame): Restatement | undefined {
  const restate = RESTATEMENTS.get(opName(node.op)) ?? (isElementwise(node) ? broadcasting : undefined);
  if (!restate || node.unsupported !== undefined || !node.op.deterministic) return undefined;
  const leading = restate === broadcasting ? node.output() : node.input();
  return patch.fact(leading).shape?.length === frame.rank
    ? ifDetermined(() => restate(patch.read(node), frame))
    : undefined;
}

/** Stages a node's op on other inputs, with some of its parameters changed. */
export function restated(patch: Rewriter, node: Node, inputs: NodeInputs, changes: Parameters = {}): OutletId[] {
  const written = Object.fromEntries([...node.op.attributes].map(([name, { value }]) => [name, value as Parameter]));
  return patch.ops(opName(node.op), inputs, { ...written, ...changes }, node.outputs.length);
}

export const isQuantisation = ({ op }: Node): boolean => isOp(op, "QuantizeLinear", "DequantizeLinear");
