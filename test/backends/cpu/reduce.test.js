import fc from "fast-check";
import { test } from "vitest";
import { normalise, reduce, softmax } from "../../../src/backends/cpu/generators/reduce.ts";
import { forEachIndex, range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor, shapes } from "../../support/tensors.js";
import { biasAndResidual } from "./epilogue.js";
import { Bench, styles, tabulate, withSpecialValues } from "./harness.js";

const cases = fc
  .oneof(shapes({ minRank: 1, maxRank: 3, maxSize: 9 }), fc.constantFrom([3, 523], [301, 37], [2, 3, 4, 5]))
  .chain((shape) => fc.tuple(styles, fc.constant(shape), fc.subarray(range(shape.length))))
  .map(([style, shape, axes]) => ({ style, axes, x: withSpecialValues(seededTensor(shape), style.seed) }));

const keptShape = (shape, axes) => shape.map((extent, axis) => (axes.includes(axis) ? 1 : extent));

/** A function from an index to `summarise` of the line through it. */
function perLine(x, axes, summarise) {
  const keyOf = (index) => String(index.filter((_, axis) => !axes.includes(axis)));
  const lines = new Map();
  forEachIndex(keptShape(x.shape, axes), (index) => lines.set(keyOf(index), []));
  forEachIndex(x.shape, (index) => lines.get(keyOf(index)).push(x.get(...index)));
  const summaries = new Map([...lines].map(([key, values]) => [key, summarise(values)]));
  return (index) => summaries.get(keyOf(index));
}

const sum = (values) => values.reduce((a, b) => a + b, 0);
const mean = (values) => sum(values) / values.length;
const max = (values) => Math.max(...values);
const PLAIN = {
  sum,
  mean,
  max,
  min: (values) => Math.min(...values),
  prod: (values) => values.reduce((a, b) => a * b, 1),
};

test("reductions equal the plain loops", () => {
  fc.assert(
    fc.property(cases, fc.constantFrom(...Object.keys(PLAIN)), ({ style, axes, x }, kind) => {
      // Factors near 1 keep a long product from underflowing in one order and not in another.
      const values = kind === "prod" ? tabulate(x.shape, (index) => 1 + x.get(...index) / 64) : x;
      const bench = new Bench(style);
      const shape = keptShape(x.shape, axes);
      const output = bench.output("float32", shape, { fixed: axes });
      reduce(bench.schedule, { operation: kind, input: bench.input(values), axes, output });
      assertClose(bench.result(output), tabulate(shape, perLine(values, axes, PLAIN[kind])), { atol: 5e-5 });
    }),
  );
});

test.each([1, 2])("a long sum of %i columns stays accurate", (columns) => {
  const rows = 300_000;
  const bench = new Bench({ symbolic: "extents" });
  const x = Tensor.from(new Float32Array(rows * columns).fill(0.1), [rows, columns]);
  const output = bench.output("float32", [1, columns], { fixed: [0, 1] });
  reduce(bench.schedule, { operation: "mean", input: bench.input(x, { fixed: [1] }), axes: [0], output });
  assertClose(bench.result(output), x.slice(0, 0, 1), { rtol: 2e-5, atol: 0 });
});

test("softmax equals the plain loops", () => {
  fc.assert(
    fc.property(cases, fc.boolean(), ({ style, axes: [axis = 0], x }, log) => {
      const bench = new Bench(style);
      const output = bench.output("float32", x.shape);
      softmax(bench.schedule, { input: bench.input(x), axis, log, output });
      const logOfTotal = perLine(x, [axis], (values) => {
        const greatest = max(values);
        return greatest + Math.log(sum(values.map((value) => Math.exp(value - greatest))));
      });
      const expected = tabulate(x.shape, (index) => (log ? Number : Math.exp)(x.get(...index) - logOfTotal(index)));
      assertClose(bench.result(output), expected, { atol: log ? 1e-6 : 0 });
    }),
  );
});

function checkNormalise({ style, axes, x }, subtractMean, atol = 1e-5) {
  const bench = new Bench(style);
  const epsilon = 1e-3;
  const output = bench.output("float32", x.shape);
  const { epilogue, finish } = biasAndResidual(bench, x.shape, x.rank - 1);
  normalise(bench.schedule, { input: bench.input(x), axes, epsilon, subtractMean, output, epilogue });
  const scalerAt = perLine(x, axes, (values) => {
    const centre = subtractMean ? mean(values) : 0;
    const spread = Math.sqrt(mean(values.map((value) => (value - centre) ** 2)) + epsilon);
    return (value) => (value - centre) / spread;
  });
  const expected = tabulate(x.shape, (index) => finish(scalerAt(index)(x.get(...index)), index));
  assertClose(bench.result(output), expected, { atol });
}

test("normalisation equals the plain loops", () => {
  fc.assert(fc.property(cases, fc.boolean(), checkNormalise));
});

test("a large mean does not swamp the variance", () => {
  checkNormalise({ axes: [1], x: seededTensor([2, 64], { low: 999, high: 1001 }) }, true, 1e-3);
});
