import { test } from "vitest";
import { pointwise } from "../../../src/backends/cpu/generators/pointwise.ts";
import { integerRange } from "../../../src/tensor/dtype.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { Bench, FLAVOURS } from "./harness.js";

const EXACT = { rtol: 0, atol: 0 };

/** Every tie within and around the range of a byte, and the values that a clamp must catch. They end in a partial vector. */
const VALUES = [
  ...range(1200).map((i) => (i - 600) / 2),
  ...[0.49999997, -0.50000006, 2 ** 23 + 1, 1e30, -1e30, Infinity, -Infinity, Number.NaN, -0, 1e-40, 3.3],
];

const roundToEven = (x) => (Math.abs(x % 1) === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

function quantised(x, dtype, zero) {
  const [low, high] = integerRange(dtype).map(Number);
  return Number.isNaN(x) ? 0 : Math.min(Math.max(roundToEven(x) + zero, low), high) + 0;
}

function quantiser(dtype, zero) {
  const [low, high] = integerRange(dtype).map(Number);
  return F.cast(F.min(F.max(F.add(F.unary("round")(F.input(0, "float32")), zero), low), high), dtype);
}

/** Each case has the formula that follows a quantiser, and the same as a function. */
const CASES = [
  ["uint8", 3, (q) => q, (q) => q],
  ["int8", -128, (q) => q, (q) => q],
  ["int16", 7, (q) => q, (q) => q],
  ["uint8", 131, (q) => F.div(1, F.sub(F.cast(q, "float32"), 131)), (q) => 1 / (q - 131)],
  ["int8", 5, (q) => F.cast(F.add(F.cast(q, "int32"), 128), "uint8"), (q) => q + 128],
  ["uint8", 0, (q) => F.cast(F.add(q, 200), "int8"), (q) => ((q + 200) << 24) >> 24],
];

const DEVICES = [undefined, ...(hasCompiler ? FLAVOURS.slice(0, 2) : [])];

test.each(DEVICES)("a quantiser rounds ties to even, saturates, and turns NaN into 0, on %j", (native) => {
  const bench = new Bench({ native });
  const x = Tensor.from(VALUES);
  const input = bench.input(x);
  const all = bench.output("float32", [CASES.length, VALUES.length]);
  for (const [row, [dtype, zero, after]] of CASES.entries()) {
    const formula = after(quantiser(dtype, zero));
    const stored = bench.output(formula.dtype, x.shape);
    pointwise(bench.schedule, { formula, inputs: [input], output: stored });
    const output = { ...input, buffer: all.buffer, offset: row * VALUES.length };
    pointwise(bench.schedule, { formula: F.cast(F.input(0, formula.dtype), "float32"), inputs: [stored], output });
  }
  const wanted = CASES.flatMap(([dtype, zero, , after]) => [...x.data].map((v) => after(quantised(v, dtype, zero))));
  assertClose(bench.result(all), Tensor.from(wanted, all.shape), EXACT);
});
