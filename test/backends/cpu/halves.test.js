import { expect, test } from "vitest";
import { copy } from "../../../src/backends/cpu/generators/pointwise.ts";
import { sliceLayout } from "../../../src/dims/index.ts";
import { SMALL_FLOATS } from "../../../src/tensor/small-floats.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { hasCompiler } from "../../support/native.js";
import { Bench, FLAVOURS, ROUNDINGS } from "./harness.js";

/** Each way to convert: wasm with and without fused multiply-add, the CPU's instructions, and plain C. */
const MACHINES = [...ROUNDINGS, ...(hasCompiler ? [{ native: FLAVOURS.at(-3) }] : [])];

const CODES = Uint16Array.from({ length: 2 ** 16 }, (_, code) => code);

/** A view of uint16 as the floats that have those codes. */
function asHalves(view, dtype) {
  view.buffer.storage = dtype;
  return { ...view, dtype };
}

/** The places where two lists differ. Zeros differ by their signs, and all NaNs are equal. */
const mismatches = (actual, expected) => [...expected.keys()].filter((i) => !Object.is(actual[i], expected[i]));

/** Each value, each tie between two values, the float32s next to that tie, and NaNs with only low bits set. */
function hardToRound(values) {
  const ties = values.map((value, code) => (value + values[code + 1]) / 2);
  const bits = new Int32Array(ties.buffer);
  const besideTies = [-1, 1].map((step) => new Float32Array(bits.map((tie) => tie + step).buffer));
  const extremes = [65519.996, 65520, 65536, -65520, 1e30, 3.39e38, 3.4e38, 1e-30, -1e-45];
  const all = Float32Array.from([0, 0, ...extremes].concat(...[values, ties, ...besideTies].map((list) => [...list])));
  new Uint32Array(all.buffer).set([0x7f800001, 0xffffffff]);
  return all;
}

const TYPES = ["float16", "bfloat16"].map((dtype) => {
  const { encode, decode } = SMALL_FLOATS[dtype];
  const values = Float32Array.from(CODES, decode);
  const floats = hardToRound(values);
  return { dtype, values, floats, rounded: floats.map((value) => decode(encode(value))) };
});

test.each(MACHINES)(
  "every code is read exactly, and a store rounds to the nearest, with ties to even (%j)",
  (style) => {
    const bench = new Bench(style);
    const expected = TYPES.flatMap(({ values, rounded }) => [values, rounded]);
    const all = bench.output("float32", [expected.reduce((sum, { length }) => sum + length, 0)]);
    const starts = [];
    let end = 0;
    const readBack = (halves) => {
      copy(bench.schedule, halves, sliceLayout(all, 0, end, halves.shape[0]));
      starts.push(end);
      end += halves.shape[0];
    };
    for (const { dtype, floats } of TYPES) {
      readBack(asHalves(bench.input(Tensor.from(CODES)), dtype));
      const stored = asHalves(bench.output("uint16", [floats.length]), dtype);
      copy(bench.schedule, bench.input(Tensor.from(floats)), stored);
      readBack(stored);
    }
    const { data } = bench.result(all);
    expect(expected.map((values, i) => mismatches(data.subarray(starts[i]), values))).toEqual([[], [], [], []]);
  },
);
