/** The QLinear ops: dequantise the operands, apply a standard op, and quantise its result. */
import type { OutletId } from "../../graph/ids.ts";
import { DTYPES } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import type { OpContext } from "../context.ts";
import type { Composer, Definition, Parameters } from "../definition.ts";
import { type Attributes, type Composition, microsoft, onChannelsFirst, signed, written } from "./domain.ts";

/** An operand takes three inputs in a row, and the result takes the last two of them. */
const operand = (name: string) => `${name}:Q ${name}_scale:float32 ${name}_zero_point:Q?`;
const RESULT = "result_scale:float32 result_zero_point:Q?";

/** The scale at `slot` and the zero point behind it, which serve a whole tensor. */
function parametersAt(op: OpContext, inputs: readonly OutletId[], slot: number): OutletId[] {
  for (const size of op.shape(slot)) op.equal(size, 1, (has) => `input ${slot} must be one scale, not ${has}`);
  return inputs.slice(slot, slot + 2);
}

type ComposeInFloat = (op: OpContext, g: Composer, ...operands: OutletId[]) => OutletId;

function requantised(
  op: OpContext,
  g: Composer,
  inputs: OutletId[],
  operands: number[],
  result: number,
  steps: ComposeInFloat,
) {
  const dtype = op.dtype(operands[0]);
  const reals = operands.map((slot) => g.op("DequantizeLinear", [inputs[slot], ...parametersAt(op, inputs, slot + 1)]));
  const parameters = parametersAt(op, inputs, result);
  return [g.op("QuantizeLinear", [steps(op, g, ...reals), ...parameters], { output_dtype: DTYPES[dtype].code })];
}

function qlinear(
  type: string,
  names: readonly string[],
  attributes: Attributes = {},
  steps?: ComposeInFloat,
): Definition {
  const plain: ComposeInFloat = (op, g, ...operands) => g.op(type, operands, written(op, attributes));
  const slots = names.map((_, index) => 3 * index);
  return {
    type: `QLinear${type}`,
    ...signed(`${names.map(operand).join(" ")} ${RESULT}`, "result:Q", attributes),
    compose: (op, g, ...inputs) => requantised(op, g, inputs, slots, 3 * names.length, steps ?? plain),
  };
}

/** Unlike AveragePool, this counts as padding what `ceil_mode` lets a window overhang. */
function overhang(op: OpContext): Parameters {
  if (!op.flag("ceil_mode") || !op.flag("count_include_pad") || op.string("auto_pad") !== "NOTSET") return {};
  const kernel = op.ints("kernel_shape");
  const pads = op.ints("pads", new Array<number>(2 * kernel.length).fill(0));
  const strides = op.ints("strides", []);
  const reach = (pad: number, axis: number) => Math.min(pad + (strides[axis] ?? 1), kernel[axis] ?? 1) - 1;
  return { ceil_mode: 0, pads: pads.map((pad, at) => (at < kernel.length ? pad : reach(pad, at - kernel.length))) };
}

function pool(type: string, attributes: Attributes): Definition {
  return qlinear(type, ["X"], { ...attributes, channels_last: ["int", 0] }, (op, g, x) => {
    const pooled = (image: OutletId) => g.op(type, [image], { ...written(op, attributes), ...overhang(op) });
    return op.flag("channels_last") ? onChannelsFirst(g, x, pooled) : pooled(x);
  });
}

/** Before opset 13, Softmax works on all the axes from `axis` on as one. */
const softmax: ComposeInFloat = (op, g, x) => {
  const axis = op.axis(op.int("axis"), op.rank(0));
  if (op.int("opset") >= 13) return g.op("Softmax", [x], { axis });
  return g.op("Reshape", [g.op("Softmax", [g.op("Flatten", [x], { axis })]), g.op("Shape", [x])], { allowzero: 1 });
};

const concat: Composition = (op, g, ...inputs) => {
  const count = (inputs.length - 2) / 3;
  if (count < 1 || !Number.isInteger(count)) op.fail("each operand must come with a scale and a zero point");
  const slots = range(count).map((index) => 2 + 3 * index);
  return requantised(op, g, inputs, slots, 0, (_, __, ...parts) => g.op("Concat", parts, { axis: op.int("axis") }));
};

const where: Composition = (op, g, ...inputs) =>
  requantised(op, g, inputs, [1, 4], 7, (_, __, x, y) => g.op("Where", [inputs[0], x, y]));

const INTEGERS = "int4 uint4 int8 uint8 int16 uint16";

export const qlinearOps = microsoft([
  {
    type: "QuantizeLinear",
    marksQuantisation: true,
    ...signed("x:T y_scale:T y_zero_point:Q?", "y:Q", { axis: ["int", 1] }, { Q: INTEGERS }),
    compose: (op, g, ...inputs) => [
      g.op("QuantizeLinear", inputs, { axis: op.int("axis"), precision: DTYPES.float32.code }),
    ],
  },
  {
    type: "DequantizeLinear",
    dequantises: true,
    marksQuantisation: true,
    ...signed("x:Q x_scale:T x_zero_point:Q?", "y:T", { axis: ["int", 1] }, { Q: `${INTEGERS} int32` }),
    compose: (op, g, ...inputs) => [g.op("DequantizeLinear", inputs, { axis: op.int("axis") })],
  },
  qlinear("Add", ["A", "B"]),
  qlinear("Mul", ["A", "B"]),
  qlinear("Sigmoid", ["X"]),
  qlinear("LeakyRelu", ["X"], { alpha: ["float", Math.fround(0.01)] }),
  qlinear("ReduceMean", ["data"], { axes: "ints!", keepdims: "int!" }),
  qlinear("Softmax", ["X"], { axis: ["int", -1], opset: "int!" }, softmax),
  pool("GlobalAveragePool", {}),
  pool("AveragePool", {
    auto_pad: ["string", "NOTSET"],
    ceil_mode: ["int", 0],
    count_include_pad: ["int", 0],
    kernel_shape: "ints!",
    pads: "ints",
    strides: "ints",
  }),
  {
    type: "QLinearConcat",
    ...signed("Y_scale:float32 Y_zero_point:Q inputs:V*", "Y:Q", { axis: "int!" }, { V: "int8 uint8 float32" }),
    mixedTypes: true,
    compose: concat,
  },
  {
    type: "QLinearWhere",
    ...signed(`condition:bool ${operand("X")} ${operand("Y")} ${RESULT}`, "Z:Q"),
    compose: where,
  },
]);
