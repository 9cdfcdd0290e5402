import fs from "node:fs";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { TgcError } from "../../src/errors.ts";
import { load } from "../../src/formats/load.ts";
import { save, toOnnx } from "../../src/formats/save.ts";
import { bytesOf, fixture, loadGraph, onnxOf, scratch, utf8, valuesOf } from "./files.js";

const FAULTS = JSON.parse(fs.readFileSync(fixture("faulty/index.json")));

test.each([
  ...["dangling_input", "duplicate_output_name", "external_data_missing", "external_data_outside_folder"],
  ...["partial_download", "pointer_file", "raw_data_length", "zero_bytes"],
])("%s is refused with its cause", async (name) => {
  const error = await load(fixture(`faulty/${name}.onnx`)).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(TgcError);
  expect(error.message).toContain(FAULTS[`${name}.onnx`].must_mention);
});

test.each([
  [utf8("\n<!DOCTYPE html><html>"), "web page"],
  [utf8('```json\n{ "version": 1, "doc": "é" }\n```'), "remove the code fences"],
  [Uint8Array.of(0x1f, 0x8b, 8, 0), "compressed archive"],
  [utf8("PK\x03\x04\0\0model/data.pkl"), "PyTorch"],
  [utf8("\x1c\0\0\0TFL3"), "TensorFlow Lite"],
  [bytesOf(fixture("arrays/c_order.npy")), "NumPy array"],
  [bytesOf(fixture("arrays/tensor_raw.pb")), "an ONNX tensor"],
  [utf8('{"hidden_size": 768}'), "not a tgc graph"],
  [fixture("digits"), 'folder, not a model: name a file in it, such as "model.onnx"'],
  [fixture("absent.onnx"), "no such file"],
])("a file that is no model is named (%#)", (source, what) => expect(load(source)).rejects.toThrow(what));

test("a path, a URL, bytes and a buffer give one model", async () => {
  const path = fixture("digits/model.onnx");
  for (const source of [path, pathToFileURL(path), fs.readFileSync(path), bytesOf(path).buffer]) {
    expect((await load(source)).inputs.map(({ name }) => name)).toEqual(["image"]);
  }
});

test("nodes may come in any order, and keep their place in the file", async () => {
  const model = await load(fixture("faulty/unsorted_nodes.onnx"));
  const isSorted = ({ nodes }) => nodes.every((node) => node.sources().every((source) => source.node < node.id));
  expect(isSorted(model)).toBe(false);
  expect(isSorted(await load(toOnnx(model)))).toBe(true);
});

test("an initializer that is an input is a default from IR 4, and a constant before", async () => {
  const graph = { inputs: ["w"], initializers: [{ name: "w", type: "int32[]", data: 7 }] };
  const [old, current] = await Promise.all([3, 4].map((irVersion) => loadGraph(graph, { irVersion })));
  expect([old.inputs.length, old.nodes[0].op.type]).toEqual([0, "Initializer"]);
  expect([current.inputs.length, current.nodes[0].op.type, valuesOf(current, "w")]).toEqual([1, "Input", [7]]);
});

const branch = (outputs, nodes = []) => ({ outputs, nodes });
const choice = (output, then_branch, else_branch) => ({
  op: "If",
  inputs: ["c"],
  outputs: [output],
  attributes: { then_branch, else_branch },
});

test("bodies share capture slots, through any depth", async () => {
  const inner = choice("t", branch(["x"]), branch(["z"]));
  const model = await loadGraph({
    inputs: ["c", "x", "z"],
    nodes: [choice("y", branch(["t"], [inner]), branch(["x"]))],
  });
  model.checkEdges();
  expect(model.nodes[3].captures.map((source) => model.outlet(source).name)).toEqual(["c", "x", "z"]);
  expect(model.nodes[3].op.attributes.get("else_branch").value.nodes[0].op.attributes.get("slot").value).toBe(1);
});

test("a sparse initializer stands for its dense tensor", async () => {
  const sparse = (indices) => ({
    sparseInitializers: [{ shape: [2, 2], values: { name: "s", type: "float32[2]", data: [5, 6] }, indices }],
    outputs: ["s"],
  });
  expect(valuesOf(await loadGraph(sparse({ type: "int64[2]", data: [1, 2] })), "s")).toEqual([0, 5, 6, 0]);
  expect(valuesOf(await loadGraph(sparse({ type: "int64[2, 2]", data: [0, 0, 1, 1] })), "s")).toEqual([5, 0, 0, 6]);
  await expect(loadGraph(sparse({ type: "int64[2]", data: [1, 4] }))).rejects.toThrow("index 4 is outside [2, 2]");
});

function external(entries) {
  const externalData = Object.entries(entries).map(([key, value]) => ({ key, value }));
  return onnxOf({ initializer: [{ name: "w", dims: [2], dataType: 2, dataLocation: 1, externalData }] });
}

test.each([
  [{ location: "/d" }, "not inside the model's folder"],
  [{ location: "a/../../d" }, "not inside the model's folder"],
  [{ location: "..\\d" }, "not inside the model's folder"],
  [{ location: "d", offset: "3" }, "truncated: it has 4 bytes, and the data ends at 5"],
  [{ location: "d", offset: "-1" }, 'offset cannot be "-1"'],
  [{ location: "d", length: "3" }, "needs 2 bytes, but is given 3"],
  [{ location: "other" }, "pass externalData"],
])("external data at %j is refused", (entries, message) =>
  expect(load(external(entries), { externalData: new Map([["d", Uint8Array.of(1, 2, 3, 4)]]) })).rejects.toThrow(
    message,
  ),
);

test("a cache that links each file into a shared store works", async () => {
  const at = scratch();
  fs.mkdirSync(at("snapshot"));
  fs.writeFileSync(at("blob1"), external({ location: "./w.bin", offset: "1" }));
  fs.writeFileSync(at("blob2"), Uint8Array.of(1, 2, 3));
  fs.symlinkSync("../blob1", at("snapshot/model.onnx"));
  fs.symlinkSync("../blob2", at("snapshot/w.bin"));
  expect(valuesOf(await load(at("snapshot/model.onnx")), "w")).toEqual([2, 3]);
});

test("nesting past the limit is refused", async () => {
  let graph = {};
  for (let depth = 0; depth < 120; depth++)
    graph = { node: [{ opType: "If", attribute: [{ name: "g", type: 5, g: graph }] }] };
  await expect(load(onnxOf(graph))).rejects.toThrow("nests deeper");
  await expect(load(utf8("[".repeat(100_000)))).rejects.toThrow("nests deeper");
});

test("a model may be a Blob, its data a plain object of buffers, and its target a URL", async () => {
  const weight = { name: "w", type: "float32[2]", file: { location: "w.bin", offset: 0 } };
  const text = JSON.stringify({ version: 1, opsets: { "": 17 }, graph: { initializers: [weight], outputs: ["w"] } });
  const model = await load(new Blob([text]), { externalData: { "w.bin": Float32Array.of(3, 4).buffer } });
  const path = scratch()("saved.onnx");
  await save(model, pathToFileURL(path));
  const [{ op }] = (await load(path)).nodes;
  expect([...op.attributes.get("value").value.weight.tensor().data]).toEqual([3, 4]);
});

test.each([undefined, 42, Promise.resolve(new Uint8Array(1))])("%s is no source of a model", (source) =>
  expect(load(source)).rejects.toThrow("expected a model's path"),
);
