import { test } from "vitest";
import { load } from "../../../src/formats/load.ts";
import { onBackend } from "../../../src/runtime/compile.ts";
import { casesIn, expectRecordedOutputs } from "../../support/fixtures.js";
import { gpu } from "../../support/gpu.js";
import { backendWith } from "./harness.js";

test.skipIf(!gpu).each(casesIn("layout", "traps", "exports/gpt2_kv_ts17", "exports/script_if_loop_ts13"))(
  "%s gives its recorded outputs",
  async (_name, folder) => {
    const model = await load(`${folder}/model.onnx`);
    const { runnable } = await onBackend(model, backendWith);
    await expectRecordedOutputs(folder, model, runnable.run).finally(runnable.release);
  },
);
