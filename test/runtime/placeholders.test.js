import { expect, test } from "vitest";
import { cpuCapabilities } from "../../src/backends/cpu/capabilities.ts";
import { WASM_TARGET } from "../../src/backends/cpu/wasm/device.ts";
import { InputError } from "../../src/errors.ts";
import { callsOf } from "../../src/plan/plan.ts";
import { compile, planned } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";

const INPUTS = { past: ["batch", "held", 4], x: ["batch", "count", 4] };
const past = Tensor.zeros([0, 0, 4]);
const x = Tensor.from(
  Float32Array.from({ length: 24 }, (_, i) => i),
  [2, 3, 4],
);
const flattened = (g, value) => g.op("Reshape", [value, Tensor.from([0n, -1n], [2], "int64")]);

test("a Concat of an empty cache whose batch is 0 runs as kernels", async () => {
  const model = buildModel(INPUTS, (g, { past, x }) => flattened(g, g.op("Concat", [past, x], { axis: 1 })));
  const plan = planned(model, cpuCapabilities(WASM_TARGET)).variants.planFor([past, x]);
  expect(callsOf(plan).map(({ kind }) => kind)).not.toContain("interpret");
  const session = await compile(model);
  const [y] = Object.values(await session.run({ past, x }));
  expect([y.shape, y.data]).toEqual([[2, 12], x.data]);
  session.release();
});

test("a model that cannot run on such a cache blames the feeds", async () => {
  const session = await compile(buildModel(INPUTS, (g, { past, x }) => [flattened(g, past), g.op("Neg", [x])]));
  for (let run = 0; run < 2; run++) await expect(session.run({ past, x })).rejects.toThrow(InputError);
  session.release();
});
