import fc from "fast-check";
import { expect, test } from "vitest";
import { blockProduct } from "../../../src/backends/cpu/generators/block-product.ts";
import { NO_EPILOGUE } from "../../../src/backends/cpu/loops/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { seededBytes, seededTensor } from "../../support/tensors.js";
import { biasAndResidual } from "./epilogue.js";
import { Bench, FLAVOURS, styles, tabulate } from "./harness.js";

/** Each block of each row as a multiple of 1/127 of its greatest magnitude. */
function roundedBlocks(a, blockSize) {
  const [, depth] = a.shape;
  return tabulate(a.shape, ([row, d]) => {
    const start = d - (d % blockSize);
    const block = range(Math.min(blockSize, depth - start)).map((i) => Math.abs(a.get(row, start + i)));
    const greatest = Math.max(...block);
    const scaled = Math.fround(a.get(row, d) * Math.fround(127 / greatest));
    const nearestEven = Math.fround(scaled + 1.5 * 2 ** 23) - 1.5 * 2 ** 23;
    return greatest === 0 ? 0 : (nearestEven * greatest) / 127;
  });
}

/** Runs a product of `a` with `fields`, which are [padded depth, n]. Gives its result, and what plain loops give. */
function multiply(bench, a, fields, { bits, blockSize, zeroType, mayRoundRows, hasEpilogue }) {
  const [[m, depth], [room, n]] = [a.shape, fields.shape];
  const perWord = 32 / bits;
  const packed = ([word, j]) =>
    range(perWord).reduce((all, i) => all | (fields.get(word * perWord + i, j) << (i * bits)), 0);
  const perBlock = [room / blockSize, n];
  const scales = seededTensor(perBlock, { seed: 3, low: -(2 ** -bits), high: 2 ** -bits });
  const zeros = zeroType && seededTensor(perBlock, { seed: 4, dtype: zeroType, low: 0, high: 2 ** bits });
  const constant = (tensor) => tensor && bench.input(tensor, { constant: true });
  const plain = { epilogue: NO_EPILOGUE, finish: (sum) => sum };
  const { epilogue, finish } = hasEpilogue ? biasAndResidual(bench, [m, n], 1, { fixed: [1] }) : plain;
  const output = bench.output("float32", [m, n], { fixed: [1] });
  blockProduct(bench.schedule, {
    a: bench.input(a, { fixed: [1] }),
    words: constant(tabulate([room / perWord, n], packed, "int32")),
    scales: constant(scales),
    zeros: constant(zeros),
    ...{ bits, depth, blockSize, mayRoundRows, output, epilogue },
  });
  const rows = (mayRoundRows ? roundedBlocks(a, blockSize) : a).data;
  const weights = tabulate([n, depth], ([j, d]) => {
    const block = Math.floor(d / blockSize);
    return (fields.get(d, j) - (zeros?.get(block, j) ?? 2 ** (bits - 1))) * scales.get(block, j);
  }).data;
  const expected = tabulate([m, n], ([i, j]) => {
    let sum = 0;
    for (let d = 0; d < depth; d++) sum += rows[i * depth + d] * weights[j * depth + d];
    return finish(sum, [i, j]);
  });
  return [bench.result(output), expected];
}

const cases = fc.record({
  m: fc.constantFrom(0, 1, 2, 3, 11),
  n: fc.constantFrom(1, 8, 19, 70),
  depth: fc.constantFrom(1, 16, 37, 96, 270),
  bits: fc.constantFrom(2, 4, 8),
  blockSize: fc.constantFrom(16, 32, 64, 512),
  zeroType: fc.constantFrom(undefined, "uint8", "float32"),
  mayRoundRows: fc.boolean(),
  hasEpilogue: fc.boolean(),
});

test("a block product equals the plain loops, on rows that are floats or are rounded to 8 bits", () => {
  fc.assert(
    fc.property(styles, cases, (style, { m, n, depth, ...format }) => {
      const { bits, blockSize } = format;
      const room = blockSize * Math.ceil(depth / blockSize);
      const fields = seededTensor([room, n], { dtype: "uint8", low: 0, high: 2 ** bits });
      assertClose(...multiply(new Bench(style), seededTensor([m, depth], { seed: 2 }), fields, format), { atol: 1e-4 });
    }),
    { numRuns: 40 },
  );
});

/** NEON's `sdot` is stood in for by plain C. */
const SIGNED_DOT = { flavour: { target: { lanes: 4, accumulators: 24, integerTile: "signedQuads" }, flags: [] } };
const NATIVES = hasCompiler ? [...FLAVOURS.slice(0, 2), SIGNED_DOT] : [];
const DEVICES = [{}, { target: { hasSmallDot: false } }, ...NATIVES.map((native) => ({ native }))];

test.each(DEVICES)("no integer sum overflows at the extremes, on %j", (style) => {
  const a = tabulate([7, 128], ([row, d]) => [1, -1, (-1) ** d, (-1) ** (d >> 1), (-1) ** (d >> 2), 0, 1e-42][row]);
  const fields = tabulate([128, 4], ([d, j]) => 15 * [0, 1, d % 2, (d >> 2) % 2][j], "uint8");
  const format = { bits: 4, blockSize: 64, mayRoundRows: true };
  const [actual, expected] = multiply(new Bench(style), a, fields, format);
  assertClose(actual, Tensor.from(expected.data.fill(0, 24), [7, 4]), { atol: 1e-5 });
});

test("a value that is not finite spoils its own rounded row, and no other", () => {
  const a = tabulate([3, 40], ([row, d]) => (d === 35 ? [Number.NaN, Infinity, 1][row] : 0.5));
  const [actual] = multiply(new Bench(), a, seededBytes([64, 2], "uint8"), {
    bits: 8,
    blockSize: 32,
    mayRoundRows: true,
  });
  expect([...actual.data].map(Number.isFinite)).toEqual([false, false, false, false, true, true]);
});

test.each([false, true])("rows may fill several tasks (rounded: %s)", (mayRoundRows) => {
  const fields = seededTensor([64, 9], { dtype: "uint8", low: 0, high: 16 });
  const format = { bits: 4, blockSize: 32, mayRoundRows };
  assertClose(...multiply(new Bench({ symbolic: "extents" }), seededTensor([258, 50]), fields, format), { atol: 1e-4 });
});
