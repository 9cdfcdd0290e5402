import fc from "fast-check";
import { test } from "vitest";
import { recurrence } from "../../../src/backends/cpu/generators/recurrence.ts";
import * as F from "../../../src/tensor/formula.ts";
import { range } from "../../../src/tensor/shape.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor } from "../../support/tensors.js";
import { Bench, styles, tabulate } from "./harness.js";

test("h = x + R·h equals the plain loops, in both directions and for sequences of any length", () => {
  const sizes = fc.tuple(fc.nat(6), fc.nat(3), fc.constantFrom(1, 5, 32, 37));
  fc.assert(
    fc.property(styles, sizes, (style, [batch, steps, hidden]) => {
      const shape = [2, batch, steps, hidden];
      const [x, r] = [seededTensor(shape), seededTensor([2, hidden, hidden], { low: -0.2, high: 0.2 })];
      const lengths = seededTensor([batch], { seed: style.seed, dtype: "int32", low: 0, high: steps + 1 });
      const rows = new Map();
      for (const direction of range(2)) {
        for (const b of range(batch)) {
          let h = new Array(hidden).fill(0);
          for (const t of direction ? range(lengths.get(b)).reverse() : range(lengths.get(b))) {
            h = h.map((_, j, all) =>
              all.reduce((sum, v, i) => sum + r.get(direction, j, i) * v, x.get(direction, b, t, j)),
            );
            rows.set(`${[direction, b, t]}`, h);
          }
        }
      }
      const bench = new Bench(style);
      const output = bench.output("float32", shape, { fixed: [0, 3] });
      const updates = [{ state: 0, formula: F.add(F.input(1, "float32"), F.input(2, "float32")) }];
      recurrence(bench.schedule, {
        backwards: [false, true],
        states: [{}],
        operands: [bench.input(x, { fixed: [0, 3] })],
        stages: [{ source: 0, weights: bench.input(r, { constant: true }), updates }],
        lengths: bench.input(lengths),
        output,
      });
      const expected = tabulate(shape, (index) => rows.get(`${index.slice(0, 3)}`)?.[index[3]] ?? 0);
      assertClose(bench.result(output), expected, { atol: 1e-5 });
    }),
    { numRuns: Number(process.env.RUNS ?? 40) },
  );
});
