import fc from "fast-check";
import { test } from "vitest";
import { blend } from "../../../src/backends/cpu/generators/resample.ts";
import { range } from "../../../src/tensor/shape.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor, shapes } from "../../support/tensors.js";
import { Bench, styles, tabulate } from "./harness.js";

test("blend equals the plain loops", () => {
  const inputs = shapes({ minRank: 1, maxRank: 3, minSize: 1, maxSize: 18 });
  fc.assert(
    fc.property(styles, inputs, fc.nat(), fc.nat(35), fc.constantFrom(2, 4), (style, shape, pick, length, taps) => {
      const axis = pick % shape.length;
      const [x, weights] = [seededTensor(shape), seededTensor([length, taps], { seed: 2 })];
      const indices = seededTensor([length, taps], { dtype: "int32", low: 0, high: shape[axis] });
      const bench = new Bench(style);
      const [input, output] = [bench.input(x), bench.output("float32", shape.with(axis, length))];
      bench.layout = "dense";
      const table = (tensor) => bench.input(tensor, { constant: true });
      blend(bench.schedule, { input, axis, indices: table(indices), weights: table(weights), output });
      const term = (index, tap) =>
        weights.get(index[axis], tap) * x.get(...index.with(axis, indices.get(index[axis], tap)));
      const element = (index) => range(taps).reduce((sum, tap) => sum + term(index, tap), 0);
      assertClose(bench.result(output), tabulate(shape.with(axis, length), element), { atol: 1e-5 });
    }),
  );
});
