/** Where libm's result is exact, a kernel's is too: a Cast, a Floor or an Equal after it would show one ulp. */
import { describe, expect, test } from "vitest";
import { pointwise } from "../../../src/backends/cpu/generators/pointwise.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { Bench, ROUNDINGS } from "./harness.js";

/** Each case is some arguments and then the result. Gives the first few that come out otherwise. */
function misses(style, build, cases) {
  const bench = new Bench(style);
  const slots = range(cases[0].length - 1);
  const inputs = slots.map((slot) => bench.input(Tensor.from(cases.map((row) => row[slot]))));
  const output = bench.output("float32", [cases.length]);
  pointwise(bench.schedule, { formula: build(...slots.map((slot) => F.input(slot, "float32"))), inputs, output });
  const { data } = bench.result(output);
  const wrong = cases.flatMap((row, i) => (Object.is(data[i], Math.fround(row.at(-1))) ? [] : [[...row, data[i]]]));
  return wrong.slice(0, 5);
}

const isFloat32 = (x) => Math.fround(x) === x && Number.isFinite(x) && x !== 0;
const times = (x, n) => range(n).reduce((product) => product * x, 1);

/** (root^d)^(n/d) = root^n, wherever both are floats. */
const EXACT_POWERS = range(2048).flatMap((half) =>
  [-70, -37, -9, -3, 0, 1, 6, 21, 50].flatMap((shift) =>
    [1, 2, 4].flatMap((d) =>
      range(half < 128 ? 16 : 3)
        .map((n) => [times((2 * half + 1) * 2 ** shift, d), n / d, times((2 * half + 1) * 2 ** shift, n)])
        .filter(([x, , result]) => isFloat32(x) && isFloat32(result)),
    ),
  ),
);
const POWERS_OF_TWO = range(277).flatMap((i) => [1, -1, 2, -4, 8].map((e) => [2 ** e, (i - 149) / e, 2 ** (i - 149)]));
const POWERS_OF_TEN = range(41).map((i) => [10, i - 20, Number(`1e${i - 20}`)]);
const NEGATIVE_BASES = range(9).flatMap((x) => range(8).map((n) => [-x - 1, n, times(-x - 1, n)]));
const FIRST_POWERS = range(3000)
  .map((i) => Math.fround(1.06 ** (i - 1500)))
  .map((x) => [x, 1, x]);

const TINY = [0, 1e-45, 1e-40, 1e-30, 1e-12, 1e-8].flatMap((x) => [x, -x]);
const from = (start) => [...range(3000).map((i) => start + i / 500), 500, 1e10, 3e38, Infinity];
const odd = (cases) =>
  cases.flatMap(([x, y]) => [
    [x, y],
    [-x, -y],
  ]);
const sigmoid = (x) => F.div(1, F.add(1, F.exp(F.neg(x))));

describe.each(ROUNDINGS)("%j", (style) => {
  test("pow gives each result that is a float, and the nearest float to 10^n for n up to ±20", () => {
    const cases = [EXACT_POWERS, POWERS_OF_TWO, POWERS_OF_TEN, NEGATIVE_BASES, FIRST_POWERS].flat();
    expect(misses(style, F.pow, cases)).toEqual([]);
  });

  test.each([-3, -2, 1.5, 5, 9])("so does pow to the constant %d", (exponent) => {
    const cases = [EXACT_POWERS, POWERS_OF_TWO, POWERS_OF_TEN].flat().filter(([, y]) => y === exponent);
    expect(
      misses(
        style,
        (x) => F.pow(x, exponent),
        cases.map(([x, , result]) => [x, result]),
      ),
    ).toEqual([]);
  });

  test("log gives the nearest float for powers of small numbers", () => {
    const powers = [2, 3, 5, 10].flatMap((base) => range(39).map((n) => Math.fround(base ** n)));
    const cases = [...powers, ...range(150).map((n) => 2 ** -n)].map((x) => [x, Math.log(x)]);
    expect(misses(style, F.unary("log"), cases)).toEqual([]);
  });

  test.each([
    ["sqrt", range(4097).map((n) => [n * n, n])],
    ["exp", [...TINY.map((x) => [x, 1]), [1, Math.E], ...from(104).map((x) => [-x, 0])]],
    ["expm1", [...TINY.map((x) => [x, x]), ...from(17.4).map((x) => [-x, -1])]],
    ["log1p", [...TINY.map((x) => [x, x]), [-1, -Infinity], [1, Math.LN2]]],
    [
      "sin",
      [
        ...TINY.map((x) => [x, x]),
        ...odd([
          [Math.PI / 2, 1],
          [1.5 * Math.PI, -1],
        ]),
      ],
    ],
    ["cos", [...TINY.map((x) => [x, 1]), [Math.PI, -1], [2 * Math.PI, 1]]],
    ["tanh", [...TINY.map((x) => [x, x]), ...odd(from(9.011).map((x) => [x, 1]))]],
    ["erf", odd([[0, 0], ...from(3.92).map((x) => [x, 1])])],
  ])("%s is exact at its special points and limits", (op, cases) => {
    expect(misses(style, F.unary(op), cases)).toEqual([]);
  });

  test("a sigmoid is a half at 0, and reaches 0 and 1", () => {
    const cases = [...TINY.map((x) => [x, 0.5]), ...from(17.4).map((x) => [x, 1]), ...from(104).map((x) => [-x, 0])];
    expect(misses(style, sigmoid, cases)).toEqual([]);
  });
});
