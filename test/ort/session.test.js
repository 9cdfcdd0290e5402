import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { InferenceSession, Tensor } from "../../src/ort/index.ts";
import { DTYPES } from "../../src/tensor/dtype.ts";
import { DIGITS, fixture, saved } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

const floats = (...values) => new Tensor("float32", values);
const open = async (inputs, build) => InferenceSession.create(await saved(buildModel(inputs, build)));
const pair = () => open({ x: ["n"] }, (g, { x }) => [g.op("Neg", [x]), g.op("Relu", [x])]);

test("a session comes from a path, a URL or bytes, which may then be reused", async () => {
  const bytes = readFileSync(DIGITS);
  const padded = new Uint8Array([1, 2, 3, ...bytes, 4]);
  const options = { executionProviders: ["webgpu", { name: "cpu" }], logSeverityLevel: 3 };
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

test("fetches choose the outputs, and run options do not", async () => {
  const [session, x] = [await pair(), floats(-1, 2)];
  expect(await session.run({ x }, ["y1"])).toEqual({ y1: floats(0, 2) });
  expect(await session.run({ x }, { y0: null }, {})).toEqual({ y0: floats(1, -2) });
  expect(Object.keys(await session.run({ x }, { tag: "mine" }))).toEqual(["y0", "y1"]);
  const y0 = floats(0, 0);
  expect((await session.run({ x }, { y0 })).y0).toBe(y0);
  expect(y0).toEqual(floats(1, -2));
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
  const brain = await open({ x: [1] }, (g, { x }) => g.op("Cast", [x], { to: DTYPES.bfloat16.code }));
  await expect(brain.run({ x })).rejects.toThrow('"y0" is bfloat16[1]');
});
