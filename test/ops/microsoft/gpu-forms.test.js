/** Forms that onnxruntime runs only on a GPU, held against plain loops or a form that has a recording. */
import { expect, test } from "vitest";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { Weight } from "../../../src/tensor/weight.ts";
import { assertClose } from "../../support/close.js";
import { buildModel } from "../../support/graphs.js";
import { seededTensor } from "../../support/tensors.js";
import { ints, listOf, tensor } from "../literals.js";
import { OPSETS, run } from "./run.js";

const _ = undefined;
const silu = (x) => x / (1 + Math.exp(-x));

/** Runs an op on constants of fixed sizes. */
function runFixed(type, inputs, attributes = {}, outputs = 1) {
  const constants = inputs.map((x) => x && Weight.of(x));
  return interpret(
    buildModel({}, (g) => g.ops(`com.microsoft.${type}`, constants, attributes, outputs), OPSETS),
    [],
  );
}

test.each([
  [
    1,
    [
      [1, 3],
      [1, 3],
      [1, 1],
      [1, 1],
    ],
  ],
  [
    0,
    [
      [1, 3],
      [1, 1],
      [1, 3],
      [1, 1],
    ],
  ],
])("BiasSoftmax with is_inner_broadcast %i", (isInner, odds) => {
  const bias = Tensor.from([0, Math.log(3), 0, 0], isInner ? [2, 1, 2] : [1, 2, 2]);
  const [y] = run("BiasSoftmax", [Tensor.zeros([2, 2, 2]), bias], { axis: 2, is_inner_broadcast: isInner });
  assertClose(
    y,
    Tensor.from(
      odds.flatMap(([a, b]) => [a / (a + b), b / (a + b)]),
      [2, 2, 2],
    ),
  );
});

test("GroupNorm and SkipGroupNorm take the channels last", () => {
  // Each of the two groups is one channel of two pixels, which become -1 and 1.
  const x = tensor([
    [
      [
        [1, 30],
        [3, 10],
      ],
    ],
  ]);
  const affine = [tensor([2, 3]), tensor([0, 1])];
  const expected = [-2, 4, 2, -2];
  const [y] = runFixed("GroupNorm", [x, ...affine], { groups: 2, activation: 1, epsilon: 0 });
  assertClose(y, Tensor.from(expected.map(silu), x.shape));
  const [z, sum] = runFixed(
    "SkipGroupNorm",
    [x, ...affine, tensor([[1, 2]]), tensor([10, 20])],
    { groups: 2, activation: 0, epsilon: 0 },
    2,
  );
  assertClose(z, Tensor.from(expected, x.shape));
  expect(listOf(sum).flat(3)).toEqual([12, 52, 14, 32]);
});

test("NhwcConv takes images and filters with the channels last", () => {
  const x = tensor([
    [
      [
        [1, 2],
        [3, 4],
        [5, 6],
      ],
    ],
  ]);
  const filters = tensor([
    [
      [
        [1, 10],
        [100, 1000],
      ],
    ],
  ]);
  expect(listOf(run("NhwcConv", [x, filters, tensor([0.5])])[0])).toEqual([[[[4321.5], [6543.5]]]]);
});

test("GroupQueryAttention normalises each head of the queries and keys", () => {
  const [q, k, v, queryWeight, keyWeight] = [[1, 3, 8], [1, 3, 4], [1, 3, 4], [4], [4]].map((shape, seed) =>
    seededTensor(shape, { seed }),
  );
  const normalised = (x, weight) => {
    const values = range(x.size / 4).flatMap((head) => {
      const features = [...x.data.slice(4 * head, 4 * head + 4)];
      const root = Math.sqrt(features.reduce((sum, value) => sum + value ** 2 / 4, 0.5));
      return features.map((value, at) => (value / root) * weight.data[at]);
    });
    return Tensor.from(values, x.shape);
  };
  const rest = [v, _, _, tensor([2], "int32"), tensor([3], "int32")];
  const settings = { num_heads: 2, kv_num_heads: 1, qk_norm_epsilon: 0.5 };
  const [y] = runFixed("GroupQueryAttention", [q, k, ...rest, _, _, _, _, _, _, _, queryWeight, keyWeight], settings);
  assertClose(
    y,
    runFixed("GroupQueryAttention", [normalised(q, queryWeight), normalised(k, keyWeight), ...rest], settings)[0],
  );
});

test.each([
  ["swiglu in halves", { activation_type: "swiglu", swiglu_fusion: 2 }, false],
  ["swiglu with fc3", { activation_type: "swiglu" }, true],
  ["silu with fc3", { activation_type: "silu" }, true],
])("MoE with %s", (_name, attributes, hasThird) => {
  const gates = [[1], [2]];
  const linear = [[3], [4]];
  const first = hasThird ? gates : [...gates, ...linear];
  const inputs = [
    tensor([[0.5]]),
    tensor([[0]]),
    tensor([first]),
    _,
    tensor([[[1, 10]]]),
    _,
    hasThird ? tensor([linear]) : _,
  ];
  assertClose(runFixed("MoE", inputs, attributes)[0], tensor([[silu(0.5) * 1.5 + 10 * silu(1) * 2]]));
});

test("MatMulBnb4 without transB multiplies by the weights as they lie", () => {
  // In FP4, the fields 3, 5, 7 and 11 are 1, 1/2, 1/4 and -1.
  const inputs = [tensor([[1, 10]]), tensor([0x35, 0x7b], "uint8"), tensor([4])];
  const [y] = runFixed("MatMulBnb4", inputs, { K: 2, N: 2, block_size: 16, quant_type: 0, transB: 0 });
  expect(listOf(y)).toEqual([[14, -38]]);
});

test("GatherBlockQuantized takes 8-bit floats with one scale for all", () => {
  const data = tensor(
    [
      [1, 2],
      [0.5, -4],
    ],
    "float8_e4m3fn",
  );
  const [y] = runFixed("GatherBlockQuantized", [data, ints([1, 0]), tensor([[3]])], { block_size: 0 });
  expect(listOf(y)).toEqual([
    [1.5, -12],
    [3, 6],
  ]);
});
