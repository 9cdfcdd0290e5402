/** What one run on the GPU leaves for the next, and what its caller may do in the meantime. */
import { afterEach, describe, expect, test, vi } from "vitest";
import { USAGE } from "../../../src/backends/webgpu/gpu.ts";
import { Mirror } from "../../../src/backends/webgpu/memory/mirror.ts";
import { Fact } from "../../../src/graph/fact.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { onBackend } from "../../../src/runtime/compile.ts";
import { tensorToBytes } from "../../../src/tensor/bytes.ts";
import { LazyTensor } from "../../../src/tensor/lazy.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { loop, scan } from "../../support/control.js";
import { gpu } from "../../support/gpu.js";
import { buildModel } from "../../support/graphs.js";
import { seededTensor } from "../../support/tensors.js";
import { backendWith } from "./harness.js";

const runnableOf = async (model, limits) => (await onBackend(model, () => backendWith(limits))).runnable;

const spyOnDevice = (method) => vi.spyOn(Object.getPrototypeOf(gpu.device), method);

afterEach(() => vi.restoreAllMocks());

describe.skipIf(!gpu)("runs", () => {
  test("a caller may change the inputs of a loop whose turns are still to come", async () => {
    // Det has no kernel, so the host counts the turns.
    const model = buildModel({ rows: ["n", 1, 1], shift: [1, 1] }, (g, { rows, shift }) =>
      scan(g, { scanned: [rows], captures: [shift] }, (inner, [row], [outer]) => [
        inner.op("Det", [inner.op("Sub", [row, outer])]),
      ]),
    );
    const runnable = await runnableOf(model);
    for (let round = 0; round < 2; round++) {
      const inputs = [Tensor.from([10, 20, 30], [3, 1, 1], "float32"), Tensor.from([1], [1, 1], "float32")];
      const running = runnable.run(inputs);
      for (const { data } of inputs) data.fill(0);
      expect([...(await running)[0].data]).toEqual([9, 19, 29]);
    }
    runnable.release();
  });

  test("a lack of memory in a run that is refused does not fail the next one", async () => {
    const model = buildModel({ x: ["n"] }, (g, { x }) => g.op("Neg", [x]));
    const runnable = await runnableOf(model, { maxBindingBytes: 256 });
    const { popErrorScope } = Object.getPrototypeOf(gpu.device);
    spyOnDevice("popErrorScope").mockImplementationOnce(() =>
      popErrorScope.call(gpu.device).then(() => ({ message: "full" })),
    );
    await expect(async () => runnable.run([Tensor.zeros([65])])).rejects.toThrow("over this GPU's limit");
    expect([...(await runnable.run([Tensor.from([1], [1], "float32")]))[0].data]).toEqual([-1]);
    runnable.release();
  });

  test("the cache of a loop's body is freed with the session", async () => {
    const model = buildModel(
      { past: ["held", 4], row: [1, 4], trips: Fact.tensor("int64", []) },
      (g, { past, row, trips }) =>
        loop(g, { trips, state: [past], captures: [row] }, (inner, [, condition, state], [outer]) => [
          condition,
          inner.op("Concat", [state, inner.op("Sub", [outer, inner.op("ReduceMax", [state, [0]])])], { axis: 0 }),
        ]),
    );
    const made = spyOnDevice("createBuffer");
    const runnable = await runnableOf(model);
    const inputs = [seededTensor([2, 4]), seededTensor([1, 4], { seed: 2 }), Tensor.scalar(3n)];
    const sample = gpu.device.createBuffer({ size: 4, usage: USAGE.storage });
    const destroyed = vi.spyOn(Object.getPrototypeOf(sample), "destroy");
    sample.destroy();
    const [result] = await runnable.run(inputs);
    runnable.release();
    expect(LazyTensor.sourceOf(result)).toBeInstanceOf(Mirror);
    assertClose(result, interpret(model, inputs)[0]);
    expect(made.mock.results.filter(({ value }) => !destroyed.mock.contexts.includes(value))).toEqual([]);
  });

  test.each(["float32", "float16"])(
    "a %s cache can be sent on by its new entries alone, as a worker does",
    async (dtype) => {
      const model = buildModel(
        { past: Fact.tensor(dtype, [2, "held", 4]), x: Fact.tensor(dtype, [2, "count", 4]) },
        (g, { past, x }) => g.op("Concat", [past, x], { axis: 1 }),
      );
      const runnable = await runnableOf(model);
      const entries = (count) => seededTensor([2, count, 4], { dtype, seed: count });
      const [empty] = await runnable.run([entries(0), entries(0)]);
      const [first] = await runnable.run([empty, entries(3)]);
      const [second] = await runnable.run([first, entries(1)]);
      const [early, past, present] = [empty, first, second].map(LazyTensor.sourceOf);
      const { axis, bytes } = present.entriesAfter(past);
      expect([axis, bytes]).toEqual([1, tensorToBytes(entries(1))]);
      expect(present.entriesAfter(early)).toBeUndefined();
      runnable.release();
      expect(second.data).toEqual(interpret(model, [entries(3), entries(1)])[0].data);
    },
  );
});
