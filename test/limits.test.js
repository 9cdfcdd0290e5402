/** Small files that ask for a great deal. Without its limit, each would outlast the test or exhaust memory. */

import fs from "node:fs";
import protobuf from "protobufjs/minimal.js";
import { expect, test } from "vitest";
import { optimize } from "../passes/optimize.ts";
import { load } from "../src/formats/load.ts";
import { toOnnx } from "../src/formats/save.ts";
import { writeNpz } from "../src/formats/values/npz.ts";
import * as limits from "../src/limits.ts";
import { compile } from "../src/runtime/compile.ts";
import { range } from "../src/tensor/shape.ts";
import { Tensor } from "../src/tensor/tensor.ts";
import { BIN, node as runNode } from "./bin/process.js";
import { loadGraph, scratch } from "./formats/files.js";

const HUGE = 2e9;
const X = { name: "x", type: "float32[1]" };
const ints = (name, ...data) => ({ name, type: `int64[${data.length}]`, data });
const int = (name, data) => ({ name, type: "int64[]", data });
const floats = (name, shape, ...data) => ({ name, type: `float32[${shape}]`, data });
const node = (op, inputs, output, attributes) => ({ op, inputs, outputs: [output], attributes });

async function optimized(graph, rest) {
  const { model, report } = optimize(await loadGraph({ inputs: [X], outputs: ["y"], ...graph }, rest));
  expect(toOnnx(model).length).toBeLessThan(10_000);
  return [...report.after.keys()];
}

/** Loops inside loops, each of which lengthens its state. */
function loops(depth, start, output, padding = 0) {
  const [turn, goesOn, state, longer, last] = [..."icslr"].map((letter) => letter + depth);
  const nodes = [node("Concat", [state, "one"], longer, { axis: 0 })];
  nodes.push(depth > 1 ? loops(depth - 1, "one", last, padding) : node("Neg", [longer], last));
  if (depth === 1) nodes.push(...range(padding).map((index) => node("Sin", [longer], `unused${index}`)));
  nodes.push(node("Concat", [longer, last], `all${depth}`, { axis: 0 }));
  const body = { inputs: [turn, goesOn, state], outputs: [goesOn, `all${depth}`], nodes };
  return node("Loop", ["n", "", start], output, { body });
}

test.each([
  ["ConstantOfShape", [ints("n", HUGE)]],
  ["Range", [int("a", 0), int("n", HUGE), int("step", 1)]],
  ["Tile", [floats("a", 1, 2), ints("n", HUGE)]],
  ["Expand", [floats("a", 1, 2), ints("n", HUGE)]],
  ["Softmax", [floats("a", [HUGE, 0])]],
  ["MaxPool", [floats("a", [1, 1, 1], 2)], { kernel_shape: [HUGE], pads: [HUGE / 2, HUGE / 2] }],
])("a huge %s is not folded", async (op, initializers, attributes) => {
  const inputs = initializers.map(({ name }) => name);
  expect(await optimized({ initializers, nodes: [node(op, inputs, "y", attributes)] })).toEqual([op]);
});

test("a long Loop is not folded, and a deep one is refused", async () => {
  const initializers = [int("n", HUGE), floats("one", 1, 1)];
  expect(await optimized({ initializers, nodes: [loops(2, "one", "y")] })).toContain("Loop");
  await expect(optimized({ initializers, nodes: [loops(30, "one", "y")] })).rejects.toThrow("loops nest too deeply");
  await expect(optimized({ initializers, nodes: [loops(30, "one", "y", 250)] })).rejects.toThrow("limit of 256");
});

test.each([
  [40, 2, "with its functions inlined, the count of 3298534883327 nodes is over the limit"],
  [5000, 1, "the nesting of function calls is over the limit"],
])("%i functions that each call the next %i times are refused", async (count, calls, message) => {
  const call = (index, from, to) =>
    index < count ? { ...node(`f${index}`, [from], to), domain: "local" } : node("Sin", [from], to);
  const functions = range(count).map((index) => ({
    name: `f${index}`,
    domain: "local",
    inputs: ["t0"],
    outputs: [`t${calls}`],
    nodes: range(calls).map((i) => call(index + 1, `t${i}`, `t${i + 1}`)),
  }));
  const opsets = { "": 17, local: 1 };
  await expect(optimized({ nodes: [call(0, "x", "y")] }, { functions, opsets })).rejects.toThrow(message);
});

test("a rank is limited, whether declared or computed", async () => {
  const declared = { inputs: [{ name: "y", type: `float32[${range(65).fill(1)}]` }] };
  await expect(optimized(declared)).rejects.toThrow("a declared rank of 65 is over the limit");
  const nodes = range(40).map((i) => node("Gather", [`t${i}`, `t${i}`], `t${i + 1}`));
  const computed = { inputs: [{ name: "t0", type: "int64[1, 1]" }], nodes, outputs: ["t40"] };
  await expect(optimized(computed)).rejects.toThrow("the rank of its result is over the limit");
});

test("a huge tensor is refused before it is allocated", async () => {
  const sparse = { shape: [HUGE], values: floats("y", 1, 2), indices: ints("at", 5) };
  await expect(optimized({ sparseInitializers: [sparse] })).rejects.toThrow("its dense size of 2000000000 elements");
  expect(() => Tensor.zeros([2, HUGE])).toThrow("over the limit");
  expect(() => Tensor.zeros([HUGE], "string")).toThrow("over the limit");
});

test.each([
  [64, ["MatMul"]],
  [8192, ["Transpose", "MatMul"]],
])("a transposed weight of width %i in a data file leaves %j", async (width, ops) => {
  const at = scratch();
  fs.writeFileSync(at("data"), "");
  fs.truncateSync(at("data"), 4 * width * width);
  const graph = {
    inputs: [{ name: "x", type: `float32[2, n, ${width}]` }],
    initializers: [{ name: "w", type: `float32[${width}, ${width}]`, file: { location: "data", offset: 0 } }],
    nodes: [node("Transpose", ["w"], "t"), node("MatMul", ["x", "t"], "y")],
    outputs: ["y"],
  };
  fs.writeFileSync(at("model.json"), JSON.stringify({ version: 1, opsets: { "": 17 }, graph }));
  expect(new Set(optimize(await load(at("model.json"))).report.after.keys())).toEqual(new Set(ops));
});

test("more strings than the limit are refused before any is made", async () => {
  const nodes = [node("Expand", ["x", "n"], "e"), node("Cast", ["e"], "y", { to: 8 })];
  const model = await loadGraph({ inputs: [X], initializers: [ints("n", 1e8)], nodes, outputs: ["y"] });
  const session = await compile(model, { engine: "reference" });
  await expect(session.run({ x: Tensor.from([1]) })).rejects.toThrow("100000000 elements is over the limit");
});

test("more arrays than an npz can count are refused", async () => {
  const zero = Tensor.scalar(0);
  const arrays = new Map(range(65_536).map((index) => [`y${index}`, zero]));
  await expect(writeNpz(arrays)).rejects.toThrow("65536 arrays is over the limit");
});

test("the manual states each limit", () => {
  const page = fs.readFileSync(new URL("../docs/reference/limits.md", import.meta.url), "utf8");
  const numbers = Object.values(limits).filter((value) => typeof value === "number");
  expect(numbers.filter((limit) => !page.includes(` ${limit.toLocaleString("en-US")} `))).toEqual([]);
});

const repeated = (bytes, count) => Buffer.alloc(bytes.length * count, Buffer.from(bytes));
const field = (id, bytes) =>
  new protobuf.Writer()
    .uint32(8 * id + 2)
    .bytes(bytes)
    .finish();
const onnxWith = (...fields) => Buffer.concat([Buffer.of(8, 8), ...fields]);
const EMPTY_NODE = [10, 0];
const EMPTY_METADATA = [114, 0];

test.each([
  ["the number of its messages is over the limit", () => onnxWith(field(7, repeated(EMPTY_NODE, 16_000_001)))],
  ["the number of its nodes is over the limit", () => onnxWith(field(7, repeated(EMPTY_NODE, 1_000_001)))],
  ["its messages and lists need about", () => onnxWith(field(7, []), repeated(EMPTY_METADATA, 5_000_000))],
  ["a list's length is over the limit", () => onnxWith(field(7, field(5, field(7, Buffer.alloc(100_000_001)))))],
  ["the number of its values is over the limit", () => `[${"1,".repeat(16_000_000)}1]`],
  ["its values need about", () => `[${"{},".repeat(3_000_000)}1]`],
])("on a small heap, a file is refused because %s", (message, contents) => {
  const path = scratch()("model");
  fs.writeFileSync(path, contents());
  const { status, stderr } = runNode(["--max-old-space-size=128", BIN, "analyse", path]);
  expect({ status, stderr }).toEqual({ status: 2, stderr: expect.stringContaining(message) });
});
