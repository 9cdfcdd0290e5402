import fc from "fast-check";
import { expect, test } from "vitest";
import { matmul } from "../../../src/backends/cpu/generators/product.ts";
import * as D from "../../../src/dims/index.ts";
import { range } from "../../../src/tensor/shape.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor } from "../../support/tensors.js";
import { biasAndResidual } from "./epilogue.js";
import { Bench, styles, tabulate } from "./harness.js";

/** An operand whose axes lie in this order, from outermost to innermost. Its matrix axis `kept` is never symbolic. */
function operand(bench, tensor, order, kept) {
  const view = bench.input(tensor.transpose(order), { fixed: [order.indexOf(kept)] });
  return D.permuteLayout(
    view,
    order.map((_, axis) => order.indexOf(axis)),
  );
}

function check(style, [a, orderOfA], [b, orderOfB], fused) {
  const bench = new Bench(style);
  const shape = a.shape.with(-1, b.shape.at(-1));
  const [row, column] = [shape.length - 2, shape.length - 1];
  const { epilogue, finish = (sum) => sum } = fused ? biasAndResidual(bench, shape, column) : {};
  const output = bench.output("float32", shape, { fixed: [row, column] });
  matmul(bench.schedule, {
    a: operand(bench, a, orderOfA, row),
    b: operand(bench, b, orderOfB, column),
    output,
    epilogue,
  });
  expect(bench.schedule.launches.map(({ kernel }) => kernel.name)).not.toContain("copy");
  const terms = range(a.shape.at(-1));
  const dot = (index) => terms.reduce((sum, d) => sum + a.get(...index.with(-1, d)) * b.get(...index.with(-2, d)), 0);
  const expected = tabulate(shape, (index) => finish(dot(index), index));
  assertClose(bench.result(output), expected, { atol: 1e-6 * (terms.length + 1) });
}

test("a sum over the rows of both operands packs neither", () => {
  const sizes = fc.tuple(fc.constantFrom(4, 12), fc.constantFrom(0, 1, 7, 256, 530), fc.constantFrom(3, 29, 32));
  const symbolic = fc.constantFrom("nothing", "extents");
  fc.assert(
    fc.property(styles, symbolic, sizes, fc.boolean(), (style, symbolic, [m, d, n], fused) => {
      const a = [seededTensor([m, d]), [1, 0]];
      check({ ...style, layout: "dense", symbolic }, a, [seededTensor([d, n], { seed: 2 }), [0, 1]], fused);
    }),
    { numRuns: 25 },
  );
});

test("a batch of tiny products packs nothing, in any layout", () => {
  const sizes = fc.tuple(fc.constantFrom(2, 16, 37), fc.constantFrom(1, 3), fc.nat(9), fc.constantFrom(1, 3, 7));
  fc.assert(
    fc.property(styles, sizes, fc.boolean(), (style, [channels, lines, d, n], fused) => {
      const a = seededTensor([channels, 1, 1, d]).broadcastTo([channels, lines, 1, d]);
      const b = seededTensor([channels, lines, d, n], { seed: 2 });
      const channelsLast = [1, 2, 3, 0];
      check(style, [a, channelsLast], [b, channelsLast], fused);
    }),
    { numRuns: 25 },
  );
});
