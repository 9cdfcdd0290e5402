import fc from "fast-check";
import { test } from "vitest";
import { elementwise } from "../../../src/backends/cpu/generators/interleaved.ts";
import * as D from "../../../src/dims/index.ts";
import * as F from "../../../src/tensor/formula.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor } from "../../support/tensors.js";
import { Bench, styles, tabulate } from "./harness.js";

test("a formula over interleaved pairs equals the plain loops", () => {
  const cases = fc.tuple(styles, fc.constantFrom(0, 1, 3), fc.constantFrom(1, 2, 5, 8, 21), fc.boolean());
  fc.assert(
    fc.property(cases, ([style, rows, pairs, isDense]) => {
      const bench = new Bench(isDense ? { ...style, layout: "dense" } : style);
      const shape = [rows, pairs, 2];
      const tensors = [shape, [pairs, 1], [2], [rows, 1, 1]].map((own, seed) =>
        seededTensor(own, { seed: seed + 1 }).broadcastTo(shape),
      );
      const views = tensors.map((tensor) => bench.input(tensor, { fixed: [2] }));
      const [x, perPair, perEntry, perRow, swapped] = [0, 1, 2, 3, 4].map((i) => F.input(i, "float32"));
      const output = bench.output("float32", shape, { fixed: [2] });
      elementwise(bench.schedule, {
        formula: F.add(F.mul(x, perPair), F.mul(F.sub(swapped, perRow), perEntry)),
        inputs: [...views, D.sliceLayout(views[0], 2, 1, 2, -1)],
        output,
      });
      const expected = tabulate(shape, (index) => {
        const [own, ofPair, ofEntry, ofRow] = tensors.map((tensor) => tensor.get(...index));
        return own * ofPair + (tensors[0].get(...index.with(2, 1 - index[2])) - ofRow) * ofEntry;
      });
      assertClose(bench.result(output), expected, { atol: 1e-5 });
    }),
    { numRuns: 50 },
  );
});
