import fc from "fast-check";
import { test } from "vitest";
import { blockProduct } from "../../../src/backends/cpu/generators/block-product.ts";
import { integerMatmul } from "../../../src/backends/cpu/generators/integer-products.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { seededBytes, seededTensor } from "../../support/tensors.js";
import { biasAndResidual } from "./epilogue.js";
import { Bench, FLAVOURS, styles, tabulate } from "./harness.js";

const FEW = { numRuns: Math.ceil(fc.readConfigureGlobal().numRuns / 3) };

const sumOver = (count, term) => range(count).reduce((sum, d) => sum + term(d), 0);

function checkPairs(style, a, zero, b, constant = false) {
  const bench = new Bench(style);
  const shape = [a.shape[0], b.shape[1]];
  const output = bench.output("int32", shape);
  const offset = b.dtype === "uint8" ? 128 : 0;
  integerMatmul(bench.schedule, {
    a: bench.input(a),
    inputZero: bench.input(zero, { fixed: [1] }),
    b: bench.input(b, { constant }),
    weightZero: offset,
    output,
    epilogue: { formula: F.input(0, "int32"), inputs: [] },
  });
  const dot = ([i, j]) => sumOver(b.shape[0], (d) => (a.get(i, d) - zero.get(i, 0)) * (b.get(d, j) - offset));
  assertClose(bench.result(output), tabulate(shape, dot, "int32"), { rtol: 0, atol: 0 });
}

test("a product of pairs equals the plain loops", () => {
  const bytes = fc.constantFrom("int8", "uint8");
  fc.assert(
    fc.property(
      styles,
      bytes,
      bytes,
      fc.nat(14),
      fc.nat(21),
      fc.nat(70),
      fc.boolean(),
      (style, p, q, m, d, n, constant) =>
        checkPairs(style, seededBytes([m, d], p), seededBytes([m, 1], p, 2), seededBytes([d, n], q, 3), constant),
    ),
    FEW,
  );
});

test.each([undefined, ...(hasCompiler ? FLAVOURS.slice(0, 2) : [])])(
  "the greatest terms do not saturate on %j",
  (native) => {
    const filled = (value, shape, dtype) => Tensor.scalar(value, dtype).broadcastTo(shape).copy();
    checkPairs(
      { native },
      filled(255, [1, 1001], "uint8"),
      filled(0, [1, 1], "uint8"),
      filled(-128, [1001, 3], "int8"),
    );
  },
);

test("a product with packed fields equals the plain loops", () => {
  const cases = fc.record({
    bits: fc.constantFrom(2, 4, 8),
    blockSize: fc.constantFrom(16, 32),
    length: fc.integer({ min: 1, max: 7 }),
    m: fc.oneof(fc.nat(3), fc.nat(14), fc.constant(194)),
    n: fc.integer({ min: 1, max: 40 }),
    zeroType: fc.constantFrom(undefined, "uint8", "float32"),
  });
  fc.assert(
    fc.property(styles, cases, (style, { bits, blockSize, length, m, n, zeroType }) => {
      const [perWord, depth] = [32 / bits, (32 / bits) * length];
      const byBlock = [Math.ceil(depth / blockSize), n];
      const [a, scales] = [seededTensor([m, depth]), seededTensor(byBlock, { low: -0.01, high: 0.01 })];
      const words = seededTensor([length, n], { dtype: "int32", low: -(2 ** 31), high: 2 ** 31 - 1 });
      const zeros = zeroType && seededTensor(byBlock, { dtype: zeroType, low: 0, high: 2 ** bits - 1, seed: 2 });
      const weight = (d, j) => {
        const field = (words.get(Math.floor(d / perWord), j) >> (bits * (d % perWord))) & (2 ** bits - 1);
        const block = Math.floor(d / blockSize);
        return (field - (zeros?.get(block, j) ?? 2 ** (bits - 1))) * scales.get(block, j);
      };

      const bench = new Bench(style);
      const stored = (tensor) => tensor && bench.input(tensor, { constant: true });
      const { epilogue, finish } = biasAndResidual(bench, [m, n], 1);
      const output = bench.output("float32", [m, n]);
      const weights = { words: stored(words), scales: stored(scales), zeros: stored(zeros), bits, depth, blockSize };
      blockProduct(bench.schedule, { ...weights, a: bench.input(a), output, epilogue });
      const expected = tabulate([m, n], ([i, j]) =>
        finish(
          sumOver(depth, (d) => a.get(i, d) * weight(d, j)),
          [i, j],
        ),
      );
      assertClose(bench.result(output), expected, { atol: 1e-6 * depth });
    }),
    FEW,
  );
});
