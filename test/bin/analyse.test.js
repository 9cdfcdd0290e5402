import { readFileSync } from "node:fs";
import { join } from "node:path";
import onnxProto from "onnx-proto";
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { diagnose } from "../../src/tasks/diagnose.ts";
import { range } from "../../src/tensor/shape.ts";
import { buildModel } from "../support/graphs.js";
import { BIN, DIGITS, node, saved, scratch, tgc, tgcJson } from "./process.js";

test("the facts cover every tensor of the file, under its own name", () => {
  const { graph } = onnxProto.onnx.ModelProto.decode(readFileSync(DIGITS));
  const names = [...graph.input, ...graph.initializer]
    .map(({ name }) => name)
    .concat(graph.node.flatMap(({ output }) => output));
  const { facts } = tgcJson("analyse", DIGITS, "--facts");
  expect(Object.keys(facts).sort()).toEqual([...new Set(names)].sort());
  expect(facts.image).toEqual({ dtype: "float32", shape: ["batch", 8, 8] });
});

test("analyze is the same command, and takes the common options", () => {
  const { status, stdout, stderr } = tgc("analyze", DIGITS, "--set", "batch=5");
  expect({ status, stderr }).toEqual({ status: 0, stderr: "" });
  expect(stdout).toMatch(/Outputs\n +probabilities +float32\[5, 10\]/);
});

test("names stay text, in JSON and on the terminal", async () => {
  const loud = "a\x1b[31m\u009b\u202e\nb";
  const inputs = Object.fromEntries(["__proto__", loud].map((name) => [name, Fact.tensor("int64", [2])]));
  const path = await saved(buildModel(inputs, (g, x) => g.op("Add", Object.values(x))));
  expect(Object.keys(tgcJson("analyse", path, "--facts").facts)).toEqual(expect.arrayContaining(["__proto__", loud]));
  for (const flags of [[], ["--json"]]) {
    expect(tgc("analyse", path, "--facts", ...flags).stdout).toMatch(/^[\n -~]+$/);
  }
});

test("it gives the cost, and with --unknown what is open", async () => {
  const path = await saved(buildModel({ x: ["n", 3] }, (g, { x }) => g.op("Squeeze", [g.op("Neg", [x])])));
  expect(tgcJson("analyse", path, "--unknown")).toMatchObject({
    parameters: 0,
    flops: { value: "3*n", lowerBound: false },
    peakActivationBytes: { value: "24*n", lowerBound: true },
    unknown: [{ op: "Squeeze", tensors: [{ shape: null }] }],
  });
  expect(tgc("analyse", path, "--unknown").stdout).toMatch(/FLOPs +3\*n\n.*leaves 1 tensor open: the rank/s);
});

/** A JSON graph with a sound branch, x → good, and two nodes that do not fit their inputs. */
function broken() {
  const node = (name, op, ...inputs) => ({ name, op, inputs, outputs: [`${name}_out`] });
  const nodes = [
    node("first", "MatMul", "x", "x"),
    node("after", "Relu", "first_out"),
    node("good", "Transpose", "x"),
    node("second", "Add", "good_out"),
    node("third", "Add", "x", "nowhere"),
  ];
  const outputs = ["after_out", "good_out", "second_out", "third_out"];
  const graph = { inputs: [{ name: "x", type: "float32[2, 3]" }], outputs, nodes };
  return JSON.stringify({ version: 1, opsets: { "": 17 }, graph });
}

test("a broken model gives every fault, and every fact that depends on none", () => {
  const analyse = (...flags) => node([BIN, "analyse", "-", ...flags], { input: broken() });
  const { status, stdout, stderr } = analyse("--json");
  const { faults, facts } = JSON.parse(stdout);
  expect(status).toBe(2);
  expect(faults.map(({ node, kind }) => `${node} ${kind}`)).toEqual([
    "third undefined-tensor",
    "first shape",
    "second arity",
  ]);
  expect([facts.good_out.shape, facts.after_out.shape]).toEqual([[3, 2], null]);
  expect(stderr).toMatch(/^error: node "first" \(MatMul\): the inner sizes differ/m);
  const graph = join(scratch(), "graph.dot");
  expect(analyse("--facts", "--unknown", "--graph", graph)).toMatchObject({
    status: 2,
    stdout: expect.stringMatching(/MatMul first +\(faulty\).*good_out +float32\[3, 2\]/s),
  });
  expect(readFileSync(graph, "utf8")).toContain("#d92d20");
});

test("a weight whose data file is missing still has its shape", async () => {
  const weight = { name: "w", dataType: 1, dims: [3, 5], dataLocation: 1 };
  const shape = { dim: [{ dimParam: "n" }, { dimValue: 3 }] };
  const graph = {
    input: [{ name: "x", type: { tensorType: { elemType: 1, shape } } }],
    initializer: [{ ...weight, externalData: [{ key: "location", value: "absent.data" }] }],
    node: [{ opType: "MatMul", input: ["x", "w"], output: ["y"] }],
    output: [{ name: "y" }],
  };
  const bytes = onnxProto.onnx.ModelProto.encode({ irVersion: 8, opsetImport: [{ version: 17 }], graph }).finish();
  const { model, faults } = await diagnose(bytes);
  expect(faults).toMatchObject([{ kind: "data-file" }]);
  expect(Fact.format(model.fact(model.outputs[0].outlet))).toBe("float32[n, 5]");
});

test("it states the requirements and the metadata", async () => {
  const model = buildModel({ x: [1, 1, "n"] }, (g, { x }) => g.op("MaxPool", [x], { kernel_shape: [5] }));
  model.properties = { notes: { doc: "Finds peaks.", metadata: [["labels", "a".repeat(500)]] } };
  const path = await saved(model);
  expect(tgcJson("analyse", path)).toMatchObject({
    requirements: [{ kind: "atLeast", size: "n", node: "n_MaxPool" }],
    metadata: { labels: "a".repeat(500) },
    doc: "Finds peaks.",
    faults: [],
  });
  expect(tgc("analyse", path).stdout).toMatch(
    /labels +a{100}… \(500 characters\).*Requirements\n +n ≥ \d +node "n_MaxPool"/s,
  );
});

test("--around narrows the facts", async () => {
  const model = buildModel({ x: [2] }, (g, { x }) => range(80).reduce((value) => g.op("Neg", [value]), x));
  const names = model.order().map((node) => node.outputs[0].name);
  const args = ["analyse", await saved(model), "--facts", "--around", names[40]];
  const listed = Object.keys(tgcJson(...args).facts);
  expect(listed).toEqual(expect.arrayContaining(names.slice(35, 46)));
  expect(listed).not.toContain("x");
  expect(tgc(...args).stdout.match(/^Neg /gm)).toHaveLength(24);
});
