/** Nodes that analysis accepts, but that onnxruntime refuses, or that cannot give what their author meant. */
import { applicationOf } from "../../analysis/analysis.ts";
import { TgcError } from "../../errors.ts";
import { isOp } from "../../graph/op.ts";
import { checkSignature } from "../../ops/check.ts";
import { ifDetermined, type Key, OpContext } from "../../ops/context.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { atNode, type Breach } from "../breach.ts";
import type { LintRule } from "../rule.ts";
import type { Subject } from "../subject.ts";

/** The op types, and what is wrong with such a node, if anything. */
type NodeCheck = readonly [types: string, complaint: (op: OpContext) => string | false];

function* breaches({ graphs, faults }: Subject, checks: readonly NodeCheck[]): Iterable<Breach> {
  const atFault = new Set(faults.map(({ node }) => node));
  const byType = new Map<string, NodeCheck[1][]>();
  for (const [types, check] of checks) {
    for (const type of types.split(" ")) byType.set(type, [...(byType.get(type) ?? []), check]);
  }
  for (const graph of graphs.filter(({ contradiction }) => contradiction === undefined)) {
    for (const node of graph.nodes) {
      const own = isOp(node.op, node.op.type) && byType.get(node.op.type);
      const applied = own && !atFault.has(node.label) && applicationOf(node, (outlet) => graph.fact(outlet));
      if (!applied) continue;
      try {
        checkSignature(applied);
        const complaint = own.map((check) => ifDetermined(() => check(new OpContext(applied)))).find(Boolean);
        if (complaint) yield atNode(node, complaint, complaint);
      } catch (error) {
        // A function's node may make sense only with the attributes of a call.
        if (!(error instanceof TgcError)) throw error;
      }
    }
  }
}

const isWritten = (op: OpContext, name: string) => op.applied.op.attributes.has(name);

const vectors =
  (...names: string[]): NodeCheck[1] =>
  (op) => {
    const name = names.find((name) => !isWritten(op, name) && op.has(name) && op.rank(name) !== 1);
    return name !== undefined && `input ${name} must have 1 axis, not ${op.rank(name)}`;
  };

/** Larger constants are not read whole. */
const MAX_ELEMENTS = 1 << 20;

function holds(op: OpContext, key: Key, isBad: (value: number) => boolean): boolean {
  const { constant } = op.fact(key);
  const values = constant && constant.size <= MAX_ELEMENTS ? constant.tensor().numbers() : [];
  return range(values.length).some((index) => isBad(values[index]));
}

const isZero = (value: number) => value === 0;

function padsBeyondKernel(op: OpContext): string | false {
  const kernel = op.ints("kernel_shape");
  const pad = op.ints("pads", []).find((pad, index) => pad >= kernel[index % kernel.length]);
  return pad !== undefined && `a pad of ${pad} is not smaller than the kernel`;
}

function reflectsBeyondAxis(op: OpContext): string | false {
  if (op.string("mode") !== "reflect") return false;
  const shape = op.shape(0);
  const axes = op.axes(op.ints("axes", range(shape.length)), shape.length);
  for (const [index, pad] of op.ints("pads").entries()) {
    const size = shape[axes[index % axes.length]];
    if (typeof size === "number" && pad > 0 && pad >= size) return `an axis of ${size} cannot reflect ${pad} values`;
  }
  return false;
}

const REFUSALS: readonly NodeCheck[] = [
  ["Reshape", vectors("shape")],
  ["Slice", vectors("starts", "ends", "axes", "steps")],
  ["Tile", vectors("repeats")],
  ["TopK", vectors("k")],
  ["Split", vectors("split")],
  [
    "Squeeze ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
    vectors("axes"),
  ],
  [
    "Conv ConvTranspose",
    (op) => isWritten(op, "pads") && /^(SAME|VALID)/.test(op.string("auto_pad")) && "it has both pads and auto_pad",
  ],
  ["MaxPool AveragePool LpPool", padsBeyondKernel],
  ["Pad", reflectsBeyondAxis],
  ["Resize", (op) => op.string("mode") === "bilinear" && 'mode is "bilinear", which ONNX calls "linear"'],
  ["LRN", (op) => op.int("size") % 2 === 0 && `size is ${op.int("size")}, but must be odd`],
  ["LSTM GRU RNN", (op) => !op.has("hidden_size") && "it has no hidden_size"],
  ["Mod", (op) => isFloat(op.dtype(0)) && !op.flag("fmod") && "its inputs are floats, so fmod must be 1"],
  ["Div Mod", (op) => !isFloat(op.dtype(1)) && holds(op, 1, isZero) && "it divides integers by a constant 0"],
  [
    "Dropout",
    (op) =>
      op.inputCount > 1 && op.has(1) && holds(op, 1, (ratio) => ratio < 0 || ratio >= 1) && "ratio is not in [0, 1)",
  ],
];

const refusedNode: LintRule = {
  id: "refused-node",
  severity: "error",
  description: "A node fits its operator's signature, but onnxruntime refuses its attributes or inputs.",
  fix: "Change what the finding names. A runtime that takes the node as it is may read it differently.",
  check: (subject) => breaches(subject, REFUSALS),
};

const SLIPS: readonly NodeCheck[] = [
  ["Div Mod", (op) => isFloat(op.dtype(1)) && !op.fact(0).constant && holds(op, 1, isZero) && "its divisor holds 0"],
  ["QuantizeLinear", (op) => holds(op, 1, isZero) && "its scale holds 0"],
  [
    "BatchNormalization",
    (op) => {
      const epsilon = op.float("epsilon");
      return !op.flag("training_mode") && holds(op, 4, (value) => value + epsilon <= 0) && "a variance is not above 0";
    },
  ],
  [
    "Clip",
    (op) =>
      op.has("min") &&
      op.has("max") &&
      op.float("min") > op.float("max") &&
      `min is ${op.float("min")} and max is ${op.float("max")}, so every result is max`,
  ],
];

const degenerateNode: LintRule = {
  id: "degenerate-node",
  severity: "warning",
  description: "A node's constants make its result NaN, infinite or the same for every input.",
  fix: "Correct the constant, or the order of the node's inputs.",
  check: (subject) => breaches(subject, SLIPS),
};

export const NODE_RULES = [refusedNode, degenerateNode];
