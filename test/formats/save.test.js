import fs from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { load } from "../../src/formats/load.ts";
import { save, toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { bytesOf, fixture, loadGraph, readBack, scratch, throughJson, valuesOf } from "./files.js";

const graphOf = (model) => readBack(toOnnx(model)).graph;
const linesOf = ({ node = [] }) => node.map(({ opType, input = [], output }) => `${output} = ${opType}(${input})`);
const relu = (model, name, source) => model.addNode(name, makeOp("Relu", {}, 21), [source]).output();

test("names are made unique, and public names win", () => {
  const model = new Model();
  const x = model.addInput("x", Fact.tensor("float32", ["n", 2]));
  const last = ["y", "x", "y_1", "y"].reduce((source, name) => relu(model, name, source), x);
  for (const [name, outlet] of Object.entries({ y: last, twin: last, copy: x, x })) model.addOutput(name, outlet);
  const graph = graphOf(model);
  expect(linesOf(graph)).toEqual([
    "y_2 = Relu(x)",
    "x_1 = Relu(y_2)",
    "y_1 = Relu(x_1)",
    "y = Relu(y_1)",
    "twin = Identity(y)",
    "copy = Identity(x)",
  ]);
  expect(graph.node.slice(0, 4).map(({ name }) => name)).toEqual(["y", "x", "y_1", "y_2"]);
  expect(graph.output[2].type.tensorType).toEqual({
    elemType: 1,
    shape: { dim: [{ dimParam: "n" }, { dimValue: "2" }] },
  });
});

test("two tensors cannot share a public name", () => {
  const model = new Model();
  model.addOutput("x", relu(model, "r", model.addInput("x")));
  expect(() => toOnnx(model)).toThrow('two tensors have the public name "x"');
});

const one = (name) => ({ name, type: "float32[]", data: 1 });
const withBody = (then_branch, rest) =>
  loadGraph(
    {
      inputs: ["c", "x"],
      outputs: ["y"],
      nodes: [{ op: "If", inputs: ["c"], outputs: ["y"], attributes: { then_branch } }],
    },
    rest,
  );
const bodyOf = (model) => graphOf(model).node[0].attribute[0].g;

test("a body shadows nothing, and returns only tensors of its own", async () => {
  const nodes = [{ op: "Not", inputs: ["c"], outputs: ["x"] }];
  const body = bodyOf(await withBody({ nodes, outputs: ["x", "x", "c"] }));
  expect(linesOf(body)).toEqual(["x_1 = Not(c)", "x_2 = Identity(x_1)", "c_1 = Identity(c)"]);
  expect(body.output.map(({ name }) => name)).toEqual(["x_1", "x_2", "c_1"]);
});

test("a body follows a captured tensor that is renamed", async () => {
  const model = await withBody({ nodes: [{ op: "Neg", inputs: ["x"], outputs: ["t"] }], outputs: ["t"] });
  model.setCaptures(model.nodes[2], [relu(model, "t", model.inputs[1].outlet)]);
  const { node } = graphOf(model);
  expect([node[0].output, linesOf(node[1].attribute[0].g)]).toEqual([["t"], ["t_1 = Neg(t)"]]);
});

test("IR 3 lists initializers as inputs, and has none in bodies", async () => {
  const model = await withBody({ initializers: [one("k")], outputs: ["k"] }, { irVersion: 3 });
  model.addConstant("w", Tensor.from([1, 2]));
  expect(graphOf(model).input.map(({ name }) => name)).toEqual(["c", "x", "w"]);
  expect(graphOf(model).input[2].type.tensorType.shape.dim).toEqual([{ dimValue: "2" }]);
  expect([linesOf(bodyOf(model)), bodyOf(model).initializer]).toEqual([["k = Constant()"], undefined]);
});

test("a constant in a function is a node, whose opset is imported", async () => {
  const model = await loadGraph({}, { functions: [{ name: "F", domain: "local", outputs: [] }] });
  const { body } = model.functions[0];
  body.addOutput("k", body.addConstant("k", Tensor.scalar(1)));
  const [written] = readBack(toOnnx(model)).functions;
  expect([linesOf(written), written.opsetImport]).toEqual([["k = Constant()"], [{ version: "17" }]]);
});

async function savedWithData(path, value) {
  const initializers = [one("inside"), { name: "w", type: "float32[2]", data: [value, value], storage: "external" }];
  return save(await loadGraph({ initializers }), path);
}

test("external weights go to an aligned data file, with new large ones", async () => {
  const at = scratch();
  await savedWithData(at("a.onnx"), 3);
  const model = await throughJson(await load(at("a.onnx")));
  model.addConstant("small", Tensor.zeros([4]));
  model.addConstant("large", Tensor.zeros([1 << 14]));
  const { bytes, files } = await save(model, at("b.onnx"));
  expect(files).toEqual([at("b.onnx"), at("b.onnx.data")]);
  expect(bytes).toBe(fs.statSync(files[0]).size + 4096 + (1 << 16));
  const { initializer } = readBack(bytesOf(files[0])).graph;
  expect(initializer.map(({ externalData }) => externalData?.map(({ value }) => value).join(" "))).toEqual([
    undefined,
    "b.onnx.data 0 8",
    undefined,
    "b.onnx.data 4096 65536",
  ]);
  expect(valuesOf(await load(toOnnx(await load(files[0]))), "w")).toEqual([3, 3]);
});

test("a model may replace its own file, and the loaded one stays right", async () => {
  const at = scratch();
  await savedWithData(at("a.onnx"), 3);
  await save(await load(at("a.onnx")), at("a.onnx"));
  const loaded = await load(at("a.onnx"));
  await savedWithData(at("a.onnx"), 4);
  expect([valuesOf(loaded, "w"), valuesOf(await load(at("a.onnx")), "w")]).toEqual([
    [3, 3],
    [4, 4],
  ]);
  expect(fs.readdirSync(at())).toEqual(["a.onnx", "a.onnx.1.data", "a.onnx.data"]);
});

test("the data file of another model is never overwritten", async () => {
  const at = scratch();
  await savedWithData(at("a.onnx"), 3);
  fs.copyFileSync(at("a.onnx"), at("backup.onnx"));
  expect((await save(await load(at("backup.onnx")), at("a.onnx"))).files[1]).toBe(at("a.onnx.1.data"));
  expect((await savedWithData(at("a.onnx"), 4)).files[1]).toBe(at("a.onnx.1.data"));
  expect(valuesOf(await load(at("backup.onnx")), "w")).toEqual([3, 3]);
});

test("the extension must name a format", () =>
  expect(save(new Model(), "model.txt")).rejects.toThrow(".onnx or .json"));

test("a copy of a model keeps the data file that both use", async () => {
  const at = scratch();
  await savedWithData(at("a.onnx"), 3);
  fs.copyFileSync(at("a.onnx"), at("a.onnx.bak"));
  expect((await savedWithData(at("a.onnx"), 4)).files[1]).toBe(at("a.onnx.1.data"));
  expect(valuesOf(await load(at("a.onnx.bak")), "w")).toEqual([3, 3]);
});

test.each([
  ["a.onnx", "links"],
  ["a.json", "links"],
  ["a.onnx", "no links"],
])("after each step of replacing %s, with %s, the model and its data belong together", async (name, links) => {
  const at = scratch();
  const saveVersion = async (data) => {
    const w = { name: "w", type: "float32[256]", data: Array(256).fill(data), storage: "external" };
    await save(await loadGraph({ initializers: [{ ...one("inside"), data }, w] }), at(name));
  };
  await saveVersion(3);
  const snapshots = [];
  const rename = fs.renameSync;
  onTestFinished(() => vi.restoreAllMocks());
  if (links === "no links") vi.spyOn(fs, "linkSync").mockImplementation(() => fs.statSync(at("unsupported")));
  vi.spyOn(fs, "renameSync").mockImplementation((from, to) => {
    rename(from, to);
    snapshots.push(scratch());
    fs.cpSync(at(), snapshots.at(-1)(), { recursive: true });
  });
  await saveVersion(4);
  const models = await Promise.all([...snapshots, at].map((folder) => load(folder(name))));
  const versions = models.map((model) => `${valuesOf(model, "inside")}${valuesOf(model, "w")[0]}`);
  expect(versions).toEqual(["33", "44", "44", "44", "44"]);
  expect(fs.readdirSync(at())).toEqual([name, `${name}.data`]);
});

test("only a save over the model's source waits for the disk, and does so before the rename", async () => {
  const at = scratch();
  fs.copyFileSync(fixture("digits/model.onnx"), at("model.onnx"));
  const model = await load(at("model.onnx"));
  const [sync, rename] = ["fsyncSync", "renameSync"].map((name) => vi.spyOn(fs, name));
  onTestFinished(() => vi.restoreAllMocks());
  await save(model, at("other.onnx"));
  expect(sync).not.toHaveBeenCalled();
  await save(model, at("model.onnx"));
  expect(sync.mock.invocationCallOrder[0]).toBeLessThan(rename.mock.invocationCallOrder.at(-1));
});
