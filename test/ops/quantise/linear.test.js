import { expect, test } from "vitest";
import { DTYPES } from "../../../src/tensor/dtype.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { withStrides } from "../../support/tensors.js";

const zero = (value, dtype) => Tensor.scalar(value, dtype);
const matrix = (values, dtype) => withStrides(Tensor.from(values, [2, values.length / 2], dtype), [1, 0]);

test.each([
  [10, [2], {}, "uint8", [0, 0, 2, 2, 255]],
  [13, [2, zero(1, "int8")], {}, "int8", [-128, 1, 3, 3, 127]],
  [21, [2], { output_dtype: DTYPES.int16.code }, "int16", [-500, 0, 2, 2, 32767]],
  [21, [2, zero(-1, "int4")], {}, "int4", [-8, -1, 1, 1, 7]],
  [25, [2, zero(0, "uint2")], {}, "uint2", [0, 0, 2, 2, 3]],
  [19, [2, zero(0, "float8_e4m3fn")], {}, "float8_e4m3fn", [-448, 0.5, 1.5, 2.5, 448]],
  [19, [2, zero(0, "float8_e4m3fn")], { saturate: 0 }, "float8_e4m3fn", [NaN, 0.5, 1.5, 2.5, NaN]],
])("quantising rounds ties to even and saturates, case %#", (opset, inputs, attributes, dtype, expected) => {
  const [y] = runOp("QuantizeLinear", [Tensor.from([-1000, 1, 3, 5, Infinity]), ...inputs], attributes, { opset });
  expect([y.dtype, ...y.data]).toEqual([dtype, ...expected]);
});

test("the quotient is rounded to the division's type before it is rounded to an integer", () => {
  // As doubles, 0.35f / 0.1f is just under 3.5. As float32 it is 3.5.
  expect(runOp("QuantizeLinear", [Tensor.from([0.35]), 0.1])[0].get()).toBe(4);
  const inputs = [Tensor.from([2.5001]), 1];
  expect(runOp("QuantizeLinear", inputs, { precision: DTYPES.float16.code }, { opset: 23 })[0].get()).toBe(2);
});

test.each([
  ["one scale in a vector", { axis: 5 }, Tensor.from([2]), zero(1, "uint8"), [0, 2, 4, 6, 8, 10]],
  ["rows", { axis: 0 }, Tensor.from([1, 2]), Tensor.from(Uint8Array.of(0, 4)), [1, 2, 3, 0, 2, 4]],
  ["columns", { axis: -1 }, Tensor.from([1, 2, 4]), undefined, [1, 4, 12, 4, 10, 24]],
  [
    "blocks with a short last one",
    { block_size: 2 },
    matrix([1, 2, 4, 8]),
    matrix([0, 1, 2, 3], "uint8"),
    [1, 2, 4, 8, 12, 24],
  ],
])("%s, both ways", (_, attributes, scale, offset, values) => {
  const [quantised, real] = [matrix([1, 2, 3, 4, 5, 6], "uint8"), matrix(values)];
  assertClose(runOp("DequantizeLinear", [quantised, scale, offset], attributes)[0], real);
  assertClose(runOp("QuantizeLinear", [real, scale, offset], attributes)[0], quantised);
});

test("dequantising gives the scale's type, unless another is asked for", () => {
  const inputs = [Tensor.from(Int32Array.of(2049)), Tensor.scalar(1, "float16")];
  assertClose(runOp("DequantizeLinear", inputs)[0], Tensor.from([2048], [1], "float16"));
  assertClose(runOp("DequantizeLinear", inputs, { output_dtype: 1 }, { opset: 23 })[0], Tensor.from([2049]));
});

test.each([
  [[Tensor.from([1, 2])], {}, "axis 1 has 3 entries, but 2 scales"],
  [[Tensor.from([1, 2]), zero(0, "int8")], { axis: 0 }, "but the zero point []"],
  [[matrix([1, 2])], { block_size: 2 }, "need a scale of shape [2, 2]"],
  [[matrix([1, 2])], {}, "needs a block_size"],
  [[1, zero(0, "int8")], { output_dtype: DTYPES.uint8.code }, "but the zero point is int8"],
])("parameters that do not fit are refused, case %#", (inputs, attributes, message) => {
  expect(() => runOp("QuantizeLinear", [Tensor.zeros([2, 3]), ...inputs], attributes)).toThrow(message);
});

test.each([
  [[-10, 3, 500], [0, 7, 255], 2, 5],
  [[-255, -1], [0, 254], 1, 255],
  [[0, 0], [0, 0], 1, 0],
  [[], [], 1, 0],
])("DynamicQuantizeLinear of %j", (values, expected, scale, offset) => {
  const outputs = runOp("DynamicQuantizeLinear", [Tensor.from(values)], {}, { outputs: 3 });
  expect(outputs.map(({ data }) => [...data])).toEqual([expected, [scale], [offset]]);
});
