import { expect, test } from "vitest";
import { benchmark } from "../../src/tasks/benchmark.ts";
import { gpu } from "../support/gpu.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

test.skipIf(!gpu)("a profile has only the kernels that had work, and marks a node that runs on the CPU", async () => {
  const model = buildModel({ x: ["m", 4] }, (g, { x }) => g.op("NonZero", [g.op("MatMul", [x, seededTensor([4, 3])])]));
  const { profile } = await benchmark(model, {
    engine: "webgpu",
    profile: true,
    runs: 1,
    feeds: { x: seededTensor([2, 4]) },
  });
  expect(profile.map(({ name }) => name)).toEqual(["upload", "matmul by rows", "download", "cpu"]);
});
