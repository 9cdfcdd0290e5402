/**
 * Operators that onnxruntime runs in the standard domain, although ONNX does not have them. Most were experimental
 * operators of ONNX until it withdrew them, and old models of the zoo still use them.
 */
import type { OutletId } from "../graph/ids.ts";
import { DTYPES } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { OpContext } from "./context.ts";
import type { Composer, Definition } from "./definition.ts";
import type { SignatureRow } from "./signature.ts";

const FLOATS = "float16 float32 float64";
const TENSORS = Object.keys(DTYPES).join(" ");
const WITHDRAWAL = { opset: 10 };

type ComposeExperimental = (op: OpContext, graph: Composer, x: OutletId) => OutletId;

/** A withdrawn operator from one tensor of floats to another. */
const onFloats = (type: string, attributes: SignatureRow[3], steps: ComposeExperimental): Definition => ({
  type,
  withdrawn: WITHDRAWAL,
  signatures: [[1, "X:T", "Y:T", attributes, { T: FLOATS }]],
  compose: (op, graph, x) => [steps(op, graph, x)],
});

const affine: ComposeExperimental = (op, graph, x) =>
  graph.op("Add", [graph.op("Mul", [x, op.float("alpha")]), op.float("beta")]);

/** alpha · activation(beta · x) */
const scaledActivation = (type: string, activation: string) =>
  onFloats(type, { alpha: "float!", beta: "float!" }, (op, graph, x) =>
    graph.op("Mul", [graph.op(activation, [graph.op("Mul", [x, op.float("beta")])]), op.float("alpha")]),
  );

/** scale · x + bias, with a bias for each channel. */
const scaleImage: ComposeExperimental = (op, graph, x) => {
  const [, channels] = op.shape(0, 4);
  const scaled = graph.op("Mul", [x, op.float("scale")]);
  const bias = op.floats("bias", []);
  if (bias.length === 0) return scaled;
  op.equal(bias.length, channels, (has, needs) => `bias has ${has} values, but the input has ${needs} channels`);
  return graph.op("Add", [scaled, Tensor.from(bias, [bias.length, 1, 1], op.dtype(0))]);
};

/** Cuts a border off an image. `scale`, where given, is the height and width to keep from the top left corner on. */
const crop: ComposeExperimental = (op, graph, x) => {
  const sizes = op.shape(0, 4).slice(2);
  const border = op.ints("border");
  const kept = op.ints("scale", []);
  if (border.length !== 4) op.fail(`border must be [left, top, right, bottom], but has ${border.length} entries`);
  if (kept.length !== 0 && kept.length !== 2) op.fail(`scale must be [height, width], but has ${kept.length} entries`);
  if ([...border, ...kept].some((entry) => entry < 0)) op.fail("border and scale must not be negative");
  const [left, top, right, bottom] = border;
  const starts = [top, left];
  const margins = [bottom, right];
  const ends = starts.map((start, axis) => {
    const needed = start + Math.max(margins[axis], kept[axis] ?? 0);
    op.atMost(needed, sizes[axis], (_, has) => `it needs ${needed} entries on axis ${axis + 2}, which has ${has}`);
    if (kept.length > 0) return start + kept[axis];
    return margins[axis] > 0 ? -margins[axis] : Number.MAX_SAFE_INTEGER;
  });
  return graph.op("Slice", [x, starts, ends, [2, 3]]);
};

/** onnxruntime puts these between devices, and leaves them in the optimised models that it saves. */
const deviceCopy = (type: string): Definition => ({
  type,
  signatures: [[1, "X:T", "Y:T", {}, { T: `${TENSORS} ${TENSORS.replace(/\S+/g, "seq($&)")}` }]],
  compose: (_, graph, x) => [graph.op("Identity", [x])],
});

export const experimentalOps: Definition[] = [
  onFloats("Affine", { alpha: ["float", 1], beta: ["float", 0] }, affine),
  onFloats("Scale", { scale: ["float", 1] }, (op, graph, x) => graph.op("Mul", [x, op.float("scale")])),
  onFloats("ImageScaler", { scale: ["float", 1], bias: "floats" }, scaleImage),
  onFloats("Crop", { border: "ints!", scale: "ints" }, crop),
  scaledActivation("ScaledTanh", "Tanh"),
  scaledActivation("ParametricSoftplus", "Softplus"),
  {
    type: "DynamicSlice",
    withdrawn: WITHDRAWAL,
    signatures: [[1, "data:T starts:I ends:I axes:I?", "output:T", {}, { T: TENSORS, I: "int32 int64" }]],
    compose: (_, graph, ...inputs) => [graph.op("Slice", inputs)],
  },
  deviceCopy("MemcpyFromHost"),
  deviceCopy("MemcpyToHost"),
];
