/** An adapter's limits, made small enough for small models to meet them. */
import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { gpu } from "../../support/gpu.js";
import { buildModel } from "../../support/graphs.js";
import { expectLikeReference, PLAIN } from "./harness.js";

const ramp = (count, dtype = "float32", start = 0) =>
  Tensor.from(
    range(count).map((i) => (start + i) % 101),
    [count],
    dtype,
  );

describe.skipIf(!gpu)("limits", () => {
  test.each(["float32", "float16", "uint8"])(
    "%s tensors that are too large for a binding are cut into pages",
    async (dtype) => {
      const model = buildModel({ x: Fact.tensor(dtype, [301]) }, (g, { x }) => g.op("Add", [x, ramp(301, dtype, 7)]));
      const limits = { ...PLAIN, maxBindingBytes: 256 * { float32: 4, float16: 2, uint8: 1 }[dtype] };
      await expectLikeReference(model, [[ramp(301, dtype)]], { limits });
    },
  );

  test("a tensor that outgrows a binding at run time is refused", async () => {
    const model = buildModel({ x: ["n"] }, (g, { x }) => g.op("Neg", [x]));
    const running = expectLikeReference(model, [[ramp(64)], [ramp(65)]], { limits: { maxBindingBytes: 256 } });
    await expect(running).rejects.toThrow("a tensor of 260 bytes is over this GPU's limit of 256");
  });

  test("operands share a binding where there are too many", async () => {
    const inputs = Object.fromEntries(range(6).map((i) => [`x${i}`, ["n"]]));
    const model = buildModel(inputs, (g, x) => Object.values(x).reduce((a, b) => g.op("Sub", [b, a])));
    const runs = [3, 70].map((count) => range(6).map((i) => ramp(count, "float32", i * i)));
    expect(await expectLikeReference(model, runs, { limits: { maxBindings: 4 } })).toContain("bundle");
  });

  test("small constants share a binding from the load on", async () => {
    const model = buildModel({ x: [5], y: [1] }, (g, { x, y }) =>
      range(4).reduce((sum, i) => g.op("Sub", [ramp(5, "float32", i * i), sum]), g.op("Mul", [x, y])),
    );
    const runs = [[ramp(5), ramp(1, "float32", 3)]];
    expect(await expectLikeReference(model, runs, { limits: { maxBindings: 4 } })).toEqual(["pointwise"]);
  });

  test("a formula may have more inputs than a function may have parameters", async () => {
    const model = buildModel({ x: [271, 3] }, (g, { x }) => {
      const [first, ...rows] = g.ops("Split", [x], { num_outputs: 271 }, 271);
      return range(18).reduce((sum, n) => g.op("Sum", [sum, ...rows.slice(15 * n, 15 * n + 15)]), first);
    });
    expect(await expectLikeReference(model, [[ramp(813).reshape([271, 3])]])).toEqual(["pointwise"]);
  });

  test("workgroups are folded into two axes where there are too many for one", async () => {
    const model = buildModel({ x: ["n"] }, (g, { x }) => g.op("Neg", [x]));
    await expectLikeReference(model, [[ramp(700)], [ramp(0)], [ramp(1)]], { limits: { maxWorkgroups: 4 } });
  });
});
