import fc from "fast-check";
import { test } from "vitest";
import { attention } from "../../../src/backends/cpu/generators/attention.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { assertClose } from "../../support/close.js";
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
