/** Each primitive at the values where a GPU's own arithmetic goes wrong. */
import { describe, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { DTYPES } from "../../../src/tensor/dtype.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { gpu } from "../../support/gpu.js";
import { buildModel } from "../../support/graphs.js";
import { seededTensor } from "../../support/tensors.js";
import { expectLikeReference, PLAIN } from "./harness.js";

const EXACT = { rtol: 0, atol: 0 };
/** A GPU may take a subnormal for 0. */
const FEW_ULPS = { rtol: 2 ** -21, atol: 2 ** -126 };

const withNegatives = (values) => [...values, ...values.map((value) => -value)];
const SPECIAL = [Number.NaN, ...withNegatives([0, 0.5, 1, 1.5, 2, 2.5, 3, 10, 1e-20, 88.5, 3e9, 1e20, 3e38, Infinity])];
const spread = (seed, most) =>
  Array.from(seededTensor([2000], { seed, low: -1, high: 1 }).data, (x, i) => x * most ** ((i % 21) / 10 - 1));
const WHOLE = withNegatives([
  0n,
  1n,
  2n,
  7n,
  127n,
  128n,
  65535n,
  2n ** 24n + 1n,
  2n ** 31n,
  2n ** 32n + 5n,
  2n ** 53n + 2n ** 29n + 1n,
  2n ** 63n - 1n,
  2n ** 63n,
]);

/** Applies several ops to the same operands, in one model. */
function expectOps(ops, operands, dtype, options) {
  const inputs = Object.fromEntries(operands.map((_, slot) => [`x${slot}`, Fact.tensor(dtype, ["n"])]));
  const apply = (g, op, x) => (typeof op === "string" ? g.op(op, x) : op(g, ...x));
  const model = buildModel(inputs, (g, x) => ops.map((op) => apply(g, op, Object.values(x))));
  return expectLikeReference(model, [operands.map((values) => Tensor.from(values, undefined, dtype))], options);
}

const pairsOf = (left, right = left) => [left.flatMap((a) => right.map(() => a)), left.flatMap(() => right)];
const castTo = (dtype) => (g, x) => g.op("Cast", [x], { to: DTYPES[dtype].code });

describe.skipIf(!gpu)("formulas", () => {
  test("float arithmetic, division and comparisons are exact", async () => {
    const [a, b] = pairsOf(SPECIAL);
    const ops = ["Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less", "LessOrEqual"];
    await expectOps(
      ops,
      [
        [...a, ...spread(1, 1e6)],
        [...b, ...spread(2, 1e6)],
      ],
      "float32",
      { rtol: 0, atol: 2 ** -126 },
    );
  });

  test("roots and roundings are exact", async () => {
    const values = [...SPECIAL, ...spread(3, 1e15), ...range(300).map((n) => n * n)];
    await expectOps(
      ["Sqrt", "Floor", "Ceil", "Round", "Neg", "Abs", "Reciprocal", "IsNaN", "IsInf", "Sign", "Relu"],
      [values],
      "float32",
      { rtol: 0, atol: 2 ** -126 },
    );
  });

  test("functions are good to a few ulps, over the whole range", async () => {
    const values = [...SPECIAL, ...spread(4, 100), ...spread(5, 1e20)];
    await expectOps(["Exp", "Log", "Tanh", "Erf", "Sigmoid", "Softplus", "Elu"], [values], "float32", {
      ...FEW_ULPS,
      rtol: 2 ** -20,
    });
    await expectOps(["Sin", "Cos"], [values], "float32", { rtol: 2 ** -21, atol: 2 ** -35 });
  });

  test("a power is C's, and exact where its result is a float", async () => {
    await expectOps(["Pow"], pairsOf(SPECIAL), "float32", FEW_ULPS);
    await expectOps(["Pow"], pairsOf([2, 3, -3, 7, 10], range(8)), "float32", EXACT);
    const byConstants = [-1, -0.5, 0.5, 1, 2, 3, 4, 1.5].map((exponent) => (g, x) => g.op("Pow", [x, exponent]));
    await expectOps(byConstants, [SPECIAL], "float32", FEW_ULPS);
  });

  test("the compiler cannot simplify what NaN, an infinity or a rounding would change", async () => {
    const ops = [
      (g, x) => g.op("Mul", [x, 0]),
      (g, x) => g.op("Sub", [x, x]),
      (g, x) => g.op("Sub", [g.op("Add", [x, 2 ** 24]), 2 ** 24]),
      (g, x) => g.op("Mul", [castTo("float32")(g, g.op("Less", [x, 0])), x]),
    ];
    const model = buildModel({ x: ["n"] }, (g, { x }) => ops.map((op) => op(g, x)));
    await expectLikeReference(model, [[Tensor.from(SPECIAL)]], EXACT);
  });

  test.each(["int64", "int32", "uint32", "int8"])("%s arithmetic wraps, and no bit is cut", async (dtype) => {
    const fmod = (g, a, b) => g.op("Mod", [a, b], { fmod: 1 });
    const divisors = WHOLE.filter((value) => BigInt.asUintN(DTYPES[dtype].bits, value) !== 0n);
    await expectOps(
      ["Add", "Sub", "Mul", "Div", "Mod", fmod, "Min", "Max", "Less", "Equal", "BitwiseXor"],
      pairsOf(WHOLE, divisors),
      dtype,
      EXACT,
    );
  });

  test.each([{}, PLAIN])("casts round and wrap as the reference's do (%j)", async (limits) => {
    const halves = [
      65504,
      65519.9,
      65520,
      2 ** -24,
      2 ** -25,
      3 * 2 ** -25,
      1 + 2 ** -11,
      1 + 3 * 2 ** -11,
      1 + 2 ** -8,
    ];
    const floats = [...SPECIAL, ...withNegatives(halves), ...spread(6, 1e12)];
    const types = ["int64", "int32", "uint32", "int16", "uint8", "bool", "float16"];
    await expectOps([...types, "bfloat16"].map(castTo), [floats], "float32", { ...EXACT, limits });
    await expectOps([...types.slice(1), "float32"].map(castTo), [WHOLE], "int64", { ...EXACT, limits });
    await expectOps([castTo("float32"), "Neg"], [floats], "float16", { ...EXACT, limits });
  });
});
