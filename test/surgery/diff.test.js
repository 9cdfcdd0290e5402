import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { initializerOp } from "../../src/graph/op.ts";
import { diff, load, save, Tensor, toOnnx } from "../../src/index.ts";
import { diffData, formatDiff } from "../../src/report/diff.ts";
import { range } from "../../src/tensor/shape.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { fixture, saved, scratch, tgc } from "../bin/process.js";
import { loadGraph } from "../formats/files.js";
import { choose } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const PLAIN = { bold: String, dim: String, red: String, green: String, yellow: String };
const EXPORTS = ["bert_ts14", "local_functions_ts17", "resnet_bn_ts11", "script_if_loop_ts13"];
const exported = (name) => load(fixture(`exports/${name}/model.onnx`));

const node = (op, inputs, output, attributes) => ({
  op,
  inputs,
  outputs: [output],
  name: `${output}_node`,
  attributes,
});
const X = { name: "x", type: "float32[n, 2]" };
const W = { name: "w", type: "float32[2]", data: [3, 4] };
const NODES = [node("Mul", ["x", "w"], "a"), node("LeakyRelu", ["a"], "b"), node("Sub", ["b", "x"], "y")];
const small = (graph = {}, rest = {}) =>
  loadGraph({ inputs: [X], initializers: [W], nodes: NODES, outputs: ["y"], ...graph }, rest);
const withNode = (index, changed) => ({ nodes: NODES.with(index, changed) });

const lineOf = ({ what, before = "none", after = "none" }) => `${what}: ${before} → ${after}`;

/** Every difference, as one line. */
function linesOf(result) {
  const { opsets, metadata, functions, storage, nodes, weights } = result;
  const nameOf = ({ status, before, after, within }) => [status, (before ?? after).label, ...within].join(" ");
  return [
    ...[...result.interface, ...opsets, ...metadata, ...functions, ...storage].map(lineOf),
    ...nodes.map((change) => [nameOf(change), ...change.changes.map(lineOf)].join(", ")),
    ...weights.map((change) => `${nameOf(change)} weight`),
  ];
}

test.each(EXPORTS)("%s does not differ from its saved form, nor from itself with shifted names", async (name) => {
  const model = await exported(name);
  expect(diff(model, await load(toOnnx(model)))).toMatchObject({ same: true, renames: [] });
  const renamed = model.clone();
  const inner = renamed.nodes.filter(({ inputs, outputs }) => inputs.length > 0 && !renamed.isOutput(outputs[0].id));
  const names = inner.map((own) => [own.name, own.outputs[0].name]);
  for (const [index, own] of inner.entries()) [own.name, own.outputs[0].name] = names[(index + 1) % names.length];
  const result = diff(model, renamed);
  expect([result.same, result.renames.length]).toEqual([true, 2 * inner.length]);
  expect(formatDiff(result, PLAIN)).toContain("the same, apart from inner names");
  for (const own of inner) expect(result.counterparts.get(own)).toBe(model.node(own.id));
});

test.each([
  ["a default that is spelt out", withNode(1, node("LeakyRelu", ["a"], "b", { alpha: 0.01 })), []],
  [
    "an attribute",
    withNode(1, node("LeakyRelu", ["a"], "b", { alpha: 0.2 })),
    ["changed b_node, attribute alpha: 0.01 → 0.2"],
  ],
  ["an op", withNode(1, node("Tanh", ["a"], "b")), ["changed b_node, op: LeakyRelu → Tanh"]],
  [
    "wiring",
    withNode(2, node("Sub", ["b", "a"], "y")),
    ['changed y_node, input 1: the input "x" → "a" of node "a_node" (Mul)'],
  ],
  [
    "a new node",
    { nodes: [...NODES.slice(0, 2), node("Abs", ["x"], "c"), node("Sub", ["b", "c"], "y")] },
    ['changed y_node, input 1: the input "x" → "c" of node "c_node" (Abs)', "added c_node"],
  ],
  ["an unused node", { nodes: [...NODES, node("Abs", ["x"], "c")] }, ["added c_node"]],
  ["an unused weight", { initializers: [W, { ...W, name: "v" }] }, ["initializers: 1 → 2", "added v weight"]],
  ["a weight", { initializers: [{ ...W, data: [3, 5] }] }, ["changed w weight"]],
  [
    "a weight that has become a node",
    { initializers: [], nodes: [node("Constant", [], "w", { value_floats: [3, 4] }), ...NODES] },
    ["initializers: 1 → 0", "Constant nodes: 0 → 1"],
  ],
  ["an axis", { inputs: [{ ...X, type: "float32[1, 2]" }] }, ['input "x": float32[n, 2] → float32[1, 2]']],
  ["a new input", { inputs: [{ name: "m", type: "bool[]" }, X] }, ['input "m": none → bool[]']],
  [
    "an output's name",
    { ...withNode(2, { ...NODES[2], outputs: ["z"] }), outputs: ["z"] },
    ['name of output "y": "y" → "z"'],
  ],
])("%s", async (_, change, expected) => {
  const result = diff(await small(), await small(change));
  expect([linesOf(result), result.same]).toEqual([expected, expected.length === 0]);
});

test("the order of outputs, opsets and metadata", async () => {
  const before = await small({ outputs: ["y", "a"] }, { metadata: { gone: "1", kept: "2" } });
  const header = { opsets: { "": 18, extra: 1 }, irVersion: 9, producerName: "me", metadata: { kept: "3" } };
  expect(linesOf(diff(before, await small({ outputs: ["a", "y"] }, header)))).toEqual([
    'order of the outputs: "y", "a" → "a", "y"',
    "IR version: 10 → 9",
    "opset ai.onnx: 17 → 18",
    "opset extra: none → 1",
    'key "gone": "1" → none',
    'key "kept": "2" → "3"',
    'producer: none → "me"',
  ]);
});

test("a default that changes with the opset is a changed attribute", async () => {
  const at = (version) => small({ nodes: [node("Softmax", ["x"], "y")] }, { opsets: { "": version } });
  expect(linesOf(diff(await at(11), await at(13))).at(-1)).toBe("changed y_node, attribute axis: 1 → -1");
});

test("unused twins, unknown ops and contradictions do not get in the way", async () => {
  const twins = (stem) => [1, 2].map((number) => node("Abs", ["x"], `${stem}${number}`));
  const odd = [node("Mystery", ["x"], "m"), node("MatMul", ["m"], "y")];
  const [a, b] = await Promise.all(["p", "q"].map((stem) => small({ nodes: [...twins(stem), ...odd] })));
  expect(linesOf(diff(a, b))).toEqual([]);
});

test("a change in a body is found there, and the result has the models' own nodes", () => {
  const build = (alpha) =>
    buildModel({ x: [2], c: { kind: "tensor", dtype: "bool", shape: [] } }, (g, { x, c }) =>
      choose(
        g,
        c,
        [x],
        (h, [v]) => h.op("Elu", [v], { alpha }),
        (h, [v]) => h.op("Neg", [v]),
      ),
    );
  const models = [build(1), build(2)];
  const [change, ...others] = diff(...models).nodes;
  const [a, b] = models.map((model) => model.nodes.at(-1).op.attributes.get("then_branch").value);
  expect([a.has(change.before), b.has(change.after), others]).toEqual([true, true, []]);
  expect(change.within).toEqual([`then_branch of ${models[0].nodes.at(-1)}`]);
});

test("functions are compared, with their parameters by position", async () => {
  const local = {
    domain: "f",
    name: "Minus",
    opsets: { "": 17 },
    outputs: ["r"],
    nodes: [node("Sub", ["p", "q"], "r")],
  };
  const calling = (...functions) =>
    small({ nodes: [{ ...node("Minus", ["x", "w"], "y"), domain: "f" }] }, { opsets: { "": 17, f: 1 }, functions });
  const before = await calling({ ...local, inputs: ["p", "q"] });
  const after = await calling(
    { ...local, inputs: ["q", "p"], attributes: ["k"] },
    { ...local, name: "Other", inputs: ["p", "q"] },
  );
  expect(linesOf(diff(before, after))).toEqual([
    'function "f.Minus", attribute k: none → no default',
    'function "f.Other": none → (p, q) → (r)',
    'changed r_node function "f.Minus", input 0: the input "p" → another tensor of that name, input 1: the input "q" → another tensor of that name',
  ]);
});

test("a graph that is the default of a function's attribute is compared", async () => {
  const base = await small(
    {},
    {
      functions: [
        { domain: "f", name: "F", opsets: { "": 17 }, inputs: ["p"], outputs: ["r"], nodes: [node("Neg", ["p"], "r")] },
      ],
    },
  );
  const withDefault = (type) => {
    const fallback = type && { kind: "graph", value: buildModel({ x: [2] }, (g, { x }) => g.op(type, [x])) };
    const functions = [{ ...base.functions[0], attributes: new Map([["body", fallback]]) }];
    return Object.assign(base.clone(), { functions });
  };
  const verdicts = ["Abs", "Neg", undefined].map((type) => diff(withDefault("Abs"), withDefault(type)).same);
  expect(verdicts).toEqual([true, false, false]);
});

test("an output without a name is a difference where it makes a Split cut more parts", async () => {
  const [halves, thirds] = await Promise.all(
    [
      ["y", "b"],
      ["y", "b", ""],
    ].map((outputs) => small({ nodes: [{ ...node("Split", ["x"], "y"), outputs }] })),
  );
  expect(linesOf(diff(halves, thirds))).toEqual(["changed y_node, outputs: [0, 1] → [0, 1] of 3"]);
});

test("a layer that is added among its like is not taken for new weights in all the others", () => {
  const stack = (seeds) =>
    buildModel({ x: [2, 4] }, (g, { x }) =>
      seeds.reduce((y, seed) => g.op("Relu", [g.op("Add", [y, Tensor.from([seed, 1, 2, 3])])]), x),
    );
  const { nodes, weights } = diff(stack([1, 2, 3, 4, 5, 6]), stack([1, 2, 3, 9, 4, 5, 6]));
  expect(nodes.map(({ status }) => status)).toEqual(["changed", "added", "added"]);
  expect(weights).toMatchObject([{ status: "added", values: { after: "float32[4] = [9, 1, 2, 3]" } }]);
});

describe("how far a weight has moved", () => {
  const holding = (tensor) => buildModel({}, (g) => g.op("Identity", [tensor]));
  const between = (a, b) => diff(holding(a), holding(b)).weights[0];

  test.each([
    ["floats", [[3, 4]], [[3, 5]], { changed: 1, nonFinite: 0, maxChange: 1, relativeChange: 0.2 }],
    ["a NaN", [[NaN, 1, 2]], [[NaN, NaN, 3]], { changed: 2, nonFinite: 1, maxChange: 1 }],
    ["an infinity", [[Infinity, Infinity]], [[Infinity, -Infinity]], { changed: 1, nonFinite: 1, maxChange: 0 }],
    ["from zeros", [[0, 0]], [[-0, 1]], { changed: 2, relativeChange: Infinity }],
    ["large integers", [[2n ** 60n]], [[2n ** 60n + 1n]], { changed: 1, maxChange: 1 }],
    ["another type", [[1, 2049]], [[1, 2049], [2], "float16"], { changed: 1, maxChange: 1 }],
    ["only another type", [[1, 2]], [[1, 2], [2], "int4"], { changed: 0, relativeChange: 0 }],
    ["strings", [["a", "b"]], [["a", "c"]], { elements: 2, changed: 1 }],
  ])("%s", (_, a, b, distance) => {
    expect(between(Tensor.from(...a), Tensor.from(...b)).distance).toMatchObject(distance);
  });

  test("another shape has no distance", () => {
    expect(between(Tensor.zeros([3, 4]), Tensor.zeros([4, 3]))).toMatchObject({
      values: { before: "float32[3, 4]", after: "float32[4, 3]" },
      distance: undefined,
    });
  });

  test("a large weight is read in pieces, wherever it is stored", async () => {
    const size = 2 ** 19 + 3;
    const before = holding(Tensor.zeros([size]));
    const path = join(scratch(), "model.json");
    await save(before, path);
    const external = await load(path);
    expect(diff(before, external).weights).toEqual([]);
    const bytes = new Uint8Array(new Float32Array(size).fill(2, size - 5).buffer);
    let longest = 0;
    const weight = Weight.ofBytes("float32", [size], (offset, length) => {
      longest = Math.max(longest, length);
      return bytes.subarray(offset, offset + length);
    });
    before.nodes[0].op = initializerOp({ weight });
    expect(diff(external, before).weights[0].distance).toMatchObject({ elements: size, changed: 5, maxChange: 2 });
    expect(longest).toBeLessThan(bytes.length / 1.9);
  });
});

test("the report stays short on unrelated models, and --all gives the rest", async () => {
  const result = diff(await exported("bert_ts14"), await exported("resnet_bn_ts11"));
  const length = (showsAll) => formatDiff(result, PLAIN, showsAll).split("\n").length;
  expect(length(false)).toBeLessThan(90);
  expect(length(true)).toBeGreaterThan(result.nodes.length + result.weights.length);
  expect(diffData(result).nodes).toHaveLength(result.nodes.length);
});

test("a chain that is longer than the stack is compared", () => {
  const bias = seededTensor([2]);
  const chain = (odd) =>
    buildModel({ x: [2] }, (g, { x }) =>
      g.op("Add", [range(12_000).reduce((y, at) => g.op(at === odd ? "Abs" : "Neg", [y]), x), bias]),
    );
  expect(diff(chain(-1), chain(7000)).nodes).toMatchObject([
    { changes: [{ what: "op", before: "Neg", after: "Abs" }] },
  ]);
});

test("the command answers by its status, and shows a model's text as text", async () => {
  const before = await saved(await small());
  const after = await saved(await small({ initializers: [{ ...W, data: [3, 5] }] }, { doc: "\u001b[2J" }));
  expect(tgc("diff", before, before)).toMatchObject({ status: 0, stdout: "The models are the same.\n" });
  const { status, stdout } = tgc("diff", before, after);
  expect([status, stdout.includes("\u001b")]).toEqual([1, false]);
  expect(stdout).toMatch(/~ +w +1 of 2 +1\.0e\+0 +2\.0e-1 +float32\[2\] = \[3, 4\] → float32\[2\] = \[3, 5\]/);
  expect(JSON.parse(tgc("diff", before, after, "--json").stdout)).toMatchObject({
    same: false,
    weights: [{ before: { name: "w" }, distance: { maxChange: 1 } }],
  });
});
