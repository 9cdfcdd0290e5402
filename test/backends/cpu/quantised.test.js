import fc from "fast-check";
import { test } from "vitest";
import { integerConv, integerMatmul } from "../../../src/backends/cpu/generators/integer-products.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { seededBytes } from "../../support/tensors.js";
import { Bench, FLAVOURS, styles, tabulate } from "./harness.js";

const FEW = { numRuns: Math.ceil(fc.readConfigureGlobal().numRuns / 3) };

const sumOver = (count, term) => range(count).reduce((sum, d) => sum + term(d), 0);

/** The tiles of quads need C. They are also tried in plain C, so that every machine tests them. */
const inPlainC = (integerTile) => ({ flavour: { target: { lanes: 4, accumulators: 12, integerTile }, flags: [] } });
const TILES = [undefined, ...(hasCompiler ? [FLAVOURS[0], inPlainC("byteQuads"), inPlainC("signedQuads")] : [])];
const EXACT = { rtol: 0, atol: 0 };
const SUMS = { formula: F.input(0, "int32"), inputs: [] };
const bytes = fc.constantFrom("int8", "uint8");

/** A zero point of a tensor's type is absent, constant or fed. */
const zeroForms = fc.constantFrom("none", "constant", "fed");
const zeroView = (bench, form, zero, fixed) =>
  form === "none" ? undefined : bench.input(zero, { fixed, constant: form === "constant" });

function checkProduct(style, { a, zero, form = "fed", b, weightZero = 0, constant = false }) {
  const bench = new Bench(style);
  const shape = [a.shape[0], b.shape[1]];
  const output = bench.output("int32", shape);
  const inputZero = zeroView(bench, form, zero, [1]);
  const operands = { a: bench.input(a), b: bench.input(b, { constant }) };
  integerMatmul(bench.schedule, { ...operands, inputZero, weightZero, output, epilogue: SUMS });
  const centred = (i, d) => a.get(i, d) - (inputZero ? zero.get(i, 0) : 0);
  const dot = ([i, j]) => sumOver(b.shape[0], (d) => centred(i, d) * (b.get(d, j) - weightZero));
  assertClose(bench.result(output), tabulate(shape, dot, "int32"), EXACT);
}

/** Each native case is a C build, so each tile gets a few cases. */
const runsOn = (native) => (native ? { numRuns: Math.ceil(FEW.numRuns / 3) } : FEW);

test.each(TILES)("a product of bytes equals the plain loops on %j", (native) => {
  const cases = fc.record({
    types: fc.tuple(bytes, bytes),
    sizes: fc.tuple(fc.nat(14), fc.oneof(fc.nat(21), fc.constant(8)), fc.nat(70)),
    form: zeroForms,
    weightZero: fc.constantFrom(0, 3, 128),
    constant: fc.boolean(),
  });
  fc.assert(
    fc.property(styles, cases, (style, { types: [p, q], sizes: [m, d, n], ...rest }) => {
      const operands = { a: seededBytes([m, d], p), zero: seededBytes([m, 1], p, 2), b: seededBytes([d, n], q, 3) };
      checkProduct({ ...style, native }, { ...operands, ...rest });
    }),
    runsOn(native),
  );
});

test.each(TILES)("a convolution of bytes equals the plain loops on %j", (native) => {
  const positive = (max) => fc.integer({ min: 1, max });
  const cases = fc.record({
    types: fc.tuple(bytes, bytes),
    sizes: fc.tuple(positive(2), fc.oneof(positive(7), fc.constant(8)), positive(5), positive(3)),
    pad: fc.nat(2),
    stride: positive(2),
    form: zeroForms,
    weightZero: fc.constantFrom(0, 3, 128),
    constant: fc.boolean(),
  });
  fc.assert(
    fc.property(styles, cases, (style, { types: [p, q], sizes, pad, stride, form, weightZero, constant }) => {
      const [groups, channels, filters, window] = sizes;
      const length = 6;
      const x = seededBytes([2, groups * channels, length], p);
      const w = seededBytes([groups * filters, channels, window], q, 3);
      const zero = seededBytes([], p, 2);
      const shape = [2, groups * filters, Math.floor((length + 2 * pad - window) / stride) + 1];

      const bench = new Bench({ ...style, native });
      const output = bench.output("int32", shape, { fixed: [1] });
      const inputZero = zeroView(bench, form, zero, []);
      const input = bench.input(x, { fixed: [1] });
      const weights = bench.input(w, { constant, fixed: [0, 1, 2] });
      const sliding = { strides: [stride], dilations: [1], padsBefore: [pad], groups };
      integerConv(bench.schedule, { ...sliding, input, inputZero, weights, weightZero, output, epilogue: SUMS });

      const centred = (n, c, at) => (at < 0 || at >= length ? 0 : x.get(n, c, at) - (inputZero ? zero.get() : 0));
      const dot = ([n, m, i]) =>
        sumOver(channels, (c) =>
          sumOver(window, (tap) => {
            const value = centred(n, Math.floor(m / filters) * channels + c, i * stride - pad + tap);
            return value * (w.get(m, c, tap) - weightZero);
          }),
        );
      assertClose(bench.result(output), tabulate(shape, dot, "int32"), EXACT);
    }),
    runsOn(native),
  );
});

test.each([...TILES, ...(hasCompiler ? [FLAVOURS[1]] : [])])("the greatest terms do not saturate on %j", (native) => {
  const filled = (value, shape, dtype) => Tensor.scalar(value, dtype).broadcastTo(shape).copy();
  const [a, zero] = [filled(255, [1, 1001], "uint8"), filled(0, [1, 1], "uint8")];
  checkProduct({ native }, { a, zero, b: filled(-128, [1001, 3], "int8") });
});
