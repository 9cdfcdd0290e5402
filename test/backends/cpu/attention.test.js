import fc from "fast-check";
import { describe, test } from "vitest";
import { attention } from "../../../src/backends/cpu/generators/attention.ts";
import { NO_EPILOGUE } from "../../../src/backends/cpu/loops/formula.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { hasCompiler } from "../../support/native.js";
import { seededTensor, shapesBroadcastingTo } from "../../support/tensors.js";
import { biasAndResidual } from "./epilogue.js";
import { Bench, styles, tabulate, withSpecialValues } from "./harness.js";

const size = (...large) => fc.oneof(fc.integer({ min: 1, max: 9 }), fc.constantFrom(...large));
const cases = fc
  .tuple(fc.constantFrom([], [2], [2, 3], [0]), size(0, 16, 21, 70), size(0, 16, 37), size(16, 19), size(16, 37))
  .chain(([batch, queries, keys, ...head]) =>
    fc.tuple(fc.constant([batch, queries, keys, ...head]), shapesBroadcastingTo([...batch, queries, keys])),
  );

const sum = (count, term) => range(count).reduce((total, i) => total + term(i), 0);

test("attention equals the plain loops, with rows that are wholly masked", () => {
  fc.assert(
    fc.property(styles, cases, fc.boolean(), (style, [[batch, m, n, features, channels], maskShape], isGuarded) => {
      const bench = new Bench(style);
      const last = batch.length + 1;
      const q = withSpecialValues(seededTensor([...batch, m, features]), style.seed >> 1);
      const k = seededTensor([...batch, features, n], { seed: 2 });
      const v = seededTensor([n, channels], { seed: 3 }).broadcastTo([...batch, n, channels]);
      const mask = seededTensor(maskShape, { dtype: "bool", seed: 4 }).broadcastTo([...batch, m, n]);
      const [shape, weight] = [[...batch, m, channels], F.input(0, "float32")];
      const { epilogue, finish } = biasAndResidual(bench, shape, last, { fixed: [last] });
      const output = bench.output("float32", shape, { fixed: [last] });
      attention(bench.schedule, {
        queries: bench.input(q, { fixed: [last] }),
        keys: bench.input(k, { fixed: [last - 1] }),
        values: bench.input(v, { fixed: [last] }),
        scores: {
          formula: F.select(F.input(0, "bool"), F.mul(F.input(1, "float32"), 0.25), -Infinity),
          inputs: [bench.input(mask)],
        },
        weights: { formula: isGuarded ? F.select(F.eq(weight, weight), weight, 0) : weight, inputs: [] },
        output,
        epilogue,
      });

      const scores = tabulate([...batch, m, n], (index) => {
        const product = (d) => q.get(...index.with(last, d)) * k.get(...index.with(last - 1, d));
        return mask.get(...index) ? sum(features, product) / 4 : -Infinity;
      });
      const weights = tabulate(scores.shape, (index) => {
        const row = range(n).map((j) => scores.get(...index.with(last, j)));
        const greatest = Math.max(...row);
        const share = Math.exp(row[index[last]] - greatest) / sum(n, (j) => Math.exp(row[j] - greatest));
        return isGuarded ? share || 0 : share;
      });
      const expected = tabulate(shape, (index) =>
        finish(
          sum(n, (j) => weights.get(...index.with(last, j)) * v.get(...index.with(last - 1, j))),
          index,
        ),
      );
      assertClose(bench.result(output), expected, { atol: 1e-5 });
    }),
  );
});

/** Attention by heads that share their keys, where query i sees key j if first[i] ≤ j ≤ last[i]. */
function checkWindows(style, { m, n, first, last, penalty, spoil = (_, tensor) => tensor }) {
  const bench = new Bench(style);
  const [heads, size] = [2, 4];
  const q = seededTensor([heads, m, size]);
  const k = spoil("keys", seededTensor([n, size], { seed: 2 }));
  const v = spoil("values", seededTensor([n, size], { seed: 3 }));
  // The positions straddle 2^32, so both of their words count.
  const positions = (values, shape) =>
    Tensor.from(
      values.map((value) => 2n ** 32n - 40n + BigInt(value)),
      shape,
    ).broadcastTo([heads, m, n]);
  const bounds = [first, last].map((bound) => positions(range(m).map(bound), [m, 1]));
  const [low, high, key] = range(3).map((i) => F.input(i, "int64"));
  const mask = F.select(F.and(F.le(low, key), F.le(key, high)), F.constant(0, "float32"), penalty);
  const output = bench.output("float32", [heads, m, size], { fixed: [2] });
  attention(bench.schedule, {
    queries: bench.input(q, { fixed: [2] }),
    keys: bench.input(k.transpose([1, 0]).broadcastTo([heads, size, n]), { fixed: [1] }),
    values: bench.input(v.broadcastTo([heads, n, size]), { fixed: [2] }),
    scores: {
      formula: F.add(F.input(3, "float32"), mask),
      inputs: [...bounds, positions(range(n), [n])].map((tensor) => bench.input(tensor)),
    },
    weights: NO_EPILOGUE,
    output,
    epilogue: NO_EPILOGUE,
  });
  const expected = range(heads * m).flatMap((row) => {
    const [head, i] = [Math.floor(row / m), row % m];
    const maskAt = (j) => (first(i) <= j && j <= last(i) ? 0 : penalty);
    const scores = range(n).map((j) => Math.fround(sum(size, (d) => q.get(head, i, d) * k.get(j, d)) + maskAt(j)));
    const greatest = Math.max(...scores);
    const powers = scores.map((score) => Math.exp(score - greatest));
    return range(size).map((c) => sum(n, (j) => powers[j] * v.get(j, c)) / sum(n, (j) => powers[j]));
  });
  assertClose(bench.result(output), Tensor.from(expected, [heads, m, size]), { atol: 1e-5 });
}

test.each([-Infinity, -3e38])("a few queries see keys in several chunks, of which some are masked by %d", (penalty) => {
  const windows = { m: 2, n: 600, first: (i) => 300 * i, last: (i) => 200 + 400 * i, penalty };
  for (const layout of ["dense", "channels-last"]) checkWindows({ layout, symbolic: "extents" }, windows);
});

describe.each([{}, { native: {} }].slice(0, hasCompiler ? 2 : 1))("skipping masked keys, on %j", (style) => {
  const windows = { m: 19, n: 100, first: (i) => 40 + i, last: (i) => 45 + i, penalty: -Infinity };

  test("leaves the results as they were", () => checkWindows(style, windows));

  test.each([-Infinity, -3e38])("keeps all keys for a query that sees none, under %d", (penalty) =>
    checkWindows(style, { ...windows, penalty, last: (i) => (i === 3 ? 0 : 45 + i) }),
  );

  test.each([
    ["keys", Number.NaN, -Infinity],
    ["values", Infinity, -Infinity],
    ["keys", 1e6, -10000],
  ])("keeps %s that hold %d, which a mask of %d does not hide", (which, value, penalty) => {
    const spoil = (name, tensor) => (name === which ? Tensor.from(tensor.data.with(390, value), tensor.shape) : tensor);
    checkWindows(style, { ...windows, penalty, spoil });
  });
});
