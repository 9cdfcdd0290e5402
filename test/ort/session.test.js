import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { pathToFileURL } from "node:url";
import * as common from "onnxruntime-common";
import { expect, onTestFinished, test, vi } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import ort, * as named from "../../src/ort/index.ts";
import { DTYPES } from "../../src/tensor/dtype.ts";
import { DIGITS, fixture, saved, scratch } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";

const { InferenceSession, Tensor } = ort;
const floats = (...values) => new Tensor("float32", values);
const open = async (inputs, build) => InferenceSession.create(await saved(buildModel(inputs, build)));
const pair = () => open({ x: ["n"] }, (g, { x }) => [g.op("Neg", [x]), g.op("Relu", [x])]);

test("a session comes from a path, a URL or bytes, which may then be reused", async () => {
  const bytes = readFileSync(DIGITS);
  const padded = new Uint8Array([1, 2, 3, ...bytes, 4]);
  const options = { executionProviders: ["cuda", { name: "cpu" }], logSeverityLevel: 3 };
  const sources = [
    [pathToFileURL(DIGITS)],
    [bytes, options],
    [new Uint8Array(bytes).buffer],
    [padded.buffer, 3, bytes.length],
  ];
  const sessions = await Promise.all([[DIGITS], ...sources].map((args) => InferenceSession.create(...args)));
  bytes.fill(0);
  const image = new Tensor("float32", new Float32Array(64).fill(0.5), [1, 8, 8]);
  const [first, ...others] = await Promise.all(sessions.map((session) => session.run({ image })));
  expect([sessions[0].inputNames, sessions[0].outputNames]).toEqual([["image"], ["probabilities"]]);
  expect(first.probabilities).toBeInstanceOf(Tensor);
  expect(first.probabilities.data.reduce((a, b) => a + b)).toBeCloseTo(1, 5);
  for (const result of others) expect(result).toEqual(first);
});

test("external data comes from the options", async () => {
  const [model, weights] = ["model.onnx", "weights.bin"].map((name) => fixture(`traps/external_data_offsets/${name}`));
  const create = (data) =>
    InferenceSession.create(readFileSync(model), { externalData: [{ path: "weights.bin", data }] });
  const { outputNames } = await InferenceSession.create(model);
  for (const data of [weights, readFileSync(weights), new Blob([readFileSync(weights)])]) {
    expect((await create(data)).outputNames).toEqual(outputNames);
  }
  await expect(InferenceSession.create(readFileSync(model))).rejects.toThrow("weights.bin");
});

test("feeds and fetches that the model lacks are passed over, and feeds may be inherited", async () => {
  const [session, x] = [await pair(), floats(-1, 2)];
  const feeds = Object.assign(Object.create({ x }), { token_type_ids: x, text: "no tensor" });
  expect(await session.run(feeds, { y0: null, y9: null })).toEqual({ y0: floats(1, -2) });
  expect(Object.keys(await session.run({ x }, ["y1", "y0"]))).toEqual(["y0", "y1"]);
});

test("an optional output that has a value is that tensor", async () => {
  const session = await open({ x: ["n"] }, (g, { x }) => [g.op("Optional", [x])]);
  expect(await session.run({ x: floats(3) })).toEqual({ y0: floats(3) });
});

test("fetches choose the outputs, and run options do not", async () => {
  const [session, x] = [await pair(), floats(-1, 2)];
  expect(await session.run({ x }, ["y1"])).toEqual({ y1: floats(0, 2) });
  expect(await session.run({ x }, { y0: null }, {})).toEqual({ y0: floats(1, -2) });
  expect(Object.keys(await session.run({ x }, { tag: "mine" }))).toEqual(["y0", "y1"]);
  const y0 = floats(0, 0);
  expect((await session.run({ x }, { y0 })).y0).toBe(y0);
  expect(y0).toEqual(floats(1, -2));
});

test("a scalar input takes one element in any shape, but not two", async () => {
  const session = await open({ x: [] }, (g, { x }) => g.op("Neg", [x]));
  expect((await session.run({ x: floats(2) })).y0).toEqual(new Tensor("float32", [-2], []));
  await expect(session.run({ x: floats(2, 3) })).rejects.toThrow("wrong shape");
});

test("an empty cache may have a batch of 0, which a model that can run so still sees", async () => {
  const inputs = { past: ["batch", "before"], x: ["batch", 1] };
  const [x, empty] = [new Tensor("float32", [1, 2], [2, 1]), (...dims) => new Tensor("float32", [], dims)];
  const joins = await open(inputs, (g, { past, x }) => g.op("Concat", [past, x], { axis: 1 }));
  expect(await joins.run({ past: empty(0, 0), x })).toEqual({ y0: x });
  await expect(joins.run({ past: empty(0, 3), x })).rejects.toThrow("Concat");
  const reads = await open(inputs, (g, { past, x }) => [g.op("Shape", [past]), g.op("Neg", [x])]);
  expect((await reads.run({ past: empty(0, 0), x })).y0.data).toEqual(BigInt64Array.of(0n, 0n));
});

test("a result outlives later runs", async () => {
  const session = await pair();
  const { y0 } = await session.run({ x: floats(1, 2) });
  await session.run({ x: floats(3, 4) });
  await session.release();
  expect(y0).toEqual(floats(-1, -2));
});

test.each([
  ["float16", Uint16Array.of(0x3c00, 0xc100), "float32", Float32Array.of(1, -2.5)],
  ["float32", Float32Array.of(1, -2.5), "float16", Uint16Array.of(0x3c00, 0xc100)],
  ["bool", Uint8Array.of(1, 0), "int64", BigInt64Array.of(1n, 0n)],
  ["int64", BigInt64Array.of(2n ** 60n, 0n), "bool", Uint8Array.of(1, 0)],
  ["string", ["7", "-3"], "int32", Int32Array.of(7, -3)],
  ["int32", Int32Array.of(7, -3), "string", ["7", "-3"]],
  ["int4", Uint8Array.of(0xf2), "int8", Int8Array.of(2, -1)],
  ["int8", Int8Array.of(2, -1), "int4", Uint8Array.of(0xf2)],
])("%s goes in as onnxruntime holds it (%#)", async (from, given, to, expected) => {
  const session = await open({ x: Fact.tensor(from, [2]) }, (g, { x }) => g.op("Cast", [x], { to: DTYPES[to].code }));
  expect((await session.run({ x: new Tensor(from, given, [2]) })).y0).toEqual(new Tensor(to, expected, [2]));
});

test("what cannot be used is refused by name", async () => {
  const [session, x] = [await pair(), floats(1)];
  await expect(session.run({})).rejects.toThrow('"x"');
  await expect(session.run({ x: [1] })).rejects.toThrow('the feed "x" is not a Tensor');
  await expect(session.run({ x }, ["y2"])).rejects.toThrow('no output "y2"');
  await expect(session.run({ x }, [])).rejects.toThrow("fetches is empty");
  await expect(session.run({ x }, { y0: floats(0, 0) })).rejects.toThrow("its fetch is float32[2]");
  await expect(InferenceSession.create(DIGITS, { executionProviders: ["cuda"] })).rejects.toThrow('provider "cuda"');
  await expect(InferenceSession.create(42)).rejects.toThrow("expected a path");
  await expect(InferenceSession.create(new ArrayBuffer(4), 2, 3)).rejects.toThrow("3 bytes at offset 2");
  const brain = await open({ x: [1] }, (g, { x }) => g.op("Cast", [x], { to: DTYPES.bfloat16.code }));
  await expect(brain.run({ x })).rejects.toThrow('"y0" is bfloat16[1]');
});

test("all of onnxruntime-common is there, by name and on the default export", () => {
  const { default: _, ...exported } = named;
  expect(exported).toEqual({ ...common, InferenceSession, listSupportedBackends: expect.any(Function) });
  expect(ort).toEqual(exported);
});

test("a provider counts as bundled only if it needs nothing installed", () => {
  const unbundled = () => ort.listSupportedBackends().flatMap(({ name, bundled }) => (bundled ? [] : [name]));
  expect(ort.listSupportedBackends()).toContainEqual({ name: "cpu", bundled: true });
  expect(unbundled()).toEqual(["native", "webgpu"]);
  vi.stubGlobal("navigator", { gpu: {} });
  onTestFinished(() => vi.unstubAllGlobals());
  expect(unbundled()).toEqual(["native"]);
});

test("a model and its data come over http", async () => {
  const folder = fixture("traps/external_data_offsets");
  const server = createServer(({ url }, response) =>
    url === "/absent.onnx" ? response.writeHead(404).end() : response.end(readFileSync(folder + url)),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const base = `http://127.0.0.1:${server.address().port}`;
  const externalData = [{ path: "./weights.bin", data: `${base}/weights.bin` }];
  const { outputMetadata } = await InferenceSession.create(`${folder}/model.onnx`);
  for (const url of [`${base}/model.onnx`, new URL("model.onnx", base)]) {
    expect((await InferenceSession.create(url, { externalData })).outputMetadata).toEqual(outputMetadata);
  }
  await expect(InferenceSession.create(`${base}/absent.onnx`)).rejects.toThrow("404");
});

const BERT = fixture("exports/bert_ts14/model.onnx");
const tensor = (name, type, ...shape) => ({ name, isTensor: true, type, shape });

test("metadata has the file's own dim names, or the sizes that override them", async () => {
  const free = await InferenceSession.create(BERT);
  expect(free.inputMetadata).toEqual(free.inputNames.map((name) => tensor(name, "int64", "batch", "sequence")));
  expect(free.outputMetadata[0]).toEqual(tensor("last_hidden_state", "float32", "batch", "sequence", 48));

  const fixed = await InferenceSession.create(BERT, { freeDimensionOverrides: { batch: 2, unheardOf: 1 } });
  expect(fixed.inputMetadata[0].shape).toEqual([2, "sequence"]);
  expect(fixed.outputMetadata[0].shape).toEqual([2, "sequence", 48]);
  const feeds = (rows) =>
    Object.fromEntries(free.inputNames.map((name) => [name, new Tensor("int64", Array(rows).fill(1), [rows, 1])]));
  expect((await fixed.run(feeds(2))).last_hidden_state.dims).toEqual([2, 1, 48]);
  await expect(fixed.run(feeds(1))).rejects.toThrow("wrong shape");
  await expect(InferenceSession.create(BERT, { freeDimensionOverrides: { batch: -1 } })).rejects.toThrow('"batch"');
});

/** Its file names axes as analysis would not. */
function oddlyNamed() {
  const model = buildModel({ x: ["n", "m"] }, (g, { x }) => g.op("Neg", [x]));
  const declare = (port, ...values) => ({
    ...port,
    type: { kind: "tensor", dtype: "float32", shape: values.map((value) => ({ value })) },
  });
  model.outlet(model.inputs[0].outlet).given = undefined;
  model.inputs = [declare(model.inputs[0], "past + 1", undefined)];
  model.outputs = [declare(model.outputs[0], "rows", -1)];
  return saved(model);
}

test.each(hasCompiler ? ["cpu", "native"] : ["cpu"])("names outlast analysis and stored plans: %s", async (name) => {
  const path = await oddlyNamed();
  vi.stubEnv("XDG_CACHE_HOME", scratch()).stubEnv("TGC_PLAN_CACHE", "on");
  onTestFinished(() => vi.unstubAllEnvs());
  for (let pass = 0; pass < 2; pass++) {
    const session = await InferenceSession.create(path, { executionProviders: [name] });
    expect(session.inputMetadata).toEqual([tensor("x", "float32", "past + 1", "")]);
    expect(session.outputMetadata).toEqual([tensor("y0", "float32", "rows", "")]);
    await session.run({ x: new Tensor("float32", [1, 2], [1, 2]) });
    await session.release();
  }
});

test("a sequence is no tensor, and can be left out", async () => {
  const session = await open({ x: [1] }, (g, { x }) => [g.op("SequenceConstruct", [x]), g.op("Neg", [x])]);
  expect(session.outputMetadata).toEqual([{ name: "y0", isTensor: false }, tensor("y1", "float32", 1)]);
  expect(await session.run({ x: floats(1) }, ["y1"])).toEqual({ y1: floats(-1) });
});

test("runs may overlap, with tensors of another onnxruntime-common, until the session is released", async () => {
  const { Tensor: Other } = await import("../../node_modules/onnxruntime-common/dist/esm/tensor-impl.js?second-copy");
  expect(Other).not.toBe(Tensor);
  const session = await pair();
  const runs = [[1], [2, 3], [4]].map((values) => session.run({ x: new Other("float32", values) }));
  await session.release();
  expect((await Promise.all(runs)).map(({ y0 }) => y0)).toEqual([floats(-1), floats(-2, -3), floats(-4)]);
  await expect(session.run({ x: floats(1) })).rejects.toThrow("released");
});

test('TGC_ENGINE says what "cpu" means, and nothing else', async () => {
  vi.stubEnv("TGC_ENGINE", "quantum");
  onTestFinished(() => vi.unstubAllEnvs());
  await expect(InferenceSession.create(DIGITS)).rejects.toThrow('no engine "quantum"');
  expect((await InferenceSession.create(DIGITS, { executionProviders: ["wasm"] })).inputNames).toEqual(["image"]);
});
