/** The runtime with a backend that is not the CPU's. */
import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { CpuBackend } from "../../src/backends/cpu/backend.ts";
import { createWasmDevice } from "../../src/backends/cpu/wasm/device.ts";
import { load } from "../../src/formats/load.ts";
import { Fact } from "../../src/graph/fact.ts";
import { newView } from "../../src/plan/buffers.ts";
import { checkPlan } from "../../src/plan/check.ts";
import { callsOf } from "../../src/plan/plan.ts";
import { onBackend } from "../../src/runtime/compile.ts";
import { Engine } from "../../src/runtime/engine.ts";
import * as F from "../../src/tensor/formula.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { casesIn, expectRecordedOutputs, FIXTURES } from "../support/fixtures.js";
import { buildModel } from "../support/graphs.js";
import { ToyBackend } from "./toy-backend.js";

const vector = (...values) => Tensor.from(values, [values.length]);

test("the toy backend imports nothing from the CPU backend", () => {
  expect(readFileSync(new URL("toy-backend.js", import.meta.url), "utf8")).not.toMatch(/src\/(backends|lower|runtime)/);
});

const WITH_BODIES = ["script_if_loop_ts13", `${FIXTURES}/exports/script_if_loop_ts13`];

test.each([...casesIn("layout", "traps"), WITH_BODIES])("%s runs on the toy backend", async (_name, folder) => {
  const model = await load(`${folder}/model.onnx`);
  const { runnable } = await onBackend(model, () => new ToyBackend());
  await expectRecordedOutputs(folder, model, runnable.run);
});

test("a backend runs the calls that it has, and the plan says why the others are interpreted", async () => {
  const model = buildModel({ x: [1, 1, 2, 2] }, (g, { x }) =>
    g.op("MaxPool", [g.op("Conv", [x, Tensor.from([2], [1, 1, 1, 1])])], { kernel_shape: [2, 2] }),
  );
  const backend = new ToyBackend();
  const { runnable, variants } = await onBackend(model, () => backend);
  const [y] = await runnable.run([Tensor.from([1, 4, 3, 2], [1, 1, 2, 2])]);
  expect([...y.data]).toEqual([8]);
  expect([...backend.ran]).toEqual(["conv"]);
  expect(callsOf(variants.declaredPlan()).flatMap(({ reason }) => reason ?? [])).toEqual([
    "the backend has no pool kernel",
  ]);
});

test("overlapping runs queue, keep the inputs that they were given, and outlast a failure", async () => {
  const inputs = { x: ["n"], i: Fact.tensor("int64", [1]) };
  const model = buildModel(inputs, (g, { x, i }) =>
    g.op("Add", [g.op("Gather", [g.op("Det", [g.op("Reshape", [g.op("Neg", [x]), [-1, 1, 1]])]), i]), x]),
  );
  const { runnable } = await onBackend(model, () => new ToyBackend());
  const x = vector(1, 2);
  const runs = [0, 7, 1].map((index) => {
    const result = runnable.run([x, Tensor.from([index], [1], "int64")]);
    x.data[0] += 10;
    return result;
  });
  const settled = await Promise.allSettled(runs);
  expect(settled.map(({ value }) => value && [...value[0].data])).toEqual([[0, 1], undefined, [19, 0]]);
  expect(settled[1].reason.message).toMatch(/index 7 is out of range/);
});

test.each([
  ["CPU", () => new CpuBackend(createWasmDevice())],
  ["toy", () => new ToyBackend()],
])("state starts as zeros and outlives a run on the %s backend", async (_name, createBackend) => {
  const [x, total] = ["input", "state"].map((role) => newView("float32", [2], { role, storage: "float32" }));
  const formula = F.add(F.input(0, "float32"), F.input(1, "float32"));
  const calls = [
    { kind: "upload", value: 0, view: x },
    { kind: "pointwise", formula, inputs: [x, total], output: total, nodes: [] },
    { kind: "download", value: 1, view: total },
  ];
  const ports = { inputs: [{ value: 0, fact: Fact.tensor("float32", [2]) }], outputs: [1] };
  const plan = { ...ports, conditions: [], constants: new Map(), segments: [{ binds: [], guards: [], calls }] };
  checkPlan(plan);
  const runner = new Engine(createBackend()).runnerFor({ hasSwitches: false, planFor: () => plan });
  expect([...(await runner.run([vector(1, 2)]))[0].data]).toEqual([1, 2]);
  expect([...(await runner.run([vector(10, 20)]))[0].data]).toEqual([11, 22]);
});
