/**
 * ONNX's shape inference misreads some nodes once it knows their operands and sizes, as it often does after folding.
 * onnxruntime then refuses the model. These nodes are written in a way on which inference and the kernels agree.
 */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { concrete, known, type OpContext } from "../../src/ops/context.ts";
import { isOpenEnd } from "../../src/ops/layout/slices.ts";
import { misleadsInference } from "../../src/ops/registry.ts";
import { convTransposeWindowOf } from "../../src/ops/window/conv.ts";
import { poolWindowOf, type Window } from "../../src/ops/window/geometry.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { integerRange } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";

type Respell = (node: Node, op: OpContext, patch: Rewriter) => OutletId[] | undefined;

/** Stages a node's op with these attributes set, or left out where they are undefined. */
function withAttributes(node: Node, patch: Rewriter, changes: Record<string, number | readonly number[] | undefined>) {
  const attributes = new Map(node.op.attributes);
  for (const [name, value] of Object.entries(changes)) {
    if (value === undefined) attributes.delete(name);
    else attributes.set(name, typeof value === "number" ? { kind: "int", value } : { kind: "ints", value });
  }
  return patch.add({ ...node.op, attributes }, node.inputs, node.outputs.length);
}

const backwardsToLeast: Respell = (node, op, patch) => {
  const ends = op.tensor("ends");
  const steps = op.ints("steps");
  const [least] = integerRange(ends.dtype);
  const plain = op.ints("ends").map((end, i) => (steps[i] < 0 && isOpenEnd(end) ? least : BigInt(ends.data[i])));
  return patch.copy(node, node.inputs.with(2, patch.constant(Tensor.from(plain, ends.shape, ends.dtype))));
};

function withoutEmptyList(node: Node, _: OpContext, patch: Rewriter): OutletId[] {
  const attributes = new Map([...node.op.attributes].filter(([name]) => name !== "axes"));
  return patch.add({ ...node.op, attributes }, [node.input()], node.outputs.length);
}

/** For each axis, how far the last of `counts` windows ends from the start of the padding. */
const reachOf = ({ kernel, strides, dilations }: Window, counts: readonly number[]) =>
  counts.map((count, axis) => (count - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1);

const poolWithPads: Respell = (node, op, patch) => {
  const window = poolWindowOf(op);
  const sizes = concrete(op.shape(0).slice(2));
  const before = concrete(window.padsBefore);
  const given = concrete(window.padsAfter);
  const after = reachOf(window, concrete(window.output)).map((end, axis) =>
    Math.max(end - before[axis] - sizes[axis], 0),
  );
  // An average that counts the padding does not count what hangs over it.
  if (op.flag("count_include_pad") && after.some((pad, axis) => pad > given[axis])) return undefined;
  // onnxruntime takes no other pads.
  if (![...before, ...after].every((pad, i) => pad >= 0 && pad < window.kernel[i % sizes.length])) return undefined;
  return withAttributes(node, patch, { pads: [...before, ...after], auto_pad: undefined, ceil_mode: undefined });
};

const transposedWithPads: Respell = (node, op, patch) => {
  const { padsBefore, padsAfter } = convTransposeWindowOf(op);
  const pads = concrete([...padsBefore, ...padsAfter]);
  if (pads.some((pad) => pad < 0)) return undefined;
  return withAttributes(node, patch, { pads, auto_pad: undefined, output_shape: undefined });
};

const RESPELL: Readonly<Record<string, Respell>> = {
  Slice: backwardsToLeast,
  Squeeze: withoutEmptyList,
  Split: withoutEmptyList,
  STFT: (node, op, patch) => withAttributes(node, patch, { onesided: op.int("onesided") }),
  MaxPool: poolWithPads,
  AveragePool: poolWithPads,
  LpPool: poolWithPads,
  ConvTranspose: transposedWithPads,
};

export const spellPlainly = rule({
  name: "spell-plainly",
  equation: "f(x) = f(x), with its defaults, pads and ends written so that ONNX infers the true shape",
  exact: true,
  on: Object.keys(RESPELL),
  rewrite(node, patch) {
    const misleads = (one: Node) => misleadsInference(patch.read(one), one.outputs[0].fact);
    if (!misleads(node)) return;
    const results = known(RESPELL[node.op.type](node, patch.read(node), patch));
    const isSame = D.sameDims(patch.shape(results[0]), patch.shape(node.output()));
    return isSame && !misleads(patch.node(results[0].node)) ? patch.replaceAll(node, results) : undefined;
  },
});
