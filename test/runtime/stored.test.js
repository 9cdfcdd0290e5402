import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { load, loadWith } from "../../src/formats/load.ts";
import { save } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { captureOp } from "../../src/graph/op.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { compile } from "../../src/runtime/compile.ts";
import { openNative } from "../../src/runtime/stored/open.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { DIGITS, fixture, scratch } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { buildQuickly, hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

buildQuickly();

vi.mock("../../src/formats/load.ts", { spy: true });

let cache;
beforeEach(() => {
  cache = join(scratch(), "tgc");
  vi.stubEnv("XDG_CACHE_HOME", join(cache, ".."));
  // A file that has only just been written is not cached.
  vi.setSystemTime(Date.now() + 60_000);
});
afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

/** Runs each set of feeds in one new session, holds the results against the reference, and says whether it compiled. */
async function compiles(path, ...runs) {
  const reference = await compile(await load(path), { engine: "reference" });
  loadWith.mockClear();
  const session = await openNative(path, { threads: 1 });
  expect([session.inputNames, session.outputNames]).toEqual([reference.inputNames, reference.outputNames]);
  for (const feeds of runs) {
    const [actual, expected] = [await session.run(feeds), await reference.run(feeds)];
    for (const name of session.outputNames) assertClose(actual[name], expected[name], { rtol: 1e-4, atol: 1e-5 });
  }
  session.release();
  return loadWith.mock.calls.length > 0;
}

const scaled = (seed) =>
  buildModel({ x: ["n", "k"] }, (g, { x }) => g.op("MatMul", [x, seededTensor([40, 30], { seed })]));
const x = seededTensor([2, 40]);

test.runIf(hasCompiler)("a stored plan serves with subnormals flushed and without", async () => {
  const path = join(scratch(), "tiny.onnx");
  await save(
    buildModel({ x: [1] }, (g, { x }) => g.op("Mul", [x, 2 ** -70])),
    path,
  );
  loadWith.mockClear();
  for (const flushSubnormals of [true, false, true]) {
    const session = await openNative(path, { flushSubnormals });
    const [y] = Object.values(await session.run({ x: Tensor.from([2 ** -70]) }));
    expect(y.get()).toBe(flushSubnormals ? 0 : 2 ** -140);
    session.release();
  }
  expect(loadWith).toHaveBeenCalledTimes(1);
});

function switched() {
  const branch = (type) => {
    const body = new Model();
    body.addOutput(type, body.addNode(type, makeOp(type, {}, 21), [body.addNode("x", captureOp(0)).output()]).output());
    return body;
  };
  return buildModel({ x: ["n", 40], rate: Fact.tensor("int64", []) }, (g, { x, rate }) => {
    const op = makeOp("If", { then_branch: branch("Relu"), else_branch: branch("Neg") }, 21);
    return g.add(op, [g.op("Less", [rate, 0])], 1, [x]);
  });
}

describe.skipIf(!hasCompiler)("the stored plan of a model file", () => {
  test("runs other sizes without the compiler", async () => {
    const images = (batch) => ({ image: seededTensor([batch, 8, 8]) });
    expect(await compiles(DIGITS, images(1))).toBe(true);
    expect(await compiles(DIGITS, images(5), images(1))).toBe(false);
  });

  test("runs a loop, whose number of turns depends on data", async () => {
    const path = join(scratch(), "model.onnx");
    const halving = (g, [, , state]) => {
      const next = g.op("Mul", [state, Tensor.scalar(0.5)]);
      return [g.op("Greater", [g.op("ReduceMax", [next], { keepdims: 0 }), Tensor.scalar(1)]), next, state];
    };
    await save(
      buildModel({ x: ["n"] }, (g, { x }) => loop(g, { state: [x] }, halving)),
      path,
    );
    expect(await compiles(path, { x: Tensor.from([9]) })).toBe(true);
    expect(await compiles(path, { x: Tensor.from([3, 70]) })).toBe(false);
  });

  test("is not used once the model or its data has changed", async () => {
    const folder = scratch();
    const path = join(folder, "model.onnx");
    await save(scaled(1), path);
    expect([await compiles(path, { x }), await compiles(path, { x })]).toEqual([true, false]);
    await save(scaled(2), path);
    expect(await compiles(path, { x })).toBe(true);

    const trap = fixture("traps/external_data_offsets");
    const files = readdirSync(trap).filter((name) => !name.startsWith("test_data"));
    for (const name of files) writeFileSync(join(folder, name), readFileSync(join(trap, name)));
    const [{ name, fact }] = (await compile(await load(path))).inputs;
    const feeds = { [name]: seededTensor(fact.shape.map((dim) => (typeof dim === "number" ? dim : 2))) };
    expect([await compiles(path, feeds), await compiles(path, feeds)]).toEqual([true, false]);
    const data = join(
      folder,
      files.find((file) => file !== "model.onnx"),
    );
    writeFileSync(data, readFileSync(data).fill(0x3c));
    expect(await compiles(path, feeds)).toBe(true);
  });

  test("serves only the way that its Ifs went, and later ways are added", async () => {
    const path = join(scratch(), "model.onnx");
    await save(switched(), path);
    const [negative, positive] = [-5n, 5n].map((rate) => ({ x, rate: Tensor.scalar(rate) }));
    expect(await compiles(path, negative)).toBe(true);
    expect(await compiles(path, negative)).toBe(false);
    expect(await compiles(path, negative, positive, negative)).toBe(true);
    expect(await compiles(path, positive, negative)).toBe(false);
  });

  test("gives the node, the index and its range", async () => {
    const path = join(scratch(), "model.onnx");
    await save(
      buildModel({ i: Fact.tensor("int64", [2]) }, (g, { i }) => g.op("Gather", [x, i])),
      path,
    );
    const feeds = { i: Tensor.from([0n, 1n]) };
    expect([await compiles(path, feeds), await compiles(path, feeds)]).toEqual([true, false]);
    const session = await openNative(path, { threads: 1 });
    await expect(session.run({ i: Tensor.from([0n, 5n]) })).rejects.toThrow(/\(Gather\): index 5 .* from -2 to 1/);
  });

  test("refuses sizes that the model cannot take, with the node's name", async () => {
    const path = join(scratch(), "model.onnx");
    await save(scaled(1), path);
    await compiles(path, { x });
    const session = await openNative(path, { threads: 1 });
    await expect(session.run({ x: seededTensor([2, 41]) })).rejects.toThrow(/\(MatMul\) cannot run/);
    expect((await session.run({ x })).y0.shape).toEqual([2, 30]);
  });

  test.each([
    [".plan", (file) => writeFileSync(file, readFileSync(file).fill(0x31, 200, 204))],
    [".so", (file) => rmSync(file)],
  ])("is made again when its %s is spoilt", async (extension, spoil) => {
    const path = join(scratch(), "model.onnx");
    await save(scaled(1), path);
    await compiles(path, { x });
    for (const name of readdirSync(cache)) if (name.endsWith(extension)) spoil(join(cache, name));
    expect([await compiles(path, { x }), await compiles(path, { x })]).toEqual([true, false]);
  });
});
