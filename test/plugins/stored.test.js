import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { scratch } from "../bin/process.js";
import { hasCompiler } from "../support/native.js";

/** Without a plugin, the model's own function says that org.test.Scale negates. */
const MODEL = {
  version: 1,
  opsets: { "": 21, "org.test": 1 },
  graph: {
    inputs: [{ name: "x", type: "float32[1]" }],
    outputs: ["y"],
    nodes: [{ op: "Scale", domain: "org.test", inputs: ["x"], outputs: ["y"] }],
  },
  functions: [
    {
      name: "Scale",
      domain: "org.test",
      opsets: { "": 21 },
      inputs: ["a"],
      outputs: ["b"],
      nodes: [{ op: "Neg", inputs: ["a"], outputs: ["b"] }],
    },
  ],
};

/** Runs on fresh modules, as a new process would. With a `factor`, a plugin's operator multiplies by it. */
async function runAfresh(path, factor) {
  vi.resetModules();
  const { addPlugin, F } = await import("../../src/index.ts");
  const { InferenceSession, Tensor } = await import("../../src/ort/index.ts");
  const signatures = [[1, "X:float32", "Y:float32", {}, {}]];
  const scale = { domain: "org.test", type: "Scale", signatures, formula: (_, x) => F.mul(x, factor) };
  if (factor) addPlugin({ name: "scale", operators: [scale] });
  const session = await InferenceSession.create(path, { executionProviders: ["native"], intraOpNumThreads: 1 });
  const { y } = await session.run({ x: new Tensor("float32", [1], [1]) });
  await session.release();
  return y.data[0];
}

test.skipIf(!hasCompiler)("a stored plan is never served under other plugins than those that made it", async () => {
  const folder = scratch();
  const path = join(folder, "model.json");
  writeFileSync(path, JSON.stringify(MODEL));
  vi.stubEnv("XDG_CACHE_HOME", folder).stubEnv("TGC_PLAN_CACHE", "on");
  onTestFinished(() => vi.unstubAllEnvs());
  const results = [];
  for (const factor of [2, undefined, 3]) results.push(await runAfresh(path, factor));
  expect(results).toEqual([2, -1, 3]);
});
