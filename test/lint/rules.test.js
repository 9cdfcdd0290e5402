import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { lint, load } from "../../src/index.ts";
import { extremesOf } from "../../src/lint/extremes.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { DIGITS, fixture } from "../bin/process.js";
import { body, found, graph, n, value, weight } from "./graphs.js";

const FAULTY = JSON.parse(readFileSync(fixture("faulty/index.json"), "utf8"));

test.each(Object.entries(FAULTY))("%s gives one finding, which names the fault", async (file, entry) => {
  const findings = (await lint(fixture(`faulty/${file}`))).filter(({ severity }) => severity !== "note");
  expect(findings).toHaveLength(1);
  expect(entry.severity ?? ["error"]).toContain(findings[0].severity);
  expect(findings[0].message).toContain(entry.must_mention);
  expect(findings[0].message).not.toContain(file);
});

const relu = n("Relu", "x", "y");
const w = (data, type = "float32[2]") => ({ initializers: [weight("w", type, data)] });
const three = w([1, 2, 3], "float32[3]");
const to = (...sizes) => ({ initializers: [weight("to", `int64[${sizes.length}]`, sizes)] });
const taking = (...types) => ({ inputs: types.map((type, index) => value(index ? "c" : "x", type)) });
const flagged = taking("float32[batch, 2]", "bool[]");
const branch = (then, condition = "c") =>
  n("If", condition, "y", { then_branch: body(then, ["t"]), else_branch: body([n("Relu", "x", "e")], ["e"]) });
const local = (nodes) => ({
  opsets: { local: 1 },
  functions: [{ name: "F", domain: "local", inputs: ["a"], outputs: ["b"], opsets: { "ai.onnx": 17 }, nodes }],
});
const call = (input, output) => n("F", input, output, {}, { domain: "local" });
const absolute = local([n("Abs", "a", "b")]);
const ones = (name) => weight(name, "float32[256]", new Array(256).fill(1));
const vendor = [[n("Magic", "x", "y", {}, { domain: "acme" })], { opsets: { acme: 1 } }];

test.each([
  ["an output that nothing defines", [n("Relu", "x", "z")], {}, "undefined-tensor y"],
  ["one name misspelt twice", [n("Abs", "q", "a"), n("Add", "a q", "y")], {}, "undefined-tensor a"],
  ["a node that overwrites an input", [n("Relu", "x", "x"), relu], {}, "duplicate-tensor x"],
  ["a cycle with two ways round", [n("Add", "x y", "a"), n("Abs", "a", "b"), n("Add", "a b", "y")], {}, "cycle a"],
  ["a recursive function", [call("x", "y")], local([call("a", "b")]), "cycle"],
  ["a node without an operator", [n("", "x", "y")], {}, "malformed-graph y"],
  ["no outputs", [relu], { outputs: [] }, "no-outputs"],
  [
    "one node name twice",
    [n("Abs", "x", "a"), relu].map((node) => ({ ...node, name: "n" })),
    {},
    "duplicate-node-name n",
  ],
  ["too many inputs", [n("Relu", "x x", "y")], {}, "wrong-arity y"],
  ["an attribute's type", [n("Softmax", "x", "y", { axis: { kind: "float", value: 1 } })], {}, "invalid-attribute y"],
  ["another opset's attribute", [n("Unsqueeze", "x to", "y", { axes: [0] })], to(0), "invalid-attribute y"],
  ["a mode of Pad", [n("Pad", "x to", "y", { mode: "mirror" })], to(0, 1, 0, 1), "invalid-attribute y"],
  ["a mode of Resize", [n("Resize", "x  w", "y", { mode: "area" })], w([1, 2]), "invalid-attribute y"],
  ["a mode of Gelu", [n("Gelu", "x", "y", { approximate: "fast" })], { opset: 20 }, "invalid-attribute y"],
  ["a type that Cast does not know", [n("Cast", "x", "y", { to: 99 })], {}, "invalid-attribute y"],
  ["an axis", [n("Softmax", "x", "y", { axis: 2 })], {}, "invalid-axis y"],
  ["a type that the op does not take", [n("Not", "x", "y")], {}, "type-mismatch y"],
  [
    "operands that meet twice",
    [n("Add", "x w", "a"), n("Mul", "x w", "b"), n("Add", "a b", "y")],
    three,
    "shape-mismatch a",
  ],
  ["a misspelt op, twice", [n("Rellu", "x", "a"), n("Rellu", "a", "y")], {}, "unknown-op a"],
  ["an op that was removed", [n("Upsample", "x w", "y")], w([1, 2]), "removed-op y"],
  ["an opset from the future", [relu], { opset: 99 }, "unknown-opset"],
  ["an input without a type", [relu], { inputs: ["x"] }, "input-type x"],
  [
    "a default's shape",
    [n("Relu", "w", "y")],
    { inputs: [value("w", "float32[2]")], ...three },
    "input-type w, weight-as-input w",
  ],
  ["an output's type", [relu], { outputs: [value("y", "int64[batch, 2]")] }, "declared-type y"],
  [
    "stale shapes in a row",
    [n("Abs", "x", "a"), n("Abs", "a", "y")],
    { valueInfo: [value("a", "float32[batch, 5]")], outputs: [value("y", "float32[batch, 5]")] },
    "stale-shape a",
  ],
  [
    "three faults at once",
    [n("Add", "x w", "a"), n("Not", "x", "b"), n("Sum", "a b q", "y")],
    three,
    "undefined-tensor y, type-mismatch b, shape-mismatch a",
  ],
  [
    "two faults in a branch",
    [branch([n("Add", "x w", "a"), n("Softmax", "x", "t", { axis: 5 })])],
    { ...flagged, ...three },
    "shape-mismatch a, invalid-axis t",
  ],
  ["a branch that shadows", [n("Abs", "x", "t"), branch([n("Abs", "x", "t")])], flagged, "shadowed-tensor t"],
  [
    "a loop that can only fail",
    [n("Loop", "c", "y", { body: body([n("Add", "x w", "t")], ["go", "t"], ["i", "go"]) })],
    { ...taking("float32[2]", "int64[]"), ...three },
    "shape-mismatch t",
  ],
  [
    "a function that is called twice",
    [call("x", "p"), call("x", "q"), n("Add", "p q", "y")],
    local([n("Not", "a", "b")]),
    "type-mismatch b",
  ],
  ["an unused input and weight", [relu], { ...flagged, ...three }, "unused-input c, unused-weight w"],
  [
    "a batch behind a -1",
    [n("Reshape", "x to", "flat"), n("MatMul", "flat c", "y")],
    { ...taking("float32[batch, 2]", "float32[2]"), ...to(1, -1) },
    "baked-axis flat",
  ],
  [
    "a baked length",
    [n("Reshape", "x to", "y")],
    { ...taking("float32[batch, seq, 4]"), ...to(0, 16, 4) },
    "baked-axis y",
  ],
  ["an infinite bias", [n("Add", "x w", "y")], w([1, "Infinity"]), "non-finite-weight w"],
  ["a subnormal factor", [n("MatMul", "x w", "y")], w([1, -1e-40]), "subnormal-weight w"],
  ["-inf in a product", [n("MatMul", "x w", "y")], w([1, "-Infinity"]), "non-finite-weight w"],
  ["NaN in float16", [n("Identity", "w", "y")], { inputs: [], ...w([1, "NaN"], "float16[2]") }, "non-finite-weight w"],
  [
    "a mask beyond float16",
    [n("Mul", "x w", "a"), n("Cast", "a", "y", { to: 10 })],
    w([0, -1e9]),
    "float16-overflow y",
  ],
  ["equal weights", [n("Add", "a b", "y")], { inputs: [], initializers: [ones("a"), ones("b")] }, "duplicate-weight b"],
  ["Dropout in training mode", [n("Dropout", "x  w", "y")], w([true], "bool[]"), "training-mode y"],
  [
    "heads that do not divide the width, and what follows",
    [n("Reshape", "x to", "a"), n("MatMul", "a w", "y")],
    { initializers: [...to(0, 3).initializers, weight("w", "float32[2]", [1, 2])] },
    "shape-mismatch a",
  ],
  [
    "an axis that meets its double",
    [n("Concat", "x x", "a", { axis: 0 }), n("Concat", "a x", "y", { axis: 1 })],
    {},
    "shape-mismatch y",
  ],
  [
    "one attribute of an older opset, on two ops",
    [n("ReduceMean", "x", "a", { axes: [0] }), n("ReduceMax", "x", "b", { axes: [1] }), n("Add", "a b", "y")],
    { opset: 18 },
    "invalid-attribute a",
  ],
  [
    "an input of the wrong type for two weights",
    [n("Add", "x a", "p"), n("Mul", "x b", "q"), n("Add", "p q", "y")],
    { ...taking("float16[256]"), initializers: [ones("a"), weight("b", "float32[]", [2])] },
    "type-mismatch p",
  ],
  [
    "an opset that was only renumbered",
    [
      n("Unsqueeze", "x", "a", { axes: [0] }),
      n("Split", "x", "b c", { axis: 1, split: [1, 1] }),
      n("Sum", "a b c", "y"),
    ],
    { opset: 13 },
    "missing-opset a",
  ],
  [
    "two slips that no opset explains",
    [n("Relu", "x x", "a"), n("Abs", "x", "b", { k: 1 }), n("Add", "a b", "y")],
    {},
    "wrong-arity a, invalid-attribute b",
  ],
  ["a model without its weights", [n("Gemm", "x w b", "a"), n("Add", "a c", "y")], {}, "undefined-tensor a"],
  ["two misspelt names", [n("Abs", "p", "a"), n("Add", "a q", "y")], {}, "undefined-tensor a, undefined-tensor y"],
  [
    "a node that was pasted twice",
    [1, 2].map(() => n("TopK", "x to", "y i", {}, { name: "top" })),
    to(1),
    "duplicate-tensor top",
  ],
  [
    "a float64 weight, and what follows from it",
    [n("Add", "x w", "a"), n("Mul", "w x", "b"), n("Sum", "w a b", "y")],
    { ...w([1, 2], "float64[2]"), outputs: [value("y", "float32")] },
    "type-mismatch a",
  ],
  [
    "-inf in a product, in a branch",
    [branch([n("Mul", "x w", "t")])],
    { ...flagged, ...w([1, "-Infinity"]) },
    "non-finite-weight w",
  ],
  [
    "-inf behind a view",
    [n("Transpose", "w", "t"), n("MatMul", "x t", "y")],
    w([1, "-Infinity"]),
    "non-finite-weight w",
  ],
  [
    "-inf in a function's product",
    [call("w", "a"), n("Add", "x a", "y")],
    { ...local([n("Mul", "a a", "b")]), ...w([1, "-Infinity"]) },
    "non-finite-weight w",
  ],
  [
    "a checkpoint that diverged",
    [n("Sum", "x v w", "y")],
    { initializers: ["v", "w"].map((name) => weight(name, "float32[2]", [1, "NaN"])) },
    "non-finite-weight v",
  ],
  [
    "a mask beyond float16, in a branch",
    [branch([n("Cast", "w", "a", { to: 10 }), n("Cast", "a", "t", { to: 1 })])],
    { ...flagged, ...w([0, -1e9]) },
    "float16-overflow a",
  ],
  [
    "a mask beyond float16, in a function",
    [call("x", "y")],
    local([n("Constant", "", "k", { value_float: -1e9 }, { inputs: [] }), n("Cast", "k", "b", { to: 10 })]),
    "float16-overflow b",
  ],
  [
    "float64 in a branch",
    [branch([n("Cast", "x", "a", { to: 11 }), n("Cast", "a", "t", { to: 1 })])],
    flagged,
    "accidental-float64 a",
  ],
  ["a baked batch in a branch", [branch([n("Reshape", "x to", "t")])], { ...flagged, ...to(1, 2) }, "baked-axis t"],
  ["a wrong width in a branch", [branch([n("Reshape", "x to", "t")])], { ...flagged, ...to(0, 3) }, "shape-mismatch t"],
  [
    "a table of positions for one length",
    [n("Add", "x w", "y")],
    { ...taking("float32[seq]"), ...three },
    "baked-axis y",
  ],
  ["an output that kept its fixed batch", [relu], { outputs: [value("y", "float32[1, 2]")] }, "stale-shape y"],
  ["a scalar for a list", [n("Reshape", "x w", "y")], w([-1], "int64[]"), "refused-node y"],
  [
    "pads beside auto_pad",
    [n("Conv", "x w", "y", { pads: [0, 0], auto_pad: "VALID" })],
    { ...taking("float32[1, 1, 4]"), ...w([1], "float32[1, 1, 1]") },
    "refused-node y",
  ],
  [
    "a window of nothing but padding",
    [n("MaxPool", "x", "y", { kernel_shape: [2], pads: [0, 2] })],
    taking("float32[1, 1, 4]"),
    "refused-node y",
  ],
  ["a reflection past the axis", [n("Pad", "x to", "y", { mode: "reflect" })], to(0, 2, 0, 0), "refused-node y"],
  ["PyTorch's name of a mode", [n("Resize", "x  w", "y", { mode: "bilinear" })], w([1, 2]), "refused-node y"],
  ["an even LRN", [n("LRN", "x", "y", { size: 2 })], taking("float32[1, 3, 2, 2]"), "refused-node y"],
  ["an RNN of no size", [n("RNN", "x x x", "y")], taking("float32[1, 1, 1]"), "refused-node y"],
  ["Mod of floats", [n("Mod", "x x", "y")], {}, "refused-node y"],
  ["integers over 0", [n("Div", "x to", "y")], { ...taking("int64[2]"), ...to(1, 0) }, "refused-node y"],
  ["a ratio in percent", [n("Dropout", "x w", "y")], w([50], "float32[]"), "refused-node y"],
  ["floats over 0", [n("Div", "x w", "y")], w([1, 0]), "degenerate-node y"],
  ["a scale of 0", [n("QuantizeLinear", "x w", "y")], w([1, 0]), "degenerate-node y"],
  ["a negative variance", [n("BatchNormalization", "x w w w w", "y")], w([1, -1]), "degenerate-node y"],
  ["bounds in the wrong order", [n("Clip", "x", "y", { min: 6, max: 0 })], { opset: 10 }, "degenerate-node y"],
  [
    "a branch without a node",
    [n("If", "c", "y", { then_branch: body([], ["x"]), else_branch: body([], ["x"]) })],
    flagged,
    "outer-output y",
  ],
  [
    "the type of a loop's state",
    [n("Loop", "c  x", "y", { body: body([n("Abs", "s", "t")], ["go", "t"], ["i", "go", value("s", "int32")]) })],
    taking("float32[2]", "int64[]"),
    "declared-type s",
  ],
  ["a misspelt call", [{ ...call("x", "y"), op: "G" }], absolute, "undefined-function y"],
  ["a call whose domain is not imported", [call("x", "y")], { ...absolute, opsets: {} }, "missing-opset y"],
  ["a call's stray attribute", [{ ...call("x", "y"), attributes: { k: 1 } }], absolute, "unknown-argument y"],
  [
    "a function defined twice",
    [call("x", "y")],
    { ...absolute, functions: [...absolute.functions, ...absolute.functions] },
    "duplicate-function",
  ],
  ["a function of another opset", [call("x", "y")], { ...absolute, opset: 12 }, "function-opset b"],
  ["a stretch of float64", [n("Cast", "x", "a", { to: 11 }), n("Abs", "a", "y")], {}, "accidental-float64 a"],
])("finds %s", async (_, nodes, parts, expected) =>
  expect((await found(graph(nodes, parts))).join(", ")).toBe(expected),
);

const sizeTest = [n("Size", "x", "size"), n("Cast", "size", "some", { to: 9 })];

test.each([
  ["a mask's -inf", [n("Add", "x w", "y")], w([0, "-Infinity"])],
  ["an infinite bound", [n("Min", "x w", "y")], w([1, "Infinity"])],
  ["a vendor's op", ...vendor],
  ["a Reshape that keeps the batch", [n("Reshape", "x to", "y")], to(-1, 2, 1)],
  ["a Reshape for even batches", [n("Reshape", "x to", "y")], to(-1, 4)],
  ["the longest reflection", [n("Pad", "x to", "y", { mode: "reflect" })], to(0, 1, 0, 1)],
  ["a vendor's op beside its function", [call("x", "p"), { ...call("p", "y"), op: "G" }], absolute],
  ["a function of another opset, with the same ops", [call("x", "y")], { ...absolute, opset: 18 }],
  ["an infinite bound in a branch", [branch([n("Min", "x w", "t")])], { ...flagged, ...w([1, "Infinity"]) }],
  ["a Reshape for the size that is tested", [...sizeTest, branch([n("Reshape", "x to", "t")], "some")], to(1, 2)],
  ["a model that is all float64", [relu], taking("float64[2]")],
  ["a branch for other sizes", [...sizeTest, branch([n("Add", "x w", "t")], "some")], three],
  [
    "a branch that is switched off",
    [branch([n("Add", "x w", "t")])],
    { initializers: [...three.initializers, weight("c", "bool[]", [false])] },
  ],
])("accepts %s", async (_, nodes, parts) => expect(await found(graph(nodes, parts))).toEqual([]));

test.each(["gpt2_kv_ts17", "local_functions_ts17", "script_if_loop_ts13"])("%s has no error", async (name) => {
  const findings = await lint(fixture(`exports/${name}/model.onnx`), { config: { policy: { target: "wasm" } } });
  expect(findings.filter(({ severity }) => severity === "error")).toEqual([]);
});

test("a finding names the nearest opset that all the nodes fit", async () => {
  const [{ message }] = await lint(graph([n("ReduceMean", "x to", "y")], to(0)));
  expect(message).toContain("fit opset 18, and not its 17");
});

test("a fault in a function names the call that meets it", async () => {
  const calls = [n("Cast", "x", "flags", { to: 9 }), call("flags", "fine"), call("x", "y")];
  const [{ message }] = await lint(graph(calls, local([n("Not", "a", "b")])));
  expect(message).toMatch(/^node "y" \(local.F\), in its function: node "b" \(Not\)/);
});

test("a model that imports no opset, or has an IR version from the future, gives one finding", async () => {
  const document = JSON.parse(graph([n("Abs", "x", "a"), n("Relu", "a", "y")]));
  const changed = (changes) => found(Buffer.from(JSON.stringify({ ...document, ...changes })));
  expect(await changed({ opsets: {} })).toEqual(["missing-opset a"]);
  expect(await changed({ irVersion: 99 })).toEqual(["unknown-ir-version"]);
});

test("the weights of one missing file are one finding", async () => {
  const stored = (name) => ({ name, type: "float32[2]", file: { location: "gone.bin", offset: 0 } });
  const findings = await lint(graph([n("Sum", "x a b", "y")], { initializers: [stored("a"), stored("b")] }));
  expect(findings).toMatchObject([
    { rule: "external-data", message: expect.stringMatching(/"gone.bin".*likewise "b"/) },
  ]);
});

test("notes tell what optimize would remove, and a Model stays as it was", async () => {
  const model = await load(graph([n("Identity", "x", "a"), n("Relu", "a", "y"), n("Abs", "x", "spare")]));
  expect(await lint(model)).toMatchObject([
    { rule: "dead-node", node: "spare" },
    { rule: "removable-nodes", message: expect.stringContaining("remove 2 of 3 nodes") },
  ]);
  expect(model.nodes).toHaveLength(4);
});

test("a weight is scanned to its end, a piece at a time", () => {
  const values = new Float32Array(600_000).fill(-7, 300_000, 300_001).fill(Number.NaN, -1);
  const lengths = [];
  const read = (offset, length) => lengths.push(length) && new Uint8Array(values.buffer, offset, length);
  expect(extremesOf(Weight.ofBytes("float32", [values.length], read))).toMatchObject({ nan: true, largest: -7 });
  expect(Math.max(...lengths)).toBeLessThan(values.byteLength / 2);
});

describe("policy", () => {
  const product = graph([n("MatMul", "x w", "y")], w([1, 2, 3, 4], "float32[2, 2]"));

  test.each([
    [{ maxBytes: "0.1 kB" }, ["max-size"]],
    [{ maxBytes: "1MiB", maxFlops: 8, sizes: { batch: 1 }, maxOpset: 17, target: "native" }, []],
    [{ maxFlops: 8, sizes: { batch: 2 } }, ["max-flops"]],
    [{ maxOpset: 16 }, ["max-opset"]],
    [{ forbiddenOps: ["Mat*", "Relu"] }, ["forbidden-op y"]],
    [{ dynamicAxes: { "*": [0], y: [0] }, staticAxes: { x: [-1] } }, []],
    [{ dynamicAxes: { x: [1] }, staticAxes: { y: [0] } }, ["dynamic-axis x", "static-axis y"]],
    [{ dynamicAxes: { absent: [0] } }, ["dynamic-axis absent"]],
  ])("%j", async (policy, expected) => expect(await found(product, { config: { policy } })).toEqual(expected));

  test("a target finds what it cannot run, and what it has no kernel for", async () => {
    const config = { policy: { target: "wasm" } };
    expect(await found(graph(...vendor), { config })).toEqual(["target-unsupported y"]);
    expect(await found(graph([n("Det", "x", "y")], taking("float32[2, 2]")), { config })).toEqual(["target-slow y"]);
  });
});

describe("against an old model", () => {
  const against = graph([relu]);

  test.each([
    ["a renamed symbol", [relu], taking("float32[n, 2]"), []],
    ["an axis that became dynamic", [relu], taking("float32[batch, width]"), []],
    ["an axis that became fixed", [relu], taking("float32[1, 2]"), ["x"]],
    ["a type", [relu], taking("float16[batch, 2]"), ["x", "y"]],
    ["a rank", [n("ReduceMax", "x", "y", { keepdims: 0 })], {}, ["y"]],
    ["a renamed input", [n("Relu", "z", "y")], { inputs: [value("z", "float32[batch, 2]")] }, ["x"]],
    ["a new input", [n("Where", "c x x", "y")], flagged, ["c"]],
    ["a new output", [relu, n("Abs", "x", "z")], { outputs: ["y", "z"] }, []],
  ])("%s", async (_, nodes, parts, broken) =>
    expect(await found(graph(nodes, parts), { against })).toEqual(broken.map((name) => `breaking-change ${name}`)),
  );

  test("outputs that changed places", async () => {
    const giving = (...outputs) => graph([relu, n("Abs", "x", "z")], { outputs });
    expect(await found(giving("z", "y"), { against: giving("y", "z") })).toEqual(["changed-order y"]);
  });

  test("a note compares size, FLOPs and opset", async () => {
    const model = graph([n("Abs", "x", "a"), n("Exp", "a", "y")], { opset: 18 });
    const [note] = await lint(model, { against: graph([n("Abs", "x", "y")]) });
    expect(note.message).toMatch(/^size .* → .*; FLOPs 2 FLOP → 4 FLOP \(\+100.0%\); opset 17 → 18$/);
  });

  test("an old model that cannot be read is refused", () =>
    expect(lint(DIGITS, { against: fixture("faulty/zero_bytes.onnx") })).rejects.toThrow(/old model.*empty/));
});
