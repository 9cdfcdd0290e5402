import { expect, test } from "vitest";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";

const sigmoid = (x) => 1 / (1 + Math.exp(-x));
const softplus = (x) => (x > 40 ? x : Math.log1p(Math.exp(x)));
const unit = (x) => Math.min(Math.max(x, 0), 1);
const points = Tensor.from([-Infinity, -200, -30, -3, -1, -1e-6, 0, 1e-6, 0.5, 1, 4, 25, 200, 1e30, Infinity, NaN]);

test.each([
  ["Relu", {}, (x) => Math.max(x, 0)],
  ["LeakyRelu", { alpha: 2 }, (x) => (x < 0 ? 2 * x : x)],
  ["ThresholdedRelu", {}, (x) => (x > 1 ? x : 0)],
  ["Shrink", { lambd: 1, bias: 0.5 }, (x) => (Math.abs(x) > 1 ? x - Math.sign(x) / 2 : 0)],
  ["Elu", { alpha: 2 }, (x) => (x < 0 ? 2 * Math.expm1(x) : x)],
  ["Selu", {}, (x) => 1.050701 * (x > 0 ? x : 1.6732632 * Math.expm1(x))],
  ["Celu", { alpha: 2 }, (x) => Math.max(0, x) + Math.min(0, 2 * Math.expm1(x / 2))],
  ["Sigmoid", {}, sigmoid],
  ["Swish", { alpha: 0.5 }, (x) => x * sigmoid(x / 2)],
  ["HardSigmoid", {}, (x) => unit(0.2 * x + 0.5)],
  ["HardSwish", {}, (x) => x * unit(x / 6 + 0.5)],
  ["Gelu", { approximate: "tanh" }, (x) => (x / 2) * (1 + Math.tanh(Math.sqrt(2 / Math.PI) * (x + 0.044715 * x ** 3)))],
  ["Mish", {}, (x) => x * Math.tanh(softplus(x))],
  ["Softplus", {}, softplus],
  ["Softsign", {}, (x) => x / (1 + Math.abs(x))],
])("%s %j follows its equation, from tiny values to infinite ones", (type, parameters, equation) => {
  const [y] = runOp(type, [points], parameters, { opset: 24 });
  assertClose(y, Tensor.from(points.data.map(equation)), { atol: 1e-30 });
});

test("Gelu is x times the normal distribution function", () => {
  assertClose(runOp("Gelu", [Tensor.from([-1, 2, Infinity])])[0], Tensor.from([-0.15865525, 1.95449974, Infinity]));
});

test("Shrink on integers keeps the fractions of its attributes", () => {
  const [y] = runOp("Shrink", [Tensor.from(Int8Array.of(-3, 1, 2))], { lambd: 1.5, bias: 0.5 });
  expect([...y.data]).toEqual([-2, 0, 1]);
});

test.each([
  [[], { min: -1, max: 1 }, 7, [-1, 0, 1, NaN]],
  [[], {}, 13, [-2, 0, 2, NaN]],
  [[undefined, 1], {}, 11, [-2, 0, 1, NaN]],
  [[Tensor.scalar(-1)], {}, 13, [-1, 0, 2, NaN]],
  [[3, 1], {}, 13, [1, 1, 1, NaN]],
])("Clip, case %#", (bounds, parameters, opset, expected) => {
  expect([...runOp("Clip", [Tensor.from([-2, 0, 2, NaN]), ...bounds], parameters, { opset })[0].data]).toEqual(
    expected,
  );
});

test("a slope broadcasts, and a bound is one value", () => {
  const x = Tensor.from([-1, 1, -2, -3], [2, 2]);
  expect([...runOp("PRelu", [x, Tensor.from([2, 3], [2, 1])])[0].data]).toEqual([-2, 1, -6, -9]);
  expect(() => runOp("PRelu", [Tensor.from([1, 2, 3]), x])).toThrow("do not broadcast");
  expect(() => runOp("Clip", [x, Tensor.from([0, 1])])).toThrow("must be one value");
});
