import { expect, test } from "vitest";
import { optimize } from "../../../passes/optimize.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { buildModel } from "../../support/graphs.js";
import { counting, ints, listOf, tensor } from "../literals.js";
import { OPSETS, run, standard } from "./run.js";

const bytes = (list) => tensor(list, "uint8");
const table = (rows, columns, entry) => range(rows).map((i) => range(columns).map((j) => entry(i, j)));
const pack = (fields, bits) =>
  range(Math.ceil((fields.length * bits) / 8)).map((at) =>
    range(8 / bits).reduce((byte, i) => byte | (fields[(at * 8) / bits + i] << (i * bits)), 0),
  );

/** 5 rows of 3 blocks of 16. */
function blocked(bits) {
  const [levels, zeros] = [48, 3].map((count) => table(5, count, (i, j) => (7 * i + 5 * j + count) % 2 ** bits));
  const scales = table(5, 3, (i, j) => (i + 1) / 2 ** j);
  const packed = (rows) => bytes(rows.map((fields) => pack(fields, bits)));
  return { levels, zeros, scales, data: packed(levels), packedZeros: packed(zeros) };
}

const combinations = [2, 4, 8].flatMap((bits) => ["middle", "packed", "float"].map((zero) => [bits, zero]));

test.each(combinations)("MatMulNBits of %i bits, with %s zero points", (bits, kind) => {
  const { levels, zeros, scales, data, packedZeros } = blocked(bits);
  const [a, bias] = [counting(2, 1, 40), counting(5)];
  for (const groups of [undefined, range(40).map((p) => p % 3)]) {
    const weight = table(40, 5, (p, j) => {
      const b = groups?.[p] ?? p >> 4;
      return (levels[j][p] - (kind === "middle" ? 2 ** (bits - 1) : zeros[j][b])) * scales[j][b];
    });
    const zero = { packed: packedZeros, float: tensor(zeros) }[kind];
    const inputs = [a, data, tensor(scales), zero, groups && tensor(groups, "int32"), bias];
    const [y] = run("MatMulNBits", inputs, { K: 40, N: 5, bits, block_size: 16 });
    assertClose(y, standard("Add", [standard("MatMul", [a, tensor(weight)]), bias]));
  }
});

test("MatMulNBits refuses other widths, and weights that do not fit", () => {
  const { data, scales } = blocked(4);
  const multiply = (changes, groups) => () =>
    run("MatMulNBits", [counting(40), data, tensor(scales), undefined, groups], {
      K: 40,
      N: 5,
      block_size: 16,
      ...changes,
    });
  expect(multiply({ bits: 3 })).toThrow(/bits is 3/);
  expect(multiply({ N: 6 })).toThrow(/B has 120 values, but must have 144/);
  expect(multiply({}, tensor(range(40), "int32"))).toThrow(/g_idx holds 3/);
});

test.each([2, 4, 8])("GatherBlockQuantized on bytes of %i bits", (bits) => {
  const { levels, zeros, scales, data, packedZeros } = blocked(bits);
  const [y] = run("GatherBlockQuantized", [data, ints([-1, 1]), tensor(scales), packedZeros], { bits, block_size: 16 });
  const row = (i) => levels[i].map((level, j) => (level - zeros[i][j >> 4]) * scales[i][j >> 4]);
  assertClose(y, tensor([row(4), row(1)]));
});

test("GatherBlockQuantized along the quantised axis of int4", () => {
  const data = tensor(
    range(20).map((i) => (i % 16) - 8),
    "int4",
  );
  const [y] = run("GatherBlockQuantized", [data, ints([15, -1]), tensor([1, 10])], {
    quantize_axis: 0,
    block_size: 16,
  });
  expect(listOf(y)).toEqual([7, -50]);
});

const [half, one, ten] = [tensor(0.5), tensor(1), bytes(10)];
/** The reals 1, 2 and 6. */
const x = [bytes([[12, 14, 22]]), half, ten];
const image = [bytes([[[12, 14, 22]]]), half, ten];
const column = bytes([[11], [10], [12]]);
const pooling = { kernel_shape: [2], strides: [2], ceil_mode: 1, count_include_pad: 1 };

test.each([
  ["QuantizeLinear", [tensor([1, 200]), half, ten], {}, [12, 255]],
  ["DequantizeLinear", x, {}, [[1, 2, 6]]],
  ["QLinearAdd", [...x, ...x, one, ten], {}, [[12, 14, 22]]],
  ["QLinearMul", [...x, ...x, one], {}, [[1, 4, 36]]],
  ["QLinearSigmoid", [...x, tensor(0.01)], {}, [[73, 88, 100]]],
  ["QLinearLeakyRelu", [bytes([2, 12]), half, ten, one, ten], { alpha: 0.5 }, [8, 11]],
  ["QLinearReduceMean", [...x, one], { axes: [1], keepdims: 0 }, [3]],
  ["QLinearSoftmax", [...x, tensor(0.01), ten], { opset: 11, axis: 0 }, [[11, 12, 108]]],
  ["QLinearSoftmax", [...x, tensor(0.01), ten], { opset: 13, axis: 0 }, [[110, 110, 110]]],
  ["QLinearGlobalAveragePool", [...image, one, ten], {}, [[[13]]]],
  ["QLinearGlobalAveragePool", [...image, one, ten], { channels_last: 1 }, [[[11, 12, 16]]]],
  ["QLinearAveragePool", [...image, half], pooling, [[[3, 6]]]],
  ["QLinearConcat", [one, ten, ...x, bytes([[3]]), one, bytes(0)], { axis: -1 }, [[11, 12, 16, 13]]],
  ["QLinearWhere", [tensor([1, 0, 1], "bool"), ...x, ten, one, ten, one, ten], {}, [[11, 10, 16]]],
  ["QGemm", [...x, column, half, ten, tensor([2], "int32")], { alpha: 2 }, [[14]]],
  ["QGemm", [...x, ...x, undefined, one, ten], { transB: 1 }, [[51]]],
  ["MatMulIntegerToFloat", [x[0], column, half, half, ten, ten, tensor([1])], {}, [[7.5]]],
  ["DynamicQuantizeMatMul", [tensor([[1.2, 255, 3.4]]), column, half, ten], {}, [[3.5]]],
])("%s, case %#", (type, inputs, attributes, expected) => {
  expect(listOf(run(type, inputs, attributes)[0])).toEqual(expected);
});

test("DynamicQuantizeLSTM is an LSTM on quantised inputs", () => {
  const [w, r] = [2, 1].map((rows) => tensor([table(rows, 4, (i, j) => 3 * i - j + rows)], "int8"));
  const [scale, zero] = [tensor([1 / 128]), tensor([1], "int8")];
  const real = (weight) => standard("DequantizeLinear", [weight.transpose([0, 2, 1]), scale, zero]);
  const steps = (first) => Tensor.from([first, 255, 100, 7], [2, 1, 2]);
  const inputs = [steps(20.4), w, r, ...new Array(5), scale, zero, scale, zero];
  const attributes = { hidden_size: 1, direction: "reverse" };
  assertClose(
    run("DynamicQuantizeLSTM", inputs, attributes)[0],
    standard("LSTM", [steps(20), real(w), real(r)], attributes),
  );
});

test("optimising keeps the ops, and their weights quantised", () => {
  const { data, scales } = blocked(4);
  const build = (g, { a }) => [
    g.op("com.microsoft.MatMulNBits", [a, data, tensor(scales)], { K: 48, N: 5, block_size: 16 }),
    g.op("com.microsoft.GatherBlockQuantized", [data, ints([1]), tensor(scales)], { block_size: 16 }),
    g.op("Neg", [g.op("com.microsoft.DequantizeLinear", x)]),
  ];
  const { model } = optimize(buildModel({ a: ["batch", 48] }, build, OPSETS));
  const kept = model.nodes.filter(({ op }) => op.domain === "com.microsoft").map(({ op }) => op.type);
  expect(kept.sort()).toEqual(["DequantizeLinear", "GatherBlockQuantized", "MatMulNBits"]);
});
