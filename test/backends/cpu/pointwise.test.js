import fc from "fast-check";
import { expect, test } from "vitest";
import { copy, pointwise } from "../../../src/backends/cpu/generators/pointwise.ts";
import { supportsFormula } from "../../../src/backends/cpu/loops/formula.ts";
import { permuteLayout } from "../../../src/dims/index.ts";
import { converterTo } from "../../../src/tensor/convert.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { roundHalfEven } from "../../../src/tensor/small-floats.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { seededTensor, shapes, shapesBroadcastingTo } from "../../support/tensors.js";
import { Bench, FLAVOURS, ROUNDINGS, styles, tabulate } from "./harness.js";

const EXACT = { rtol: 0, atol: 0 };
const FEW_ULPS = { rtol: 4 * 2 ** -23, atol: 2 ** -148 };

function check(build, plain, tensors, tolerance = EXACT, style = {}) {
  const formula = build(...tensors.map(({ dtype }, i) => F.input(i, dtype)));
  expect(supportsFormula(formula)).toBe(true);
  const bench = new Bench(style);
  const [{ shape }] = tensors;
  const output = bench.output(formula.dtype, shape);
  pointwise(bench.schedule, { formula, inputs: tensors.map((tensor) => bench.input(tensor)), output });
  const expected = tabulate(shape, (index) => plain(...tensors.map((tensor) => tensor.get(...index))), formula.dtype);
  assertClose(bench.result(output), expected, tolerance);
}

test("pointwise takes any layout of floats, integers and bools", () => {
  const broadcasts = shapes({ maxRank: 3, maxSize: 9 }).chain((shape) =>
    fc.tuple(fc.constant(shape), ...range(3).map(() => shapesBroadcastingTo(shape))),
  );
  fc.assert(
    fc.property(styles, broadcasts, fc.constantFrom("float32", "int64", "bool"), (style, [shape, ...own], dtype) => {
      const tensors = ["bool", "float32", "int8"].map((type, i) =>
        seededTensor(own[i], { dtype: type, seed: i }).broadcastTo(shape),
      );
      const build = (c, x, n) => F.cast(F.select(c, F.mul(x, 2), F.cast(n, "float32")), dtype);
      check(build, (c, x, n) => (c ? 2 * x : n), tensors, EXACT, style);
    }),
  );
});

test("copy moves elements of every width between any layouts", () => {
  const sizes = fc.oneof(shapes({ maxSize: 5 }), fc.constantFrom([37, 70], [8200], [300, 33], [2, 19, 17]));
  const dtypes = fc.constantFrom("uint8", "int16", "int32", "float32", "float64", "uint64");
  fc.assert(
    fc.property(styles, sizes, dtypes, (style, shape, dtype) => {
      const bench = new Bench(style);
      const [tensor, output] = [seededTensor(shape, { dtype, low: -200, high: 200 }), bench.output(dtype, shape)];
      copy(bench.schedule, bench.input(tensor), output);
      assertClose(bench.result(output), tensor, EXACT);
    }),
  );
});

test.each([undefined, ...(hasCompiler ? FLAVOURS : [])])("copy transposes squares and their edges (%j)", (native) => {
  const bench = new Bench({ native });
  const [tensor, output] = [seededTensor([37, 70]), bench.output("float32", [70, 37])];
  copy(bench.schedule, permuteLayout(bench.input(tensor), [1, 0]), output);
  assertClose(bench.result(output), tensor.transpose([1, 0]), EXACT);
});

test.each([undefined, ...(hasCompiler ? FLAVOURS : [])])("copy interleaves a few planes (%j)", (native) => {
  const bench = new Bench({ native, symbolic: "extents" });
  const tensors = [2, 3, 4].map((planes) => seededTensor([2, planes, 5, planes === 3 ? 1701 : 7]));
  const outputs = tensors.map((tensor) => {
    const output = bench.output("float32", tensor.transpose([0, 2, 3, 1]).shape, { fixed: [3] });
    copy(bench.schedule, permuteLayout(bench.input(tensor, { fixed: [1] }), [0, 2, 3, 1]), output);
    return output;
  });
  for (const [i, result] of bench.results(outputs).entries())
    assertClose(result, tensors[i].transpose([0, 2, 3, 1]), EXACT);
});

const SPECIAL = [0, 0.5, 1, 1.5, 2.5, 88.7, 88.8, 103, 65519, 65520, 2 ** 63, 1e-40, 3e38, Infinity, Number.NaN];
const bothSigns = (values) => Tensor.from(values.flatMap((x) => [x, -x]));
const FLOATS = bothSigns([...SPECIAL, ...range(1100).flatMap((i) => [i / 99, i / 10, 2 ** (i / 4.01 - 148)])]);

/** erf x = 2/√π e^(-x²) Σ 2^n x^(2n+1) / (2n+1)!! */
function erf(x) {
  if (Math.abs(x) > 6) return Math.sign(x);
  let sum = 0;
  for (let n = 0, term = x; n < 150; n++, term *= (2 * x * x) / (2 * n + 1)) sum += term;
  return (2 / Math.sqrt(Math.PI)) * Math.exp(-x * x) * sum;
}

const UNARY = { erf, neg: (x) => -x, round: roundHalfEven };
test.each(["neg", "abs", "floor", "ceil", "round", "sqrt", "exp", "expm1", "log", "log1p", "erf", "tanh"])(
  "%s is right to a few ulps, and at its limits",
  (op) => {
    for (const style of ROUNDINGS) check(F.unary(op), UNARY[op] ?? Math[op], [FLOATS], FEW_ULPS, style);
  },
);

test.each(["sin", "cos"])("%s is right for angles of any size", (op) => {
  const nearZeros = range(400).map((i) => (Math.PI / 2) * Math.round(1.04 ** i));
  for (const style of ROUNDINGS) {
    for (const angles of [FLOATS, bothSigns(nearZeros)])
      check(F.unary(op), Math[op], [angles], { ...FEW_ULPS, atol: 1e-11 }, style);
  }
});

test("1 + exp is right to a few ulps, and at its limits", () => {
  for (const style of ROUNDINGS)
    check(
      (x) => F.add(1, F.exp(x)),
      (x) => 1 + Math.exp(x),
      [FLOATS],
      FEW_ULPS,
      style,
    );
});

test("exp, erf and tanh reach their limits exactly", () => {
  for (const style of ROUNDINGS) {
    check(F.exp, Math.exp, [Tensor.from([0, -200, -Infinity, 200])], EXACT, style);
    check(F.erf, erf, [bothSigns([0, 4.3, 50, Infinity])], EXACT, style);
    check(F.tanh, Math.tanh, [bothSigns([0, 10, 50, Infinity])], EXACT, style);
  }
});

test.each([0, 1, 2, 3, 0.5, -0.5, 0.75, -1.5, -1, -2, 0.3125, -2.203125, 9, -40])(
  "pow takes the exponent %d",
  (exponent) => {
    const plain = (x) => x ** exponent;
    check((x) => F.pow(x, exponent), plain, [FLOATS], FEW_ULPS);
  },
);

const pairsOf = (values) => {
  const square = values.broadcastTo([values.size, values.size]);
  return [square, square.transpose([1, 0])];
};

const pow = (x, y) => (x === 1 || (x === -1 && Math.abs(y) === Infinity) ? 1 : x ** y);

test.each(ROUNDINGS)("pow is right to a few ulps for any exponent, and on special values (%j)", (style) => {
  check(F.pow, pow, pairsOf(bothSigns([...SPECIAL, 2, 3, 1e-45, 2 ** 23 + 1, 2 ** 24 + 2])), FEW_ULPS, style);
  const bases = range(6000).map((i) =>
    Math.fround([2 ** (i / 22 - 148), 0.5 + i / 4000, 1 + (i - 3000) * 2 ** -23][i % 3]),
  );
  // Results from the least float to the greatest.
  const exponents = bases.map((x, i) => (((i * 0.618034) % 1) * 191 - 103) / Math.log(x));
  check(F.pow, pow, [Tensor.from(bases), Tensor.from(exponents)], FEW_ULPS, style);
});

const COMPARISONS = { eq: (a, b) => a === b, lt: (a, b) => a < b, le: (a, b) => a <= b };
const ARITHMETIC = { add: (a, b) => a + b, sub: (a, b) => a - b, mul: (a, b) => a * b, ...COMPARISONS };
const LOGIC = { and: (a, b) => a & b, or: (a, b) => a | b, xor: (a, b) => a ^ b };
const binary = (op) => ({ eq: F.eq, lt: F.lt, le: F.le })[op] ?? F.binary(op);

test.each(Object.entries({ ...ARITHMETIC, div: (a, b) => a / b, min: Math.min, max: Math.max }))(
  "%s follows IEEE on special values",
  (op, plain) => {
    check(binary(op), plain, pairsOf(bothSigns(SPECIAL)));
    for (const c of [1.5, Number.NaN]) {
      const [build, withConstant] = [binary(op), plain].map((f) => (x) => f(c, x));
      check(build, withConstant, [bothSigns(SPECIAL)]);
    }
  },
);

const INTEGERS = [0n, 1n, -1n, 7n, -8n, 127n, -128n, 255n, 2n ** 31n, 2n ** 24n + 1n, 2n ** 63n - 1n, -(2n ** 63n)];
const integers = (dtype) => Tensor.from(INTEGERS, undefined, dtype);

test.each(["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"])("%s arithmetic wraps", (dtype) => {
  const ordering = { min: (a, b) => BigInt64Array.of(a, b).sort()[0], max: (a, b) => BigInt64Array.of(a, b).sort()[1] };
  for (const [op, plain] of Object.entries({ ...ARITHMETIC, ...LOGIC, ...ordering })) {
    check(binary(op), (a, b) => plain(BigInt(a), BigInt(b)), pairsOf(integers(dtype)));
  }
  const unary = [
    [F.neg, (x) => -x],
    [F.abs, (x) => (x < 0n ? -x : x)],
    [F.not, (x) => ~x],
    [(x) => F.div(x, 3), (x) => x / 3n],
    [(x) => F.binary("rem")(x, 3), (x) => x % 3n],
    [(x) => F.binary("mod")(x, 3), (x) => ((x % 3n) + 3n) % 3n],
    [(x) => F.select(F.lt(x, 5), x, 9), (x) => (x < 5n ? x : 9n)],
  ];
  for (const [build, plain] of unary) check(build, (x) => plain(BigInt(x)), [integers(dtype)]);
});

test("narrow integers widen and wrap between any layouts", () => {
  const dtypes = fc.constantFrom("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32");
  fc.assert(
    fc.property(styles, fc.nat(40), dtypes, dtypes, (style, length, from, to) => {
      const tensor = seededTensor([2, length], { dtype: from, low: -70000, high: 70000 });
      check((x) => F.cast(x, to), converterTo(to), [tensor], EXACT, style);
    }),
  );
});

test.each([
  [0, 255],
  [-1, 255],
  [0, 1e10],
])("a float between %d and %d is cast to uint8", (low, high) => {
  const plain = (x) => converterTo("uint8")(Math.min(Math.max(x, low), Math.fround(high)));
  for (const style of ROUNDINGS)
    check((x) => F.cast(F.min(F.max(x, low), high), "uint8"), plain, [FLOATS], EXACT, style);
});

test.each([
  ["uint8", 0, 255, 7],
  ["int16", -32768, 32767, -3],
  ["int8", -128, 127, 0.5],
])("rounded floats become %s", (dtype, low, high, zero) => {
  const build = (x) => F.cast(F.min(F.max(F.add(F.unary("round")(x), zero), low), high), dtype);
  const plain = (x) => converterTo(dtype)(Math.min(Math.max(roundHalfEven(x) + zero, low), high));
  for (const style of ROUNDINGS) check(build, plain, [FLOATS], EXACT, style);
});

test("bools have their logic", () => {
  const bools = Tensor.from([0, 1], [2], "bool");
  for (const [op, plain] of Object.entries({ ...LOGIC, eq: COMPARISONS.eq })) check(binary(op), plain, pairsOf(bools));
  check(F.not, (x) => !x, [bools]);
});

test.each(["float32", "float16", "bfloat16", "bool", "int8", "uint8", "int32", "int64"])("casts to %s", (dtype) => {
  const sources = [FLOATS, ...(dtype === "bfloat16" ? ["bool"] : ["bool", "int8", "int32", "int64"]).map(integers)];
  for (const source of sources) check((x) => F.cast(x, dtype), converterTo(dtype), [source]);
});

test("what the kernels cannot compute exactly is declined", () => {
  const [x, n] = [F.input(0, "float32"), F.input(0, "int64")];
  const declined = [F.unary("tan")(x), F.pow(x, n), F.pow(n, x), F.div(n, n), F.div(n, 0), F.cast(x, "float64")];
  expect(declined.filter(supportsFormula)).toEqual([]);
});
