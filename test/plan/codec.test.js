import { expect, test } from "vitest";
import { AnalysableModel } from "../../src/analysis/index.ts";
import { CpuBackend } from "../../src/backends/cpu/backend.ts";
import { cpuCapabilities } from "../../src/backends/cpu/capabilities.ts";
import { Loader } from "../../src/backends/cpu/loader.ts";
import { createWasmDevice, WASM_TARGET } from "../../src/backends/cpu/wasm/device.ts";
import * as D from "../../src/dims/index.ts";
import { load } from "../../src/formats/load.ts";
import { Variants } from "../../src/lower/variants.ts";
import { checkPlan } from "../../src/plan/check.ts";
import { decode, encode } from "../../src/plan/codec.ts";
import { accepts } from "../../src/plan/sizes.ts";
import { Engine } from "../../src/runtime/engine.ts";
import { Execution } from "../../src/runtime/execution.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { casesIn, expectRecordedOutputs } from "../support/fixtures.js";

/** What another thread would make of the data, were it posted there with the bytes of its weights. */
function posted(data) {
  const { text, weights } = encode(data);
  const message = structuredClone({
    text,
    table: weights.map((weight) => [weight.dtype, weight.shape, weight.read()]),
  });
  const weightOf = ([dtype, shape, bytes]) =>
    Weight.ofBytes(dtype, shape, (offset, length) => bytes.subarray(offset, offset + length));
  return decode(
    { text: message.text, weights: message.table.map(weightOf) },
    (options) => new AnalysableModel(options),
  );
}

test.each(casesIn("digits", "exports", "layout", "traps"))(
  "the plan and the executable of %s run after encoding and decoding",
  async (_name, folder) => {
    const model = await load(`${folder}/model.onnx`);
    const variants = new Variants(model.clone().compact(), cpuCapabilities(WASM_TARGET));
    const runners = new Map();
    const runnerOf = (original) => {
      const plan = posted(original);
      checkPlan(plan);
      const executable = posted(new CpuBackend(createWasmDevice()).build(plan));
      const program = new Loader(createWasmDevice()).load(executable);
      return new Execution(program, new Engine(new CpuBackend(createWasmDevice())));
    };
    await expectRecordedOutputs(folder, model, (inputs) => {
      const plan = variants.planFor(inputs);
      if (!runners.has(plan)) runners.set(plan, runnerOf(plan));
      expect(accepts(runners.get(plan).program.outline, inputs)).toBe(true);
      return runners.get(plan).run(inputs);
    });
  },
);

test("values that JSON lacks come back, and so does sharing", () => {
  const shared = { bytes: D.floorDiv(D.add(D.symbol("n"), 1), 2) };
  const data = [
    -0,
    0,
    Number.NaN,
    -Infinity,
    2n ** 63n,
    undefined,
    "-0",
    new Map([[shared, shared]]),
    Uint8Array.of(7),
  ];
  const copy = posted(data);
  expect(copy).toEqual(data);
  const [[key, value]] = copy[7];
  expect(key).toBe(value);
});

test("a symbol that may be negative keeps its range", () => {
  const [symbol, clamped] = posted(((value) => [value, D.max(value, 0)])(D.fresh("value")));
  expect(D.evaluate(clamped, new Map([[D.asSymbol(symbol).key, -3]]))).toBe(0);
});

test("a function is refused, as it would be lost", () => {
  expect(() => encode({ run() {} })).toThrow(/a plan cannot hold/);
});
