import fc from "fast-check";
import { expect, test } from "vitest";
import { matmul } from "../../../src/backends/cpu/generators/product.ts";
import * as D from "../../../src/dims/index.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { seededTensor, shapes, shapesBroadcastingTo } from "../../support/tensors.js";
import { biasAndResidual } from "./epilogue.js";
import { Bench, ROUNDINGS, styles, tabulate } from "./harness.js";

function check(style, a, b, { constant = false, fused = false } = {}) {
  const bench = new Bench(style);
  const shape = a.shape.with(-1, b.shape.at(-1));
  const { epilogue, finish = (sum) => sum } = fused ? biasAndResidual(bench, shape, shape.length - 1) : {};
  const output = bench.output("float32", shape);
  matmul(bench.schedule, { a: bench.input(a), b: bench.input(b, { constant }), output, epilogue });
  const terms = range(a.shape.at(-1));
  const dot = (index) => terms.reduce((sum, d) => sum + a.get(...index.with(-1, d)) * b.get(...index.with(-2, d)), 0);
  const expected = tabulate(shape, (index) => finish(dot(index), index));
  assertClose(bench.result(output), expected, { atol: 1e-6 * (terms.length + 1) });
}

test("matmul equals the plain loops", () => {
  const batches = shapes({ maxRank: 2, maxSize: 3 }).chain((batch) =>
    fc.tuple(fc.constant(batch), shapesBroadcastingTo(batch), shapesBroadcastingTo(batch)),
  );
  const options = fc.record({ constant: fc.boolean(), fused: fc.boolean() });
  fc.assert(
    fc.property(styles, batches, fc.nat(10), fc.nat(9), fc.nat(45), options, (style, [batch, p, q], m, d, n, how) => {
      const a = seededTensor([...p, m, d]).broadcastTo([...batch, m, d]);
      check(style, a, seededTensor([...q, d, n], { seed: 2 }).broadcastTo([...batch, d, n]), how);
    }),
  );
});

test.each([
  [1, 300, 301],
  [2, 2100, 70],
  [3, 2100, 70],
  [263, 3, 270],
  [9, 2100, 35],
])("a %i by %i by %i product spans several blocks", (m, d, n) => {
  for (const symbolic of ["nothing", "extents"]) {
    check({ symbolic }, seededTensor([m, d]), seededTensor([d, n], { seed: 2 }), { fused: true });
  }
});

test.each([
  ["a deep product", 15, 1100, 150],
  ["a product whose operands are too large for the cache", 1700, 60, 70],
])("%s equals the plain loops on the native engine", (_, m, d, n) => {
  const style = { native: hasCompiler ? {} : undefined, symbolic: "extents" };
  const [a, b] = [seededTensor([m, d]), seededTensor([d, n], { seed: 2 })];
  const bench = new Bench(style);
  const output = bench.output("float32", [m, n], { fixed: [1] });
  matmul(bench.schedule, { a: bench.input(a, { fixed: [1] }), b: bench.input(b, { constant: true }), output });
  const [rows, columns] = [a.data, b.data];
  const terms = range(d);
  const dot = ([i, j]) => terms.reduce((sum, t) => sum + rows[i * d + t] * columns[t * n + j], 0);
  assertClose(bench.result(output), tabulate([m, n], dot), { atol: 1e-6 * d });
});

test("NaN and infinity reach only their own row and column", () => {
  const a = Tensor.from([Number.NaN, 1, 0, 2, Infinity, 1], [3, 2]);
  check({}, a, Tensor.from([1, -Infinity, 0, 2, 3, 4], [2, 3]));
});

test("equal products share a kernel, and a constant is packed once", () => {
  const bench = new Bench({ symbolic: "extents" });
  const b = bench.input(seededTensor([5, 16]), { constant: true });
  const outputs = [1, 2].map((seed) => {
    const output = bench.output("float32", [3, 16], { fixed: [1] });
    matmul(bench.schedule, { a: bench.input(seededTensor([3, 5], { seed }), { fixed: [1] }), b, output });
    return output;
  });
  const { launches } = bench.schedule;
  const written = launches.map(({ args }) => args.find(({ kind }) => kind === "write").buffer);
  expect(launches.map(({ kernel }) => kernel.name)).toEqual(["copy", "matmul", "matmul"]);
  expect(launches[1].kernel).toBe(launches[2].kernel);
  expect(written[0].role).toBe("constant");
  expect(written[2]).toBe(outputs[1].buffer);
});

test.each(ROUNDINGS.filter(({ native }) => native))("few rows stream a large B on one thread (%j)", (style) => {
  const streaming = { ...style, target: { hasOneThread: true } };
  check(streaming, seededTensor([2, 70]), seededTensor([70, 1450], { seed: 1 }), { constant: true });
});

test.each(ROUNDINGS)("sums go straight to an output of whole panels (%j)", (style) => {
  const [a, b] = [seededTensor([2, 15, 7]), seededTensor([2, 7, 128], { seed: 2 })];
  for (const layout of ["dense", "channels-last"]) check({ ...style, layout }, a, b);
});

test.each(ROUNDINGS)("Aᵀ × B of few columns and any number of rows needs no packing (%j)", (style) => {
  for (const [m, fused] of [
    [1, false],
    [29, false],
    [29, true],
  ]) {
    const bench = new Bench({ ...style, symbolic: "extents" });
    const n = 2 * bench.schedule.target.lanes;
    const [columns, b] = [seededTensor([3, 300, m]), seededTensor([3, 300, n], { seed: 2 })];
    const shape = [3, m, n];
    const output = bench.output("float32", shape, { fixed: [2] });
    const addend = seededTensor(shape, { seed: 3 });
    const formula = F.add(F.input(0, "float32"), F.input(1, "float32"));
    const epilogue = fused ? { formula, inputs: [bench.input(addend, { fixed: [2] })] } : undefined;
    const a = D.permuteLayout(bench.input(columns), [0, 2, 1]);
    matmul(bench.schedule, { a, b: bench.input(b, { fixed: [2] }), output, epilogue });
    expect(bench.schedule.launches).toHaveLength(1);
    const dot = ([h, i, j]) =>
      range(300).reduce((sum, t) => sum + columns.get(h, t, i) * b.get(h, t, j), fused ? addend.get(h, i, j) : 0);
    assertClose(bench.result(output), tabulate(shape, dot), { atol: 3e-4 });
  }
});

test.each(ROUNDINGS.filter(({ native }) => native))("a wide Aᵀ × B is packed only where it is deep (%j)", (style) => {
  const [m, n] = [264, 320];
  for (const depth of [256, 257]) {
    const bench = new Bench({ ...style, symbolic: "extents" });
    const [x, y] = [m, n].map((side, seed) => seededTensor([depth, side], { seed }));
    const [columns, b] = [x, y].map((tensor) => bench.input(tensor, { fixed: [1] }));
    const output = bench.output("float32", [m, n], { fixed: [0, 1] });
    matmul(bench.schedule, { a: D.permuteLayout(columns, [1, 0]), b, output });
    const sizes = new Map([[D.asSymbol(b.shape[0]).key, depth]]);
    const running = bench.schedule.launches.filter(({ tasks }) => D.evaluate(tasks, sizes) > 0);
    expect(running.some(({ kernel }) => kernel.name === "copy")).toBe(depth > 256 || bench.schedule.target.lanes < 16);
    const [left, right] = [x.data, y.data];
    const terms = range(depth);
    const dot = ([i, j]) => terms.reduce((sum, t) => sum + left[t * m + i] * right[t * n + j], 0);
    assertClose(bench.result(output), tabulate([m, n], dot), { atol: 1e-6 * depth });
  }
});
