/** Reductions and searches of lines that are long enough for a team to share. */
import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { gpu } from "../../support/gpu.js";
import { buildModel } from "../../support/graphs.js";
import { seededTensor } from "../../support/tensors.js";
import { expectLikeReference, PLAIN } from "./harness.js";

const CLOSE = { rtol: 1e-4, atol: 1e-4 };

describe.skipIf(!gpu)("lines", () => {
  test.each([{}, PLAIN])("softmax, normalisation and reductions, along and across memory (%j)", async (limits) => {
    const model = buildModel({ x: ["n", 300] }, (g, { x }) => [
      g.op("Softmax", [x], { axis: 1 }),
      g.op("LogSoftmax", [x], { axis: 0 }),
      g.op("LayerNormalization", [x, seededTensor([300])]),
      g.op("ReduceMean", [x, [0]]),
      g.op("ReduceMin", [x, [1]]),
    ]);
    const odd = seededTensor([5, 300]);
    odd.data.set([Number.NaN], 7);
    odd.data.fill(Number.NEGATIVE_INFINITY, 300, 700);
    await expectLikeReference(model, [[seededTensor([37, 300])], [odd]], { ...CLOSE, limits });
  });

  test("a long line is cut into parts, and so is the range of a dynamic quantiser", async () => {
    const model = buildModel({ x: [2, 20001] }, (g, { x }) => [
      g.op("ReduceMean", [x, [1]]),
      ...g.ops("DynamicQuantizeLinear", [x], {}, 3),
    ]);
    const names = await expectLikeReference(model, [[seededTensor([2, 20001], { high: 5 })]]);
    expect(names.filter((name) => name === "reduce")).toHaveLength(2);
  });

  test.each(["float32", "int64"])("searches of %s take the first of equals", async (dtype) => {
    const model = buildModel({ x: Fact.tensor(dtype, [3, "n"]) }, (g, { x }) => [
      g.op("ArgMax", [x], { axis: 1 }),
      g.op("ArgMin", [x], { axis: 1, select_last_index: 1 }),
      ...g.ops("TopK", [x, [40]], { largest: Number(dtype === "int64") }, 2),
      g.op("ReduceSum", [x, [1]]),
    ]);
    const runs = [40, 333].map((n) => [
      Tensor.from(
        seededTensor([3, n], { low: -9, high: 9 }).data.map((x) => Math.round(x) * 2 ** 33),
        [3, n],
        dtype,
      ),
    ]);
    await expectLikeReference(model, runs);
  });

  test("an index that does not fit 32 bits is refused, and named", async () => {
    const model = buildModel({ i: Fact.tensor("int64", [2]) }, (g, { i }) => g.op("Gather", [seededTensor([5, 2]), i]));
    const running = expectLikeReference(model, [[Tensor.from([-5n, 4n])], [Tensor.from([1n, 2n ** 32n])]]);
    await expect(running).rejects.toThrow("index 4294967296 is out of range for an axis of size 5");
  });
});
