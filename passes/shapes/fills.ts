/** Tensors that repeat one value, in a shape that is computed. */

import * as D from "../../src/dims/index.ts";
import { present } from "../../src/errors.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, opName } from "../../src/graph/op.ts";
import { definitionOf, operatorsWhere } from "../../src/ops/registry.ts";
import { fillValueOf } from "../../src/ops/source/constants.ts";
import { broadcastsAllInputs, movesFirstInputOnly } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import type { DType } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { dimsTensor } from "./emit.ts";

/** Those for which every runtime has ConstantOfShape. */
const FILL_TYPES: readonly DType[] = ["float32", "float64", "float16", "int32", "int64", "bool"];

const MAX_CHAIN = 8;
const MAX_SCANNED = 1 << 14;

/** The scalar that every element of a tensor is. */
function repeatedValue(outlet: OutletId, patch: Rewriter): Tensor | undefined {
  let source = outlet;
  for (let step = 0; step < MAX_CHAIN; step++) {
    const weight = patch.constantAt(source);
    if (weight) {
      if (weight.size === 0 || weight.size > MAX_SCANNED || weight.dtype === "string") return undefined;
      const [first, ...rest] = weight.tensor().data;
      return rest.every((value) => Object.is(value, first)) ? Tensor.scalar(first, weight.dtype) : undefined;
    }
    const node = present(patch.maker(source));
    if (isOp(node.op, "ConstantOfShape")) return fillValueOf(patch.read(node));
    if (node.unsupported !== undefined || !movesFirstInputOnly(node.op)) return undefined;
    source = node.input();
  }
  return undefined;
}

function fill(patch: Rewriter, shape: OutletId, value: Tensor): OutletId | undefined {
  if (!FILL_TYPES.includes(value.dtype)) return undefined;
  return patch.op("ConstantOfShape", [shape], { value: value.reshape([1]) });
}

export const reshapeFill = rule({
  name: "reshape-fill",
  equation: "layout(fill(s, c)) = fill(s′, c)",
  exact: true,
  on: operatorsWhere((op) => movesFirstInputOnly(op) && opName(op) !== "Identity"),
  rewrite(node, patch) {
    const inner = patch.producer(node, 0, "ConstantOfShape");
    if (!inner || node.outputs.length > 1 || !patch.isReadOnce(inner.output()) || patch.fact(node.output()).values)
      return;
    const near = [inner.input()];
    const budget = patch.isReadOnce(inner.input()) && !patch.constantAt(inner.input()) ? 1 : 0;
    const shape = dimsTensor(patch, patch.shape(node.output()), undefined, { near, budget });
    const result = shape && fill(patch, shape, fillValueOf(patch.read(inner)));
    return result && patch.replace(node, result);
  },
});

/** An elementwise op on one fill and single values gives a fill. */
function filledResult(node: Node, scalars: readonly (OutletId | undefined)[], patch: Rewriter): OutletId | undefined {
  const shape = patch.shape(node.output());
  const model = node.sources().find((source) => D.sameDims(patch.shape(source), shape));
  const maker = patch.maker(model, "ConstantOfShape");
  const value = maker && patch.constantAt(patch.add(node.op, scalars)[0]);
  return maker && value?.size === 1 ? fill(patch, maker.input(), value.tensor()) : undefined;
}

/** Weights stay, dequantised ones too. A fill may be known like them, and yet too large to be folded. */
const isWeight = (patch: Rewriter, outlet: OutletId) =>
  patch.constantAt(outlet) && !patch.maker(outlet, "ConstantOfShape", "Expand");

export const narrowFill = rule({
  name: "narrow-fill",
  equation: "f(x, fill(s, c)) = f(x, c), where x has the shape of the result; f(fill(s, c)) = fill(s, f(c))",
  exact: true,
  on: "any",
  rewrite(node, patch) {
    if (node.unsupported !== undefined || !definitionOf(node.op)?.formula || !node.op.deterministic) return;
    const values = node.inputs.map((input) =>
      input && !isWeight(patch, input) ? repeatedValue(input, patch) : undefined,
    );
    if (!values.some(Boolean) || opName(node.op) === "CastLike") return;
    const scalars = node.inputs.map((input, slot) => (values[slot] ? patch.constant(values[slot]) : input));
    if (scalars.every((input) => !input || patch.constantAt(input))) {
      const result = filledResult(node, scalars, patch);
      if (result) return patch.replace(node, result);
    }
    if (values[0] && !broadcastsAllInputs(node.op)) return;
    const [result] = patch.copy(node, scalars);
    return D.sameDims(patch.shape(result), patch.shape(node.output())) ? patch.replace(node, result) : undefined;
  },
});

const INITIAL_STATES = [5, 6];

export const omitZeroState = rule({
  name: "omit-zero-state",
  equation: "lstm(x, …, zeros) = lstm(x, …), and so for GRU and RNN",
  exact: true,
  on: ["LSTM", "GRU", "RNN"],
  rewrite(node, patch) {
    const isZero = (input: OutletId | undefined, slot: number) =>
      input && INITIAL_STATES.includes(slot) && Object.is(repeatedValue(input, patch)?.get(), 0);
    if (!node.inputs.some(isZero)) return;
    const inputs = node.inputs.map((input, slot) => (isZero(input, slot) ? undefined : input));
    return patch.replaceAll(node, patch.copy(node, inputs.slice(0, inputs.findLastIndex(Boolean) + 1)));
  },
});
