/** What `quantize` does for every form. */
import { existsSync, mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { countOps } from "../../passes/census.ts";
import { readInputs } from "../../src/formats/values/inputs.ts";
import { graphsOf } from "../../src/graph/op.ts";
import { Fact, load, Model, quantize, Tensor, toNpy, toOnnx, verify } from "../../src/index.ts";
import { createOp } from "../../src/ops/registry.ts";
import { SampleCalibration } from "../../src/quantize/calibration.ts";
import { copyWithSites, sitesOf } from "../../src/quantize/sites.ts";
import { range } from "../../src/tensor/shape.ts";
import { generator } from "../../src/verify/inputs.ts";
import { fixture, refusal, saved, tgc, tgcJson } from "../bin/process.js";
import { buildModel, runOp } from "../support/graphs.js";

const WIDTH = 32;

function noise(shape, seed, change = (x) => x) {
  const random = generator(seed);
  const count = shape.reduce((a, b) => a * b);
  return Tensor.from(
    range(count).map((at) => change(2 * random() - 1, at)),
    shape,
  );
}

const samplesOf = (count) => range(count).map((seed) => ({ x: noise([4, WIDTH], 100 + seed) }));

/** Names the products of a model, in order. */
function named(model, names) {
  const products = model.nodes.filter(({ op }) => op.type === "MatMul");
  for (const [index, node] of products.entries()) node.name = names[index];
  return model;
}

/**
 * Dense layers /block0/fc, /block1/fc and so on. The `fragile` one has a row of huge weights for an input that is always
 * 0, so its other weights round to nothing.
 */
function network({ layers = 4, fragile = -1, opset } = {}) {
  const weightOf = (layer) =>
    noise([WIDTH, WIDTH], layer, (w, at) => {
      if (layer === fragile - 1 && at % WIDTH === 0) return 0;
      return layer === fragile && at < WIDTH ? 100 : w / 4;
    });
  const build = (g, { x }) => range(layers).reduce((y, at) => g.op("Sin", [g.op("MatMul", [y, weightOf(at)])]), x);
  const names = range(layers).map((layer) => `/block${layer}/fc`);
  return named(buildModel({ x: ["batch", WIDTH] }, build, { opset }), names);
}

const DYNAMIC = { to: "int8-dynamic", samples: samplesOf(2) };
const namesIn = ({ report }) => report.layers.map(({ node }) => node).sort();

describe("the result", () => {
  test("has the same bytes each time, and leaves the argument as it was", async () => {
    const source = network();
    const before = toOnnx(source);
    const options = { to: "int8", samples: samplesOf(3), skip: ["/block1/fc"] };
    const [first, second] = [await quantize(source, options), await quantize(source, options)];
    expect(toOnnx(first.model)).toEqual(toOnnx(second.model));
    expect(toOnnx(source)).toEqual(before);
    expect(first.report.weightBytes.after).toBeLessThan(first.report.weightBytes.before * 0.6);
  });

  test("is in a later opset only if the form needs one", async () => {
    const { report } = await quantize(network({ opset: 9 }), DYNAMIC);
    expect(report.opset).toEqual({ before: 9, after: 13 });
    expect(report.notes).toContain("the opset is raised from 9 to 13");
    expect((await quantize(network({ opset: 9 }), { ...DYNAMIC, to: "float16" })).report.opset.after).toBe(9);
  });

  test("blames the layer that loses, and not those after it", async () => {
    const [worst, next] = (await quantize(network({ fragile: 1 }), DYNAMIC)).report.layers;
    expect(worst.node).toBe("/block1/fc");
    expect(worst.decibels).toBeLessThan(5);
    expect(next.decibels).toBeGreaterThan(30);
  });
});

describe("rows that the data select", () => {
  // The scores are exactly 0 in float32, so any rounding changes which rows pass.
  const filters = noise([WIDTH, WIDTH, 1], 0);
  const x = noise([1, WIDTH, 64], 1);
  const samples = [{ x, exact: runOp("Conv", [x, filters])[0] }];
  const source = buildModel({ x: x.shape, exact: x.shape }, (g, inputs) => {
    const features = g.op("Conv", [inputs.x, filters]);
    const scores = g.op("Reshape", [g.op("Gather", [g.op("Sub", [features, inputs.exact]), [0]], { axis: 1 }), [64]]);
    const rows = g.op("Transpose", [g.op("Reshape", [inputs.x, [WIDTH, 64]])]);
    const kept = g.op("Compress", [rows, g.op("Less", [scores, 1e-4])], { axis: 0 });
    return [g.op("MatMul", [kept, noise([WIDTH, WIDTH], 2)]), g.op("Conv", [features, filters])];
  });

  test("leave each layer its own loss, and an output whose length changes its figures", async () => {
    const { report } = await quantize(source, { to: "int8", samples });
    expect(report.layers.map(({ decibels }) => decibels > 25)).toEqual([true, true, true]);
    expect(report.outputs[0].fault).toMatch(/in place of float32\[64, 32\]/);
    expect(report.outputs[0].cosine).toBeLessThan(1);
  });
});

test("a matrix that is dequantised in parts is measured as a small one is", async () => {
  const weight = noise([64, 128], 0)
    .reshape([64, 1, 128])
    .broadcastTo([64, 257, 128])
    .copy()
    .reshape([64, 257 * 128]);
  const samples = [{ x: noise([1, 64], 1) }];
  const source = buildModel({ x: [1, 64] }, (g, { x }) => g.op("MatMul", [x, weight]));
  const { report } = await quantize(source, { to: "int4", standardOps: true, samples });
  expect(Math.abs(report.layers[0].decibels - report.outputs[0].decibels)).toBeLessThan(1);
});

test("int8 gives steps to a narrow channel that has huge weights", async () => {
  const deviations = [0.001, 1, 3];
  const source = buildModel({ x: [64, 3] }, (g, { x }) =>
    g.op("Gemm", [g.op("Div", [x, Tensor.from(deviations)]), noise([3, 4], 0)]),
  );
  const samples = [{ x: noise([64, 3], 1, (x, at) => x * deviations[at % 3]) }];
  expect((await quantize(source, { to: "int8", samples })).report.outputs[0].decibels).toBeGreaterThan(30);
});

test("a model that no longer runs is not returned", async () => {
  // The index is 0 as long as the product is exact.
  const weight = noise([WIDTH, WIDTH], 0);
  const source = buildModel({ x: [4, WIDTH], exact: [4, WIDTH] }, (g, { x, exact }) => {
    const error = g.op("Abs", [g.op("Sub", [g.op("MatMul", [x, weight]), exact])]);
    return g.op("Gather", [noise([2], 0), g.op("Cast", [g.op("Mul", [error, 1000])], { to: 7 })]);
  });
  const [{ x }] = samplesOf(1);
  const [exact] = runOp("MatMul", [x, weight]);
  await expect(quantize(source, { to: "int4", samples: [{ x, exact }] })).rejects.toThrow('fails on the sample "0"');
});

describe("samples", () => {
  test.each([
    ["int8", 10, { calibrated: 8, measured: 2, kind: "held-out" }],
    ["int8", 4, { calibrated: 4, measured: 4, kind: "calibration" }],
    ["int4", 0, { calibrated: 0, measured: 4, kind: "made-up" }],
  ])("%s with %i", async (to, count, samples) => {
    expect((await quantize(network({ layers: 1 }), { to, samples: samplesOf(count) })).report.samples).toEqual(samples);
  });

  test("one that is held out has no effect on the model, and gives the figures", async () => {
    const usual = samplesOf(5);
    const wide = usual.with(2, async () => ({ x: noise([4, WIDTH], 1, (x) => 9 * x) }));
    const [a, b] = await Promise.all([usual, wide].map((samples) => quantize(network(), { to: "int8", samples })));
    expect(toOnnx(a.model)).toEqual(toOnnx(b.model));
    expect(a.report.outputs[0].decibels).toBeGreaterThan(25);
    expect(b.report.outputs[0].decibels).toBeLessThan(10);
  });

  test("int8 calibrates on made-up inputs only when told to", async () => {
    await expect(quantize(network(), { to: "int8" })).rejects.toThrow(/none is given for "x".*--random/s);
    await expect(quantize(network(), { to: "int8", samples: [...samplesOf(1), {}] })).rejects.toThrow('sample "1"');
    expect((await quantize(network(), { to: "int8", random: true })).report.samples.kind).toBe("made-up");
  });

  test("one with a NaN is refused, unless the model takes that for missing data", async () => {
    const samples = [...samplesOf(1), { x: noise([4, WIDTH], 1, (x, at) => (at === 5 ? NaN : x)) }];
    await expect(quantize(network(), { to: "int8", samples })).rejects.toThrow('sample "1": the input "x" holds NaN');
    const filling = buildModel({ x: [4, WIDTH] }, (g, { x }) =>
      g.op("MatMul", [g.op("Where", [g.op("IsNaN", [x]), 0, x]), noise([WIDTH, WIDTH], 0)]),
    );
    expect((await quantize(filling, { to: "int8", samples })).report.outputs[0].decibels).toBeGreaterThan(30);
  });

  test("the mask and the cache of a long text are made up to fit it", async () => {
    const inputs = { x: ["text", WIDTH], mask: ["total", 1], past: ["past", WIDTH] };
    const decoder = buildModel(inputs, (g, { x, mask, past }) => {
      const keys = g.op("Concat", [past, g.op("MatMul", [x, noise([WIDTH, WIDTH], 0)])], { axis: 0 });
      return g.op("Concat", [keys, mask], { axis: 1 });
    });
    const { report } = await quantize(decoder, { to: "int4", samples: [{ x: noise([1100, WIDTH], 1) }] });
    expect(report.outputs[0].decibels).toBeGreaterThan(15);
  });

  test("calibration sees the tensors of a loop's body on each turn, and a copy has their nodes", async () => {
    const model = (await load(fixture("exports/script_if_loop_ts13/model.onnx"))).analyse();
    const body = model.nodes.find(({ op }) => op.type === "Loop").op.attributes.get("body").value;
    const { feeds } = await readInputs(model, [fixture("exports/script_if_loop_ts13/test_data_set_0")]);
    const turns = [];
    await new SampleCalibration([{ name: "0", read: async () => feeds }], false).watch(
      model,
      (graph, outlet) => graph === body && outlet === body.inputs[0].outlet,
      (_graph, _outlet, value) => turns.push(Number(value.get())),
    );
    expect(turns.length).toBeGreaterThan(1);
    expect(turns).toEqual(range(turns.length));

    const copy = copyWithSites(model);
    expect(sitesOf(model).map((site) => copy.find(site).node)).toEqual(sitesOf(copy.model).map(({ node }) => node));
    expect(graphsOf(copy.model)).not.toContain(body);
  });
});

describe("minCosine", () => {
  test("keeps just the layer that it must, and verify agrees", async () => {
    const source = network({ layers: 6, fragile: 4 });
    const gate = { samples: samplesOf(4), minCosine: 0.99 };
    const { model, report } = await quantize(source, { ...DYNAMIC, ...gate });
    expect(report.layers.filter(({ kept }) => kept).map(({ node }) => node)).toEqual(["/block4/fc"]);
    expect(countOps(model).get("MatMul")).toBe(1);
    expect((await verify(source, model, gate)).outputs).toEqual(report.outputs);
    expect((await verify(source, (await quantize(source, DYNAMIC)).model, gate)).same).toBe(false);
  });

  test("gives no model if every layer would have to be kept", async () => {
    const { model, report } = await quantize(network(), { ...DYNAMIC, minCosine: 1 - 1e-9 });
    expect(model).toBeUndefined();
    expect(report.failure).toContain("only keeping every layer");
  });

  test("gives no model if the original gives NaN", async () => {
    const source = buildModel({ x: [4, WIDTH] }, (g, { x }) =>
      g.op("Log", [g.op("MatMul", [x, noise([WIDTH, 32], 0)])]),
    );
    const { model, report } = await quantize(source, { ...DYNAMIC, minCosine: 0.5 });
    expect(model).toBeUndefined();
    expect(report.failure).toMatch(/^even with no layer quantised.*NaN/);
  });
});

describe("skip and only", () => {
  test.each([
    [{ skip: ["/block1/fc"] }, [0, 2, 3]],
    [{ only: ["*2*", "/block0/f?"] }, [0, 2]],
    [{ only: ["MatMul"], skip: ["*3/fc"] }, [0, 1, 2]],
  ])("%j", async (choice, layers) => {
    expect(namesIn(await quantize(network(), { ...DYNAMIC, ...choice }))).toEqual(layers.map((at) => `/block${at}/fc`));
  });

  test("layers that the optimiser would merge stay apart if one is skipped", async () => {
    const build = (g, { x }) => range(3).map((seed) => g.op("MatMul", [x, noise([WIDTH, WIDTH], seed)]));
    const source = named(buildModel({ x: [4, WIDTH] }, build), ["q", "k", "v"]);
    const { report } = await quantize(source, { ...DYNAMIC, skip: ["k"] });
    expect(report.outputs.map(({ decibels }) => decibels > 100)).toEqual([false, true, false]);
  });

  test("the name of a merged layer in the report stands for all of it", async () => {
    const product = (g, x, seed) => g.op("MatMul", [x, noise([WIDTH, WIDTH], seed)]);
    const build = (g, { x, y }) => [...range(4).map((seed) => product(g, x, seed)), product(g, y, 9)];
    const source = named(buildModel({ x: [4, WIDTH], y: [4, WIDTH] }, build), ["a", "b", "c", "d", "other"]);
    const options = { to: "int8-dynamic" };
    const [merged, ...rest] = namesIn(await quantize(source, options));
    expect(rest).toEqual(["other"]);
    expect(namesIn(await quantize(source, { ...options, skip: [merged] }))).toEqual(["other"]);
    const { report } = await quantize(source, { ...options, only: [merged] });
    expect(report.outputs.map(({ decibels }) => decibels > 100)).toEqual([false, false, false, false, true]);
  });

  test("an output layer that int4 leaves out keeps the table of which it has a copy", async () => {
    const table = noise([40, WIDTH], 0);
    const source = buildModel({ ids: Fact.tensor("int64", [4]) }, (g, { ids }) => {
      const hidden = g.op("Sin", [g.op("MatMul", [g.op("Gather", [table, ids]), noise([WIDTH, WIDTH], 1)])]);
      return g.op("MatMul", [hidden, table.transpose([1, 0]).copy()]);
    });
    named(source, ["body", "head"]);
    expect(namesIn(await quantize(source, { to: "int4" }))).toEqual(["body", "head"]);
    expect(namesIn(await quantize(source, { to: "int4", skip: ["head"] }))).toEqual(["body"]);
  });

  test("a node is matched by the op that it had before it was fused", async () => {
    const dense = (g, x, seed) => g.op("Add", [g.op("MatMul", [x, noise([WIDTH, WIDTH], seed)]), noise([WIDTH], 9)]);
    const build = (g, { x }) => [dense(g, x, 0), g.op("Gemm", [g.op("Sin", [x]), noise([WIDTH, WIDTH], 1)])];
    const source = buildModel({ x: [4, WIDTH] }, build);
    const exact = async (choice) =>
      (await quantize(source, { ...DYNAMIC, ...choice })).report.outputs.map(({ decibels }) => decibels > 100);
    expect(await exact({ skip: ["MatMul"] })).toEqual([true, false]);
    expect(await exact({ skip: ["Gemm"] })).toEqual([false, true]);
  });

  test("a call of a function stands for its nodes, and the function stays as it was", async () => {
    const body = buildModel({ x: {}, w: {} }, (g, { x, w }) => g.op("Sin", [g.op("MatMul", [x, w])]));
    const call = createOp({ domain: "local", type: "Block", version: 1, attributes: new Map() });
    const source = new Model({
      opsets: [
        ["", 21],
        ["local", 1],
      ],
    });
    source.functions = [{ domain: "local", name: "Block", attributes: new Map(), body: named(body, ["fc"]) }];
    const x = source.addInput("x", Fact.tensor("float32", [4, WIDTH]));
    for (const [seed, name] of ["a", "b"].entries()) {
      const weight = source.addConstant(`w${seed}`, noise([WIDTH, WIDTH], seed));
      source.addOutput(name, source.addNode(name, call, [x, weight]).output());
    }
    const before = toOnnx(source);
    const taken = async (choice) => namesIn(await quantize(source, { ...DYNAMIC, ...choice }));
    expect(await taken({ skip: ["a"] })).toEqual(["b/fc"]);
    expect(await taken({ only: ["fc"], skip: ["b/fc"] })).toEqual(["a/fc"]);
    expect(toOnnx(source)).toEqual(before);
  });
});

test.each([
  [{ skip: ["/blok1/fc"] }, '--skip: no node matches "/blok1/fc"; did you mean "/block1/fc"?'],
  [{ only: ["block2"] }, 'did you mean "*block2*"?'],
  [{ skip: ["MatMul"] }, "there is nothing to quantise"],
  [{ blockSize: 32 }, "--block-size is for --to int4"],
  [{ to: "int9" }, 'there is no form "int9"'],
  [{ to: undefined }, "quantize needs the option to"],
  [{ minCosine: 99 }, "at most 1"],
  [{ samples: [{ y: noise([1], 0) }] }, 'sample "0": the model has no input "y"'],
])("%j is refused", async (options, message) => {
  await expect(quantize(network(), { ...DYNAMIC, ...options })).rejects.toThrow(message);
});

test("a quantised model is refused, and so is a NaN in a weight", async () => {
  for (const to of ["int8", "int8-dynamic", "int4"]) {
    const { model } = await quantize(network({ layers: 1 }), { ...DYNAMIC, to });
    await expect(quantize(model, DYNAMIC)).rejects.toThrow("already quantised");
  }
  const { model: half } = await quantize(network({ layers: 1 }), { to: "float16" });
  await expect(quantize(half, { to: "float16" })).rejects.toThrow("already in float16");
  const broken = noise([WIDTH, WIDTH], 0, (w, at) => (at === 77 ? NaN : w));
  const source = buildModel({ x: [4, WIDTH] }, (g, { x }) => g.op("MatMul", [x, broken]));
  await expect(quantize(source, DYNAMIC)).rejects.toThrow(/the weight ".*" holds NaN/);
});

test("the command writes beside the model, and nothing if the cosine cannot be met", async () => {
  const path = await saved(network({ fragile: 2 }));
  const [folder, result] = ["samples", "model.int8-dynamic.onnx"].map((name) => join(dirname(path), name));
  mkdirSync(folder);
  for (const [index, { x }] of samplesOf(3).entries()) writeFileSync(join(folder, `s${index}.npy`), toNpy(x));
  const command = ["quantize", path, "--to", "int8-dynamic", "--input", folder];

  const failed = tgc(...command, "--min-cosine", "0.9999999");
  expect(failed.status).toBe(1);
  expect(failed.stdout).toMatch(/lose the most:\n[^\n]*\n[^\n]*\/block2\/fc\n.*cannot be met: on the sample "s\d"/s);
  expect(existsSync(result)).toBe(false);

  const { output, layers } = tgcJson(...command, "--skip", "/block0/fc,/block2/*");
  expect(output.path).toBe(result);
  expect(layers).toHaveLength(2);
  const verdicts = ["0.99", "1"].map((least) => tgc("verify", path, result, "--input", folder, "--min-cosine", least));
  expect(verdicts.map(({ status }) => status)).toEqual([0, 1]);
  expect(refusal(...command, "--convert-io")).toContain("--convert-io is for --to float16");
});
