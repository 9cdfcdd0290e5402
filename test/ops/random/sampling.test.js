import { describe, expect, test } from "vitest";
import { uniformStream } from "../../../src/ops/random/generator.ts";
import { DTYPES } from "../../../src/tensor/dtype.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { seededTensor, withStrides } from "../../support/tensors.js";

const COUNT = 10000;
const average = (values) => values.reduce((a, b) => a + b) / values.length;
const filled = (value) => Tensor.scalar(value).broadcastTo([COUNT]);

test("the generator is MT19937, whose 10000th word from the seed 5489 is known", () => {
  const draws = Array.from({ length: 5000 }, uniformStream(5489));
  expect((draws[4999] * 2 ** 53) % 2 ** 26).toBe(4123659995 >>> 6);
});

describe.each([
  ["RandomNormal", [], { shape: [COUNT], mean: 3, scale: 2 }, "float32", 3, 4],
  ["RandomNormalLike", [filled(0n)], { dtype: DTYPES.float64.code }, "float64", 0, 1],
  ["RandomUniform", [], { shape: [COUNT], low: -1, high: 5 }, "float32", 2, 3],
  ["RandomUniformLike", [filled(0).cast("float16")], {}, "float16", 1 / 2, 1 / 12],
  ["Bernoulli", [filled(0.2)], { dtype: DTYPES.bool.code }, "bool", 0.2, 0.16],
  [
    "Multinomial",
    [Tensor.from([900, -Infinity, 900 + Math.log(3)], [1, 3])],
    { sample_size: COUNT },
    "int32",
    1.5,
    0.75,
  ],
])("%s", (type, inputs, attributes, dtype, mean, variance) => {
  const draw = (seed) => runOp(type, inputs, { ...attributes, seed })[0];

  test("has its distribution's mean and variance", () => {
    const y = draw(1);
    expect([y.dtype, y.size]).toEqual([dtype, COUNT]);
    expect(Math.abs(average(y.data) - mean)).toBeLessThan(4 * Math.sqrt(variance / COUNT));
    expect(average(Array.from(y.data, (value) => (value - mean) ** 2)) / variance).toBeCloseTo(1, 1);
  });

  test("repeats only with the same seed", () => {
    expect(draw(0.1).data.join()).toBe(draw(0.1).data.join());
    expect(draw(0.1).data.join()).not.toBe(draw(0.2).data.join());
    expect(draw().data.join()).not.toBe(draw().data.join());
  });
});

test("a uniform draw never rounds up to its upper end", () => {
  const [y] = runOp("RandomUniform", [], { shape: [COUNT], dtype: DTYPES.bfloat16.code, seed: 1 }, { opset: 22 });
  expect(Math.max(...y.data)).toBeLessThan(1);
});

describe("Dropout", () => {
  const x = withStrides(seededTensor([50, 40]), [1, 0]);
  test.each([
    [6, [], { is_test: 1 }, "float32"],
    [7, [], { ratio: 0.9 }, "float32"],
    [10, [], {}, "bool"],
    [13, [0.9, Tensor.scalar(false)], {}, "bool"],
    [13, [Tensor.scalar(0), Tensor.scalar(true)], {}, "bool"],
  ])("is the identity in inference, case %#", (opset, inputs, attributes, maskType) => {
    const [y, mask] = runOp("Dropout", [x, ...inputs], attributes, { opset, outputs: 2 });
    assertClose(y, x);
    expect([String(mask), average(mask.data)]).toEqual([`${maskType}[50, 40]`, 1]);
  });

  test("in training drops its ratio, and scales the rest", () => {
    const [y, { data: mask }] = runOp("Dropout", [x, 0.75, Tensor.scalar(true)], { seed: 1 }, { outputs: 2 });
    expect(average(mask)).toBeCloseTo(0.25, 1);
    assertClose(
      y,
      Tensor.from(
        x.data.map((value, i) => 4 * value * mask[i]),
        x.shape,
      ),
    );
    expect(() => runOp("Dropout", [x, Tensor.scalar(1), Tensor.scalar(true)])).toThrow("less than 1");
  });
});
