import fs from "node:fs";
import { expect, test } from "vitest";
import { graphSchema } from "../../src/formats/json/document.ts";
import { load } from "../../src/formats/load.ts";
import { save, toOnnx } from "../../src/formats/save.ts";
import { hex, loadGraph, readBack, scratch, utf8, valuesOf } from "./files.js";

// The formatter of the docs pads braces, and the writer does not.
const EXAMPLE = /```json\n(.*?)```/s
  .exec(fs.readFileSync(new URL("../../docs/reference/json-format.md", import.meta.url), "utf8"))[1]
  .replace(/\{ "/g, '{"')
  .replace(/(\S) \}/g, "$1}")
  .replaceAll("} }", "}}");

test("the schema file is the reader's own (vitest -u rewrites it)", () =>
  expect(graphSchema()).toMatchFileSnapshot("../../schema/graph.schema.json"));

test("the manual's example loads, and is written with a node on each line", async () => {
  const model = await load(utf8(EXAMPLE));
  expect(valuesOf(model, "w")).toEqual([1, 2, 3, 4, 5, 6]);
  const { files } = await save(model, scratch()("m.json"));
  expect(files).toHaveLength(1);
  expect(fs.readFileSync(files[0], "utf8")).toContain(EXAMPLE.slice(EXAMPLE.indexOf('    "nodes"')));
});

test("a byte-order mark, CRLF, tabs and any key order give the same model", async () => {
  const reverse = (_, value) =>
    value?.constructor === Object ? Object.fromEntries(Object.entries(value).reverse()) : value;
  const variant = `\ufeff${JSON.stringify(JSON.parse(EXAMPLE), reverse, "\t").replaceAll("\n", "\r\n")}`;
  expect(hex(toOnnx(await load(utf8(variant))))).toBe(hex(toOnnx(await load(utf8(EXAMPLE)))));
});

test("a kind comes from the signature, else from the value", async () => {
  const attributesOf = async (op, attributes) => {
    const text = `{"version": 1, "opsets": {}, "graph": {"outputs": [], "nodes": [{"op": "${op}", "outputs": [], "attributes": ${attributes}}]}}`;
    const [node] = (await load(utf8(text))).nodes;
    return [...node.op.attributes.values()].map(({ kind, value }) => [kind, value]);
  };
  expect(await attributesOf("Gemm", '{"alpha": 2, "transA": true, "transB": 1.0}')).toEqual([
    ["float", 2],
    ["int", 1],
    ["int", 1],
  ]);
  expect(await attributesOf("Other", '{"a": 9223372036854775807, "b": [1, 2.0], "c": "NaN"}')).toEqual([
    ["int", 2n ** 63n - 1n],
    ["floats", [1, 2]],
    ["string", "NaN"],
  ]);
});

test("numbers come through another JSON tool unchanged", async () => {
  const model = await loadGraph({
    initializers: [
      { name: "i", type: "int64[2]", data: ["9007199254740993", -1] },
      { name: "f", type: "float32[5]", data: ["NaN", "-Infinity", "-0", 0.1, 3.4028235e38] },
    ],
    nodes: [{ op: "Other", outputs: [], attributes: { whole: { kind: "float", value: 1 } } }],
  });
  const [path] = (await save(model, scratch()("m.json"))).files;
  const again = await load(utf8(JSON.stringify(JSON.parse(fs.readFileSync(path)))));
  expect(valuesOf(again, "i")).toEqual([9007199254740993n, -1n]);
  expect(valuesOf(again, "f")).toEqual([
    Number.NaN,
    Number.NEGATIVE_INFINITY,
    -0,
    Math.fround(0.1),
    Math.fround(3.4028235e38),
  ]);
  expect(readBack(toOnnx(again)).graph.node[0].attribute).toEqual([{ name: "whole", type: 1, f: 1 }]);
});

test.each([
  ['"version": 1', '"version": 2, "more": 1', "line 2, at version: this tgc reads version 1, not 2"],
  ['"op": "MatMul"', '"opp": "MatMul"', 'line 9, at graph.nodes[0].opp: unknown key "opp"'],
  ['"op": "MatMul", ', "", 'line 9, at graph.nodes[0]: the key "op" is missing'],
  ['"op": "MatMul"', '"op": "MatMul", "op": "Add"', 'line 9: the key "op" is given twice'],
  ["0.5}}", "0.5}},", "line 11: expected a value, but found `]`; look for a comma too many"],
  ['"nodes"', '// steps\n"nodes"', "JSON has no comments"],
  ["0.5", '"half"', 'at graph.nodes[1].attributes.alpha: expected a number, but found "half"'],
  ["0.5", "1e60", "a number that float32 can hold"],
  ['"alpha": 0.5', '"odd": []', "its kind is not clear"],
  ["[[1, 2, 3], [4, 5, 6]]", "[[1, 2], [3, 4], [5, 6]]", "data: expected 2 lists, but found 3"],
  ["[[1, 2, 3], [4, 5, 6]]", "[1, 2]", "expected 6 values, but found 2"],
  ['float32[2, 3]", "data": [[1', 'uint8[2, 3]", "data": [[256', "data[0][0]: expected a number from 0 to 255"],
  ['float32[2, 3]", "data": [[1', 'int8[2, 3]", "data": [[1.5', "expected a whole number, but found 1.5"],
  ["float32[2, 3]", "float32[n, 3]", "fixed sizes"],
  ["float32[batch, 2]", "float[batch, 2]", 'line 5, at graph.inputs[0].type: in the type "float[batch, 2]"'],
  ["float32[batch, 2]", "float32[2x3]", 'but found "2x3"'],
  ['["x", "w"]', '["x", "v"]', 'node "h" (MatMul): it reads the tensor "v"'],
  ["  }\n}", "", "truncated"],
])("%s as %s is refused", (from, to, message) =>
  expect(load(utf8(EXAMPLE.replace(from, to)))).rejects.toThrow(message),
);

test("a byte order mark is passed over at the start, and kept inside a name", async () => {
  const model = await load(utf8(`\ufeff${EXAMPLE.replaceAll('"x"', '"\ufeffx"')}`));
  expect((await load(toOnnx(model))).inputs[0].name).toBe("\ufeffx");
});

test("another encoding is named", async () => {
  const accented = EXAMPLE.replace("batch", "é");
  await expect(load(Buffer.from(accented, "latin1"))).rejects.toThrow("the text is not UTF-8: save the file as UTF-8");
  await expect(load(Buffer.from(`\ufeff${accented}`, "utf16le"))).rejects.toThrow("UTF-16");
});

const withNode = (op, attributes, more) =>
  load(
    utf8(
      JSON.stringify({
        version: 1,
        opsets: { "": 23, "com.acme": 1 },
        graph: { inputs: ["x"], outputs: ["y"], nodes: [{ op, inputs: ["x"], outputs: ["y"], attributes, ...more }] },
      }),
    ),
  );

test.each([
  ["Cast", "to", "float32", 1],
  ["Cast", "to", { kind: "int", value: "int64" }, 7],
  ["Cast", "to", "10", 10],
  ["EyeLike", "dtype", "bool", 9],
  ["QuantizeLinear", "output_dtype", "int4", 22],
  ["QuantizeLinear", "precision", "float16", 10],
  ["HannWindow", "output_datatype", "float64", 11],
  ["LayerNormalization", "stash_type", "bfloat16", 16],
  ["Attention", "softmax_precision", "float32", 1],
])("%s takes a type for %s as %j", async (op, name, value, code) => {
  const model = await withNode(op, { [name]: value });
  expect(model.nodes.at(-1).op.attributes.get(name)).toMatchObject({ kind: "int", value: code });
});

test("a type's name is a number only where the attribute holds a type", async () => {
  await expect(withNode("Cast", { to: "flaot32" })).rejects.toThrow(
    'attributes.to: "flaot32" is not an element type; did you mean "float32"?',
  );
  await expect(withNode("Softmax", { axis: "float32" })).rejects.toThrow("expected a whole number");
  const custom = await withNode("Convert", { to: "float32" }, { domain: "com.acme" });
  expect(custom.nodes.at(-1).op.attributes.get("to")).toMatchObject({ kind: "string", value: "float32" });
});
