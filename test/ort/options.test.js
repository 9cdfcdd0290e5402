/** Each option of onnxruntime works, is harmless to pass over, or is refused. */
import { existsSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { load } from "../../src/formats/load.ts";
import { InferenceSession, Tensor } from "../../src/ort/index.ts";
import { fixture, saved, scratch } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

const smallModel = () =>
  saved(buildModel({ x: ["n"] }, (g, { x }) => g.op("Relu", [g.op("Neg", [g.op("Identity", [x])])])));
const feeds = { x: new Tensor("float32", [-1, 2]) };

test.each([
  ["all", false],
  ["disabled", true],
])("optimizedModelFilePath writes the model, at the level %s", async (graphOptimizationLevel, keepsIdentity) => {
  const optimizedModelFilePath = join(scratch(), "copy.onnx");
  await InferenceSession.create(await smallModel(), { optimizedModelFilePath, graphOptimizationLevel });
  expect((await load(optimizedModelFilePath)).nodes.some(({ op }) => op.type === "Identity")).toBe(keepsIdentity);
  const { y0 } = await (await InferenceSession.create(optimizedModelFilePath)).run(feeds);
  expect(y0.data[0]).toBe(1);
});

test("the folder for external initializers is where data files are read", async () => {
  const path = fixture("traps/external_data_offsets/model.onnx");
  const inFolder = (folder) => ({ extra: { session: { model_external_initializers_file_folder_path: folder } } });
  const { outputNames } = await InferenceSession.create(readFileSync(path), inFolder(dirname(path)));
  expect(outputNames).toEqual((await InferenceSession.create(path)).outputNames);
  await expect(InferenceSession.create(path, inFolder(scratch()))).rejects.toThrow("weights.bin");
});

test.each([
  [{ enableProfiling: true }, "enableProfiling"],
  [{ preferredOutputLocation: { y0: "gpu-buffer" } }, "preferredOutputLocation"],
  [{ optimizedModelFilePath: "unwritten.ort" }, "optimizedModelFilePath"],
  [{ extra: { ep: { context_enable: "1" } } }, "extra.ep.context_enable"],
  [{ extra: { "session.debug_layout_transformation": true } }, "extra.session.debug_layout_transformation"],
])("%j is refused", async (options, name) => {
  await expect(InferenceSession.create(await smallModel(), options)).rejects.toThrow(
    `cannot honour the option ${name}`,
  );
  expect(existsSync("unwritten.ort")).toBe(false);
});

test("options that only tune onnxruntime, or are switched off, are accepted", async () => {
  const session = await InferenceSession.create(await smallModel(), {
    enableProfiling: false,
    enableMemPattern: false,
    executionMode: "parallel",
    preferredOutputLocation: "cpu",
    optimizedModelFilePath: "",
    extra: { session: { disable_prepacking: "1" }, ep: { context_enable: "0" } },
  });
  const { y0 } = await session.run(feeds, { terminate: false, activeLoraAdapters: [], tag: "mine" });
  expect(y0.data[0]).toBe(1);
});

test.each([
  [{ terminate: true }, "terminate"],
  [{ activeLoraAdapters: [{}] }, "activeLoraAdapters"],
])("a run with %j is refused, with fetches or without", async (options, name) => {
  const session = await InferenceSession.create(await smallModel());
  for (const args of [[options], [["y0"], options], [{ y0: null }, options]]) {
    await expect(session.run(feeds, ...args)).rejects.toThrow(name);
  }
});
