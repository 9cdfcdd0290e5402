import { createHash } from "node:crypto";
import { chmodSync, symlinkSync } from "node:fs";
import { delimiter } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { lint, load, optimize } from "../../src/index.ts";
import { fixture } from "../bin/process.js";
import { found, graph, n, value, weight } from "./graphs.js";
import { counting, embedding, project, RELU } from "./project.js";

const ints = (name, ...values) => weight(name, `int64[${values.length}]`, values);

/** Adds a table of positions to its input. */
const positions = (length, axis = "seq") =>
  graph([n("Shape", "x", "size"), n("Slice", "table zero size", "part"), n("Add", "x part", "y")], {
    inputs: [value("x", `float32[${axis}]`)],
    initializers: [counting("table", length), ints("zero", 0)],
  });

/** As BERT does, it cuts a stored list of 512 positions to length, and looks them up in a table. */
const listed = (rows) =>
  graph(
    [
      n("Shape", "x", "size"),
      n("Slice", "list zero size", "ids"),
      n("Gather", "table ids", "part"),
      n("Add", "x part", "y"),
    ],
    {
      inputs: [value("x", "float32[seq]")],
      initializers: [ints("list", ...new Array(512).keys()), counting("table", rows), ints("zero", 0)],
    },
  );

/** Looks up a position for each token of a cache and a text. */
const cached = (length) =>
  graph(
    [
      n("Concat", "past x", "all", { axis: 0 }),
      n("Add", "all mask", "masked"),
      n("Shape", "all", "size"),
      n("Slice", "table zero size", "part"),
      n("Add", "masked part", "y"),
    ],
    {
      inputs: [value("past", "float32[past]"), value("x", "float32[seq]"), value("mask", "float32[total]")],
      initializers: [counting("table", length), ints("zero", 0)],
    },
  );

const inBlocks = (block, axis = "width") =>
  graph([n("Reshape", "x blocks", "a"), n("Reshape", "a flat", "y")], {
    inputs: [value("x", `float32[${axis}]`)],
    initializers: [ints("blocks", -1, block), ints("flat", -1)],
  });

const product = (op, classes) =>
  graph([n("MatMul", "x w", "scores"), n(op, "scores", "y", { axis: 1 })], {
    initializers: [counting("w", 2, classes)],
  });

const twoInputs = (nodes, second) =>
  graph(nodes, { inputs: [value("a", "float32[m]"), value("b", `float32[${second}]`)] });

const pooled = (stride) =>
  graph([n("MaxPool", "x", "y", { kernel_shape: [1], strides: [stride] })], {
    inputs: [value("x", "float32[1, 1, t]")],
  });

const classifier = (...labels) =>
  graph(
    [
      n(
        "LinearClassifier",
        "x",
        "y p",
        { classlabels_strings: labels, coefficients: { kind: "floats", value: [1, 2, 3, 4] } },
        { domain: "ai.onnx.ml" },
      ),
    ],
    { opsets: { "ai.onnx.ml": 1 } },
  );

test.each([
  ["a shorter sequence", positions(512), positions(128), "it needs seq ≤ 128, and needed seq ≤ 512"],
  ["a shorter table behind the same list of positions", listed(512), listed(128), "cannot run at seq = 129"],
  ["one position fewer", positions(2001), positions(2000), "refuses seq = 2001"],
  ["a shorter sequence under a new name", positions(512), positions(128, "tokens"), "refuses seq = 129"],
  ["a shorter cache and text together", cached(64), cached(32), "takes fewer sizes"],
  ["a new divisibility", inBlocks(1), inBlocks(32), "width divisible by 32"],
  ["a larger divisor", inBlocks(16), inBlocks(32), "refuses width = 16"],
  ["a fixed size that no longer fits", inBlocks(4, 12), inBlocks(8), "cannot run on the shapes"],
  ["a smaller vocabulary", embedding(100), embedding(99), "indices below 99, and they could be up to 99"],
  ["fewer scores", product("Softmax", 10), product("Softmax", 8), "changed the size of axis 1"],
  ["fewer classes behind an ArgMax", product("ArgMax", 10), product("ArgMax", 8), "chooses among 8 indices"],
  ["a lost label", classifier("cat", "dog"), classifier("cat", "owl"), 'the labels "dog"'],
  ["another stride", pooled(2), pooled(4), "changed the size of axis 2"],
  [
    "two axes that have to agree",
    twoInputs([n("ReduceSum", "b", "s"), n("Add", "a s", "y")], "k"),
    twoInputs([n("Add", "a b", "y")], "m"),
    "takes fewer sizes",
  ],
])("finds %s", async (_, against, model, message) => {
  const errors = (await lint(model, { against })).filter(({ severity }) => severity === "error");
  expect(errors[0]).toMatchObject({ rule: "breaking-change", message: expect.stringContaining(message) });
});

test.each([
  ["a longer sequence", positions(128), positions(512)],
  ["a longer cache", cached(32), cached(64)],
  ["a renamed axis", positions(128), positions(128, "tokens")],
  ["a smaller divisor", inBlocks(32), inBlocks(16)],
  ["a divisor of the size that was fixed", inBlocks(4, 16), inBlocks(8)],
  ["a larger vocabulary", embedding(99), embedding(100)],
])("accepts %s", async (_, against, model) => expect(await found(model, { against })).toEqual([]));

describe("a folder", () => {
  const files = {
    "old/a/m.onnx": embedding(9),
    "old/b/m.onnx": RELU,
    "new/a/m.onnx": embedding(8),
    "new/b/m.onnx": RELU,
    "new/c/m.onnx": RELU,
  };

  test("pairs models by their paths, and a new model is no finding", async () => {
    const { lint } = project(files);
    expect(await lint("new", { against: "old" })).toMatchObject({
      found: ["new/a/m.onnx breaking-change"],
      comparison: { paired: 2, added: [expect.stringContaining("c/m.onnx")] },
    });
    expect((await lint("new/a/m.onnx", { against: "old" })).found).toEqual(["new/a/m.onnx breaking-change"]);
    expect((await lint("new/c/m.onnx", { against: "old" })).passed).toBe(true);
  });

  test("reports a model that is gone, and one whose old version cannot be read", async () => {
    const { lint } = project({ ...files, "old/c/m.onnx": "", "old/g.json": RELU, "old/package.json": {} });
    expect((await lint("new", { against: "old" })).found.slice(1)).toEqual([
      "new/c/m.onnx uncompared-model",
      "new/g.json removed-model",
    ]);
  });

  test("is refused if it pairs nothing, or each model with itself", async () => {
    const { lint } = project(files);
    await expect(lint("new", { against: "old/a" })).rejects.toThrow("no model has an old version");
    await expect(lint("new", { against: "new" })).rejects.toThrow("is the folder that is linted");
  });
});

describe("a commit", () => {
  const againstRef = "HEAD";
  const hashOf = (bytes) => createHash("sha256").update(bytes).digest("hex");
  const pointerTo = (bytes) =>
    `version https://git-lfs.github.com/spec/v1\noid sha256:${hashOf(bytes)}\nsize ${bytes.length}\n`;
  const storeOf = (bytes) => hashOf(bytes).replace(/^(..)(..)/, ".git/lfs/objects/$1/$2/$1$2");

  test("gives each model's old version, also through a link", async () => {
    const { at, write, commit, lint } = project({
      "m/é 1.onnx": embedding(9),
      "m/2.onnx": embedding(8),
      "m/3.onnx": RELU,
    });
    symlinkSync("é 1.onnx", at("m/latest.onnx"));
    commit();
    expect((await lint("m", { againstRef })).findings).toEqual([]);
    write({ "m/é 1.onnx": embedding(8), "m/3.onnx": null, "m/4.onnx": RELU });
    expect((await lint("m", { againstRef })).found).toEqual([
      "m/latest.onnx breaking-change",
      "m/é 1.onnx breaking-change",
      "m/3.onnx removed-model",
    ]);
  });

  test("reads a model and its data file from the store of Git LFS", async () => {
    // The length of the blocks lies in the data file, so only the old data shows that it has changed.
    const model = graph([n("Reshape", "x blocks", "a"), n("Reshape", "a flat", "y")], {
      inputs: [value("x", "float32[width]")],
      initializers: [{ name: "blocks", type: "int64[2]", file: { location: "w/data", offset: 0 } }, ints("flat", -1)],
    });
    const data = (block) => new Uint8Array(new BigInt64Array([-1n, block]).buffer);
    const { write, commit, lint } = project({ "m/a.onnx": pointerTo(model), "m/w/data": pointerTo(data(4n)) });
    commit();
    write({ [storeOf(model)]: model, [storeOf(data(4n))]: data(4n), "m/a.onnx": model, "m/w/data": data(8n) });
    const options = { againstRef, config: { rules: { "external-shape": "off" } } };
    expect((await lint("m", options)).found).toEqual(["m/a.onnx breaking-change"]);
    write({ "m/w/data": data(2n) });
    expect((await lint("m", options)).found).toEqual([]);
  });

  test("has Git LFS fetch what is not stored, and fails if it cannot", async () => {
    const { at, write, commit, lint } = project({ "m/a.onnx": pointerTo(embedding(9)) });
    commit();
    write({ "m/a.onnx": embedding(8), remote: embedding(9), "bin/git-lfs": "#!/bin/sh\nexec cat remote\n" });
    chmodSync(at("bin/git-lfs"), 0o755);
    vi.stubEnv("PATH", at("bin") + delimiter + process.env.PATH);
    onTestFinished(() => vi.unstubAllEnvs());
    expect((await lint("m", { againstRef })).found).toEqual(["m/a.onnx breaking-change"]);
    write({ remote: null });
    expect(await lint("m", { againstRef })).toMatchObject({ passed: false, found: ["m/a.onnx uncompared-model"] });
  });

  test("does not take a model that git ignores for a new one", async () => {
    const { commit, lint } = project({ ".gitignore": "*.onnx", "a.onnx": RELU });
    commit();
    expect((await lint(".", { againstRef })).found).toEqual(["a.onnx uncompared-model"]);
  });

  test("is refused if it does not exist", async () => {
    const { commit, lint } = project({ "a.onnx": RELU });
    await expect(lint(".", { againstRef })).rejects.toThrow("not in a git repository");
    commit();
    await expect(lint(".", { againstRef: "--all" })).rejects.toThrow('has no commit "--all"');
  });
});

test("a requirement that analysis finds only in the optimised model is no change", async () => {
  const against = await load(fixture("exports/gpt2_kv_ts17/model.onnx"));
  const config = { rules: { "removable-nodes": "off", comparison: "off" } };
  expect(await found(optimize(against).model, { against, config })).toEqual([]);
});
