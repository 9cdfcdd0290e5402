import { readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { load, loadWith } from "../../src/formats/load.ts";
import { save, toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { captureOp } from "../../src/graph/op.ts";
import { Variants } from "../../src/lower/variants.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { compile } from "../../src/runtime/compile.ts";
import { openSession } from "../../src/runtime/open.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { DIGITS, fixture, saved, scratch } from "../bin/process.js";
import { branching, feedsFor } from "../support/branches.js";
import { assertClose } from "../support/close.js";
import { loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

vi.mock("../../src/formats/load.ts", { spy: true });

let cache;
beforeEach(() => {
  cache = join(scratch(), "tgc");
  vi.stubEnv("XDG_CACHE_HOME", join(cache, ".."));
  vi.stubEnv("TGC_PLAN_CACHE", "on");
  // A file that has only just been written has no version, and is known by its contents.
  vi.setSystemTime(Date.now() + 60_000);
});
afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const openNative = (path, options) => openSession(path, { engine: "native", ...options });

/** Runs each set of feeds in one new session, holds the results against the reference, and says whether it compiled. */
async function compilesOn(engine, source, ...runs) {
  const reference = await compile(source instanceof Model ? source : await load(source), { engine: "reference" });
  const lowering = vi.spyOn(Variants.prototype, "planFor");
  lowering.mockClear();
  loadWith.mockClear();
  const session = await openSession(source, { engine, threads: 1 });
  expect([session.inputNames, session.outputNames]).toEqual([reference.inputNames, reference.outputNames]);
  for (const feeds of runs) {
    const [actual, expected] = [await session.run(feeds), await reference.run(feeds)];
    for (const name of session.outputNames) assertClose(actual[name], expected[name], { rtol: 1e-4, atol: 1e-5 });
  }
  session.release();
  return loadWith.mock.calls.length + lowering.mock.calls.length > 0;
}

const compiles = (...args) => compilesOn("native", ...args);
const compilesOnWasm = (...args) => compilesOn("wasm", ...args);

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

/** Enough nodes to be worth storing. */
const chain = (weight) =>
  buildModel({ x: ["n", 40] }, (g, { x }) => {
    let y = g.op("MatMul", [x, weight]);
    for (let layer = 0; layer < 16; layer++) y = g.op("Add", [g.op("Tanh", [y]), x]);
    return y;
  });

const cacheBytes = () => readdirSync(cache).reduce((sum, name) => sum + statSync(join(cache, name)).size, 0);

describe("on wasm, a stored plan", () => {
  test("of a graph goes by its contents, wherever it was loaded from", async () => {
    const path = await saved(chain(seededTensor([40, 40])));
    expect(await compilesOnWasm(await load(path), { x })).toBe(true);
    expect(await compilesOnWasm(await load(readFileSync(path)), { x })).toBe(false);
    const changed = await load(path);
    changed.nodes.find(({ op }) => op.type === "Tanh").op = makeOp("Sin", {}, 21);
    expect(await compilesOnWasm(changed, { x })).toBe(true);
    const fixed = await load(path);
    fixed.outlet(fixed.inputs[0].outlet).given = Fact.tensor("float32", [2, 40]);
    expect(await compilesOnWasm(fixed, { x })).toBe(true);
    expect(await compilesOnWasm(await load(toOnnx(chain(seededTensor([40, 40], { seed: 9 })))), { x })).toBe(true);
  });

  test("of a graph is not used once its data file has changed", async () => {
    const path = await saved(Object.assign(chain(seededTensor([40, 40])), { properties: { hadExternalData: true } }));
    const again = async () => compilesOnWasm(await load(path), { x });
    expect([await again(), await again()]).toEqual([true, false]);
    const [data] = (await load(path)).properties.origin.dataFiles;
    writeFileSync(data, readFileSync(data).fill(0x3c));
    expect(await again()).toBe(true);
  });

  test("is not made of a tensor that the caller has changed since compiling", async () => {
    const weight = seededTensor([40, 40]);
    const session = await compile(chain(weight), { threads: 1 });
    // The plan is stored at some time between the start of the first run and the release.
    weight.data[0]++;
    await session.run({ x });
    session.release();
    weight.data[0]--;
    expect(await compilesOnWasm(chain(seededTensor([40, 40])), { x })).toBe(true);
  });

  test("of bytes, or of a file that has only just been written, holds none of their weights", async () => {
    vi.useRealTimers();
    const wide = buildModel({ x: ["n", 40] }, (g, { x }) => g.op("MatMul", [x, seededTensor([40, 4000])]));
    const path = await saved(wide);
    const both = async () => [await compilesOnWasm(path, { x }), await compilesOnWasm(toOnnx(wide), { x })];
    expect([await both(), await both()]).toEqual([
      [true, true],
      [false, false],
    ]);
    vi.setSystemTime(Date.now() + 60_000);
    expect([await both(), await both()].flat()).not.toContain(true);
    expect(cacheBytes()).toBeLessThan(100_000);
    for (const name of readdirSync(cache)) expect(statSync(join(cache, name)).mode & 0o077).toBe(0);
  });

  test("interprets nodes, with strings and sequences", async () => {
    const model = buildModel({ x: ["n", 40], word: Fact.tensor("string", [1]) }, (g, { x, word }) => [
      g.op("SequenceAt", [g.op("SequenceConstruct", [g.op("Relu", [x]), x]), Tensor.scalar(0n)]),
      g.op("Cast", [g.op("StringConcat", [word, Tensor.from(["5"])])], { to: 1 }),
    ]);
    const path = await saved(model);
    const feeds = (word) => ({ x, word: Tensor.from([word]) });
    expect([await compilesOnWasm(path, feeds("1")), await compilesOnWasm(path, feeds("2"))]).toEqual([true, false]);
  });

  test("runs the branches that it has, and compiles the others", async () => {
    const path = await saved(branching({ byData: true }));
    expect(await compilesOnWasm(path, feedsFor(true))).toBe(true);
    expect(await compilesOnWasm(path, feedsFor(true, 3))).toBe(false);
    await compilesOnWasm(path, feedsFor(false), feedsFor(true));
    expect(loadWith).not.toHaveBeenCalled();
  });

  test("is done without where the cache is turned off, or cannot be made", async () => {
    const path = await saved(scaled(1));
    vi.stubEnv("TGC_PLAN_CACHE", "off");
    expect([await compilesOnWasm(path, { x }), await compilesOnWasm(path, { x })]).toEqual([true, true]);
    vi.stubEnv("TGC_PLAN_CACHE", "on");
    writeFileSync(cache, "");
    expect([await compilesOnWasm(path, { x }), await compilesOnWasm(path, { x })]).toEqual([true, true]);
  });
});
