import { existsSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import * as tgc from "../../src/index.ts";
import { scratch } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

const { Fact, loadNpy, loadNpz, runModel, runSamples, Tensor, toNpy, toNpz } = tgc;

const indices = (...values) => Tensor.from(values, [values.length], "int64");
const lookUp = () =>
  buildModel({ at: Fact.tensor("int64", ["n"]) }, (g, { at }) => g.op("Gather", [Tensor.from([10, 20, 30]), at]));
const sumAndProduct = () =>
  buildModel({ left: [1], right: [1] }, (g, x) => ["Add", "Mul"].map((op) => g.op(op, [x.left, x.right])));
const one = (value) => Tensor.from([value]);

/** A folder with these files. A tensor is saved as .npy, and tensors by name as .npz. */
async function folderOf(files) {
  const folder = scratch();
  for (const [name, value] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    const bytes = typeof value === "string" ? value : value instanceof Tensor ? toNpy(value) : await toNpz(value);
    writeFileSync(join(folder, name), bytes);
  }
  return folder;
}

async function all(model, options) {
  const results = [];
  for await (const result of runSamples(model, options)) results.push(result);
  return results;
}

test("npy and npz go to bytes and back, from any source, and share no memory with it", async () => {
  const x = Tensor.from([1n, 2n], [1, 2], "int64");
  const bytes = Buffer.from(toNpy(x));
  const folder = await folderOf({ "x.npy": x });
  const sources = [bytes, new Blob([bytes]), new Uint8Array(bytes).buffer, join(folder, "x.npy")];
  const loaded = await Promise.all(sources.map(loadNpy));
  bytes.fill(0);
  for (const tensor of loaded) expect(tensor).toEqual(x);
  expect({ ...(await loadNpz(await toNpz({ x, "/a/b": one(3) }))) }).toEqual({ x, "/a/b": one(3) });
  await expect(loadNpz(join(folder, "x.npy"))).rejects.toThrow(/x\.npy.*loadNpy/);
  await expect(toNpz({ x: [1, 2] })).rejects.toThrow('"x" is not a Tensor');
});

test("each sample is saved under its name, and a bad one stops no other", async () => {
  const input = await folderOf({
    "a.npy": indices(0),
    "b.npy": indices(7),
    "c.npy": "no array",
    "d.npz": { at: indices(2, 1) },
    "notes.txt": "",
  });
  const output = await folderOf({ "b.npz": { y0: one(0) } });
  const notes = [];
  const results = await all(lookUp(), { input: [input], output, onNote: (note) => notes.push(note) });
  expect(results.map(({ name, error }) => [name, error?.message])).toEqual([
    ["a", undefined],
    ["b", expect.stringMatching(/index 7 is out of range.*b\.npz" is left from an earlier run/s)],
    ["c", expect.stringContaining("not a .npy")],
    ["d", undefined],
  ]);
  expect(readdirSync(output)).toEqual(["a.npz", "b.npz", "d.npz"]);
  expect([...(await loadNpz(join(output, "d.npz"))).y0.data]).toEqual([30, 20]);
  expect(notes).toEqual([expect.stringContaining('left out: "notes.txt"')]);
});

test("a sample is read only when its turn comes", async () => {
  const input = await folderOf({ "a.npy": indices(0), "b.npy": indices(0) });
  const results = runSamples(lookUp(), { input: [input] });
  await results.next();
  writeFileSync(join(input, "b.npy"), toNpy(indices(2)));
  expect((await results.next()).value.outputs.get("y0").get(0)).toBe(30);
  await results.return();
});

test("a folder may be for one input, beside a file that every sample shares", async () => {
  const folder = await folderOf({ "many/a.npy": one(2), "many/b.npy": one(3), "shared.npy": one(10) });
  const input = [join(folder, "shared.npy"), `right=${join(folder, "many")}`];
  expect((await all(sumAndProduct(), { input })).map(({ outputs }) => outputs.get("y1").get(0))).toEqual([20, 30]);
});

test("outputs that NumPy cannot hold are saved as .pb files", async () => {
  const model = buildModel({ x: [1] }, (g, { x }) => g.op("SequenceConstruct", [x]));
  const output = scratch();
  await all(model, { input: [await folderOf({ "a.npy": one(1) })], output });
  expect(existsSync(join(output, "a/output_0.pb"))).toBe(true);
});

test("samples are compared with the files of their names, and one without a file fails", async () => {
  const input = await folderOf({ "a.npy": indices(0), "b.npy": indices(1), "c.npy": indices(2) });
  const expected = await folderOf({ "a.npz": { y0: one(10) }, "b.npy": one(21) });
  const results = await all(lookUp(), { input: [input], expect: expected });
  expect(results.map(({ same, error }) => same ?? error.message)).toEqual([
    true,
    false,
    expect.stringContaining('has no "c.npz"'),
  ]);
});

test.each([
  ["an empty folder", { "in/.keep": "" }, {}, "holds no sample"],
  ["two samples of one name", { "in/a.npy": indices(0), "in/a.npz": { at: indices(0) } }, {}, 'named "a"'],
  ["outputs among the samples", { "in/a.npy": indices(0) }, { output: "in" }, "would take the place"],
  ["one file for all outputs", { "in/a.npy": indices(0) }, { output: "all.npz" }, "must name a folder"],
  ["an expectation without a sample", { "in/a.npy": indices(0), "y/z.npy": one(1) }, { expect: "y" }, '"z.npy"'],
])("%s is refused", async (_, files, paths, message) => {
  const folder = await folderOf(files);
  const options = Object.fromEntries(Object.entries(paths).map(([name, path]) => [name, join(folder, path)]));
  await expect(all(lookUp(), { input: [join(folder, "in")], ...options })).rejects.toThrow(message);
});

test.each([
  [{ y0: one(5), y1: one(6) }, []],
  [{ y0: one(5), y1: one(6), left: one(2) }, []],
  [{ y0: one(5) }, ["y1"]],
  [{ y0: one(5), y1: one(6), extra: one(0) }, ["extra"]],
  [{ y0: one(5), Y1: one(6) }, ["y1", "Y1"]],
])("every output needs an array, and every array a tensor: %#", async (arrays, gaps) => {
  const { same, compared } = await runModel(sumAndProduct(), {
    feeds: { left: one(2), right: one(3) },
    expect: arrays,
  });
  expect(compared.filter(({ status }) => status === "unproved").map(({ name }) => name)).toEqual(gaps);
  expect(same).toBe(gaps.length === 0);
});

test("a misspelt input is refused where a made-up value would take its place", async () => {
  const folder = await folderOf({
    "slip.npz": { left: one(2), rihgt: one(3) },
    "labelled.npz": { left: one(2), right: one(3), label: one(1) },
  });
  const slip = { input: [join(folder, "slip.npz")], random: true };
  await expect(runModel(sumAndProduct(), slip)).rejects.toThrow('did you mean "right"?');
  await expect(tgc.benchmark(sumAndProduct(), slip)).rejects.toThrow('did you mean "right"?');
  const { outputs } = await runModel(sumAndProduct(), { input: [join(folder, "labelled.npz")] });
  expect(outputs.get("y0").get(0)).toBe(5);
});

test("a benchmark says which inputs it timed", async () => {
  const { inputs, runs } = await tgc.benchmark(lookUp(), { feeds: { at: indices(0, 1) }, runs: 3, threads: 1 });
  expect({ inputs: [...inputs], runs }).toEqual({ inputs: [["at", "int64[2]"]], runs: 3 });
});

test("adapt gives a copy, and leaves the model as it was", () => {
  const model = lookUp();
  const factOf = (own) => Fact.format(own.analyse().fact(own.outputs[0].outlet));
  expect(factOf(tgc.adapt(model, { sizes: { n: 4 } }))).toBe("float32[4]");
  expect(factOf(tgc.adapt(model, { inputFacts: { at: Fact.tensor("int32", [2, "k"]) } }))).toBe("float32[2, k]");
  expect(factOf(model)).toBe("float32[n]");
  expect(() => tgc.adapt(model, { inputFacts: { at: "2,k" } })).toThrow("Fact.tensor");
});
