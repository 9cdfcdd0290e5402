import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, truncateSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { load } from "../../src/formats/load.ts";
import { Fact } from "../../src/graph/fact.ts";
import { Variants } from "../../src/lower/variants.ts";
import { compile } from "../../src/runtime/compile.ts";
import { openSession } from "../../src/runtime/open.ts";
import { prepare } from "../../src/tasks/prepare.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { BIN, DIGITS, fixture, node, refusal, saved, scratch, tgcJson } from "../bin/process.js";
import { branching, feedsFor } from "../support/branches.js";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

afterEach(() => vi.restoreAllMocks().unstubAllEnvs());

const ON_WASM = { isa: ["wasm"], threads: 1 };
const BASELINE = process.arch === "arm64" ? "neon" : "sse2";

const withDataFile = (model) => Object.assign(model, { properties: { hadExternalData: true } });
const scaled = (seed) =>
  buildModel({ x: ["n", 40] }, (g, { x }) => g.op("MatMul", [x, seededTensor([40, 30], { seed })]));
const x = seededTensor([2, 40]);

async function preparedFor(model, options = ON_WASM) {
  const path = await saved(model);
  const folder = join(scratch(), "prepared");
  await prepare(path, folder, options);
  return { path, folder };
}

/** Holds a session's results against the reference on the model at `path`, and says how it ran. */
async function outcome(source, path, runs, engine = "wasm") {
  const reference = await compile(await load(path), { engine: "reference" });
  const lowering = vi.spyOn(Variants.prototype, "planFor");
  lowering.mockClear();
  const session = await openSession(source, { engine, threads: 1 });
  for (const feeds of runs) assertClose((await session.run(feeds)).y0, (await reference.run(feeds)).y0, { atol: 1e-5 });
  session.release();
  return { engine: session.engine, lowers: lowering.mock.calls.length > 0, notes: session.notes.join("\n") };
}

const SERVED = { engine: "wasm", lowers: false, notes: "" };

function editManifest(folder, change) {
  const path = join(folder, "tgc-prepared.json");
  writeFileSync(path, JSON.stringify({ ...JSON.parse(readFileSync(path, "utf8")), ...change }));
}

test.each([false, true])("a copy of the folder has both branches (by data: %s)", async (byData) => {
  const { path, folder } = await preparedFor(withDataFile(branching({ byData })));
  const copy = scratch();
  cpSync(folder, copy, { recursive: true });
  expect(await outcome(copy, path, [feedsFor(false), feedsFor(true, 3)])).toEqual(SERVED);
});

test("a folder has the plan for an empty cache whose batch is 0", async () => {
  const inputs = { past: ["batch", "held", 4], x: ["batch", "count", 4] };
  const path = await saved(buildModel(inputs, (g, { past, x }) => g.op("Concat", [past, x], { axis: 1 })));
  const folder = scratch();
  await prepare(path, folder, ON_WASM);
  const x = seededTensor([2, 3, 4]);
  expect(
    await outcome(folder, path, [
      { past: Tensor.zeros([0, 0, 4]), x },
      { past: x, x },
    ]),
  ).toEqual(SERVED);
});

test("a folder has the general plan behind a speculative one", async () => {
  const cache = Fact.tensor("float32", [2, 2, "held", 8]);
  const inputs = {
    qkv: [2, 1, 64],
    keys: cache,
    values: cache,
    ends: Fact.tensor("int32", [2]),
    total: Fact.tensor("int32", []),
  };
  const model = buildModel(
    inputs,
    (g, { qkv, keys, values, ends, total }) => {
      const operands = [qkv, undefined, undefined, keys, values, ends, total];
      return g.ops("com.microsoft.GroupQueryAttention", operands, { num_heads: 4, kv_num_heads: 2 }, 3);
    },
    { opsets: [["com.microsoft", 1]] },
  );
  const path = await saved(model);
  const folder = scratch();
  expect((await prepare(path, folder, ON_WASM)).variants).toBe(2);
  const feeds = (padding) => ({
    qkv: seededTensor([2, 1, 64]),
    keys: seededTensor([2, 2, 3, 8], { seed: 1 }),
    values: seededTensor([2, 2, 3, 8], { seed: 2 }),
    ends: Tensor.from([3, 3 - padding], [2], "int32"),
    total: Tensor.scalar(4, "int32"),
  });
  expect(await outcome(folder, path, [feeds(0), feeds(1), feeds(0)])).toEqual(SERVED);
});

test("TGC_PREPARED serves a path or bytes by their contents, and a folder that is not named serves nothing", async () => {
  const [{ path, folder }, other] = [await preparedFor(scaled(1)), await preparedFor(scaled(2))];
  expect((await outcome(join(folder, "model.onnx"), path, [{ x }])).lowers).toBe(true);
  vi.stubEnv("TGC_PREPARED", [other.folder, folder].join(process.platform === "win32" ? ";" : ":"));
  for (const source of [path, readFileSync(path)]) expect(await outcome(source, path, [{ x }])).toEqual(SERVED);
  const third = await saved(scaled(3));
  expect(await outcome(third, third, [{ x }])).toMatchObject({
    lowers: true,
    notes: expect.stringMatching(/another model/),
  });
});

test.each([
  ["another version of tgc", (folder) => editManifest(folder, { build: "other" })],
  ["missing or damaged", (folder) => writeFileSync(join(folder, "tgc-prepared.json"), "{")],
  [
    "plan-.* is missing or damaged",
    (folder) =>
      truncateSync(
        join(
          folder,
          readdirSync(folder).find((name) => /^plan/.test(name)),
        ),
        9,
      ),
  ],
  ["another model", (folder) => writeFileSync(join(folder, "model.onnx.data"), Buffer.alloc(4800, 0x3c))],
])("a folder falls back with the note: %s", async (note, spoil) => {
  const { folder } = await preparedFor(withDataFile(scaled(1)));
  spoil(folder);
  const { lowers, notes } = await outcome(folder, join(folder, "model.onnx"), [{ x }]);
  expect([lowers, notes]).toEqual([true, expect.stringMatching(note)]);
});

test("of a large file, only what the code was made from has to be the same", async () => {
  const model = buildModel({ x: ["n", 40] }, (g, { x }) =>
    g.op("Add", [g.op("MatMul", [x, seededTensor([40, 300])]), g.op("Neg", [seededTensor([300], { seed: 3 })])]),
  );
  const path = await saved(withDataFile(model));
  const loaded = await load(path);
  const offsetOf = (size) => loaded.nodes.find(({ op }) => op.attributes.get("value")?.value.weight.size === size);
  const [matrix, folded] = [12000, 300].map((size) => offsetOf(size).op.attributes.get("value").value.weight.place);
  truncateSync(matrix.path, 2 ** 24 + 1);
  const folder = scratch();
  await prepare(path, folder, ON_WASM);
  vi.stubEnv("TGC_PREPARED", folder);
  const change = ({ offset }) => writeFileSync(matrix.path, readFileSync(matrix.path).fill(0x3f, offset, offset + 8));
  change({ offset: matrix.offset + 30_004 });
  expect(await outcome(path, path, [{ x }])).toEqual(SERVED);
  change(folded);
  expect((await outcome(path, path, [{ x }])).notes).toMatch(/another model/);
});

test("a model that declares no rank is prepared for the inputs that are given", async () => {
  const path = await saved(buildModel({ image: Fact.tensor("float32") }, (g, { image }) => g.op("Relu", [image])));
  const folder = scratch();
  await expect(prepare(path, folder, ON_WASM)).rejects.toThrow(/give some with --input/);
  await prepare(path, folder, { ...ON_WASM, input: [fixture("digits/seven.npy")] });
  expect(await outcome(folder, path, [{ image: seededTensor([3, 2, 5]) }])).toEqual(SERVED);
  expect((await outcome(folder, path, [{ image: Tensor.from([-1, 2]) }])).lowers).toBe(true);
});

test("preparing again replaces what tgc wrote, and nothing else", async () => {
  const { folder } = await preparedFor(withDataFile(scaled(1)));
  const newer = await saved(branching());
  writeFileSync(join(folder, "notes.txt"), "mine");
  await prepare(newer, folder, ON_WASM);
  const names = readdirSync(folder).map((name) => name.replace(/-\w{40}/, ""));
  expect(names).toEqual(["model.onnx", "notes.txt", "plan.bin", "tgc-prepared.json"]);

  const own = readFileSync(await saved(scaled(3)));
  writeFileSync(join(folder, "model.onnx"), own);
  for (const _ of ["changed", "prepared in place"]) {
    await expect(prepare(newer, folder, ON_WASM)).rejects.toThrow(/"model.onnx" that tgc did not write/);
    await prepare(folder, folder, ON_WASM);
  }
  expect(readFileSync(join(folder, "model.onnx"))).toEqual(own);
  expect(await outcome(folder, join(folder, "model.onnx"), [{ x }])).toEqual(SERVED);
});

test("the command refuses what it cannot do, and writes nothing", () => {
  const folder = join(scratch(), "prepared");
  expect(refusal("prepare", DIGITS, "-o", folder, "--isa", "avx3")).toMatch(/no instruction set "avx3"/);
  expect(existsSync(folder)).toBe(false);
  mkdirSync(folder);
  writeFileSync(join(folder, "tgc-prepared.json"), "[]");
  expect(refusal("prepare", DIGITS, "-o", folder)).toMatch(/that tgc did not write/);
});

describe.skipIf(!hasCompiler)("native code in a folder", () => {
  const NATIVE = { isa: [BASELINE, "wasm"], threads: 1 };

  test("runs in the command with no compiler and no cache, unless a library is damaged", async () => {
    const [path, folder] = [await saved(scaled(1)), scratch()];
    tgcJson("prepare", path, "-o", folder, "--isa", NATIVE.isa.join(), "--threads", "1");
    const env = { ...process.env, CC: "no-such-compiler", XDG_CACHE_HOME: path, TGC_PLAN_CACHE: "on" };
    const tgc = (...args) => node([BIN, ...args, "--threads", "1", "--json"], { env });
    const first = (...args) => JSON.parse(tgc("run", ...args, "--random").stdout).outputs.y0.first;
    expect(first(folder, "--engine", "native")).toEqual(first(path).map((value) => expect.closeTo(value, 4)));
    expect(JSON.parse(tgc("bench", folder, "--runs", "1").stdout).engine).toBe("native");

    const { entries } = JSON.parse(readFileSync(join(folder, "tgc-prepared.json"), "utf8"));
    truncateSync(join(folder, entries[0].libraries[0]), 5000);
    const { stdout, stderr } = tgc("bench", folder, "--runs", "1");
    expect([JSON.parse(stdout).engine, stderr]).toEqual(["wasm", expect.stringMatching(/\.so" is missing or damaged/)]);
    expect(readdirSync(dirname(path))).toEqual(["model.onnx"]);
  });

  test("is passed over on another system or CPU", async () => {
    const { path, folder } = await preparedFor(scaled(1), NATIVE);
    expect(await outcome(folder, path, [{ x }], "auto")).toEqual({ ...SERVED, engine: "native" });
    const { entries } = JSON.parse(readFileSync(join(folder, "tgc-prepared.json"), "utf8"));
    editManifest(folder, { entries: entries.with(0, { ...entries[0], target: "future" }) });
    expect(await outcome(folder, path, [{ x }], "auto")).toEqual({
      ...SERVED,
      notes: expect.stringMatching(/this CPU/),
    });
    editManifest(folder, { platform: "plan9-mips" });
    expect((await outcome(folder, path, [{ x }], "auto")).notes).toMatch(/is for plan9-mips/);
  });

  test("leaves a variant that it lacks to wasm, where there is no compiler", async () => {
    const model = buildModel({ a: ["n"], b: ["n"] }, (g, { a, b }) => g.op("Add", [a, g.op("Cosh", [b])]));
    const { folder } = await preparedFor(model, NATIVE);
    vi.stubEnv("CC", "no-such-compiler").stubEnv("XDG_CACHE_HOME", scratch());
    const feeds = (length) => ({ a: Tensor.from([1, 2]), b: Tensor.zeros([length]) });
    for (const [options, last] of [
      [{ engine: "auto" }, "native"],
      [{ engine: "native", fallbacks: ["wasm"] }, "wasm"],
    ]) {
      const session = await openSession(folder, { ...options, threads: 1 });
      await expect(session.run(feeds(3))).rejects.toThrow(/\(Add\) cannot run/);
      const engines = [];
      for (const length of [2, 1, 2]) {
        expect([...(await session.run(feeds(length))).y0.data]).toEqual([2, 3]);
        engines.push(session.engine);
      }
      expect(engines).toEqual(["native", "wasm", last]);
      session.release();
    }
  });
});
