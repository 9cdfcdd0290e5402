import fc from "fast-check";
import { expect, test } from "vitest";
import { evaluateFormula } from "../../../src/ops/formula/evaluate.ts";
import * as F from "../../../src/tensor/formula.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor, shapes, shapesBroadcastingTo, tensorsOf } from "../../support/tensors.js";

test("inputs broadcast, whatever their strides", () => {
  const operands = shapes().chain((shape) => {
    const operand = shapesBroadcastingTo(shape).chain((own) => tensorsOf(own));
    return fc.tuple(fc.constant(shape), operand, operand);
  });
  const [a, b] = [F.input(0, "float32"), F.input(1, "float32")];
  const formula = F.select(F.lt(a, b), F.sub(F.mul(a, b), a), F.sqrt(F.abs(b)));
  fc.assert(
    fc.property(operands, ([shape, ...inputs]) => {
      const [xs, ys] = inputs.map((input) => input.broadcastTo(shape).data);
      const expected = xs.map((x, i) => (x < ys[i] ? x * ys[i] - x : Math.sqrt(Math.abs(ys[i]))));
      expect(evaluateFormula(formula, inputs, shape).data).toEqual(expected);
    }),
  );
});

test.each(["float32", "float16", "int32", "int64"])("a tensor of %s that spans several chunks", (dtype) => {
  const x = seededTensor([9001], { dtype, low: -100, high: 100 });
  const y = evaluateFormula(F.mul(F.input(0, dtype), 3), [x], x.shape);
  expect(y.data).toEqual(
    Tensor.from(
      Array.from(x.numbers(), (value) => value * 3),
      x.shape,
      dtype,
    ).data,
  );
});

test.each(["int8", "uint16", "int32", "uint32"])("arithmetic on %s is that of int64, wrapped", (dtype) => {
  const inputs = [1, 2].map((seed) => seededTensor([200], { dtype: "int64", seed, low: 0, high: 2 ** 32 }).cast(dtype));
  const sides = [F.input(0, dtype), F.input(1, dtype)];
  for (const apply of ["add", "sub", "mul", "min", "max", "and", "or", "xor"].map(F.binary)) {
    const wide = F.cast(apply(...sides.map((side) => F.cast(side, "int64"))), dtype);
    expect(evaluateFormula(apply(...sides), inputs, [200]).data).toEqual(evaluateFormula(wide, inputs, [200]).data);
  }
});

test("erf is right to a double", () => {
  const x = Tensor.from(Float64Array.of(1e-10, 0.5, -1, 3, 7, NaN));
  const expected = Float64Array.of(
    1.1283791670955126e-10,
    0.5204998778130465,
    -0.8427007929497149,
    0.9999779095030014,
    1,
    NaN,
  );
  assertClose(evaluateFormula(F.erf(F.input(0, "float64")), [x], [6]), Tensor.from(expected), { rtol: 1e-14, atol: 0 });
});
