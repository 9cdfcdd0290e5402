import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { InputError } from "../../src/errors.ts";
import { joinBytes } from "../../src/formats/bytes.ts";
import { load, optimize, Tensor, toOnnx } from "../../src/index.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { messageOf } from "../../src/viewer/inspect/inspector.ts";
import { weightData } from "../../src/viewer/inspect/weight.ts";
import { fixture, scratch } from "../bin/process.js";
import { allNodes, byId, dense, inspect, jsonModel, named } from "./models.js";

const DENSE = fixture("dense/model.json");
const exported = (name) => fixture(`exports/${name}/model.onnx`);

test("the graph has facts and costs in terms of the symbols, and follows the options", async () => {
  const { model } = await (await inspect(DENSE)).ask("graph");
  const [x, turn, product] = ["x", "turn", "product"].map((name) => named(model.graph, name));
  expect(product).toMatchObject({
    op: "MatMul",
    family: "product",
    inputs: [x.outputs[0].id, turn.outputs[0].id],
    inputNames: ["A", "B"],
    outputs: [{ name: "p", fact: { dtype: "float32", shape: ["batch", 3] } }],
    flops: { value: "12*batch" },
    bytes: { value: "12*batch" },
  });
  expect(named(model.graph, "b")).toMatchObject({ role: "weight", hasWeight: true, preview: "[-1, 0, 1]" });
  expect(model).toMatchObject({
    file: "model.json",
    symbols: [{ name: "batch", usual: 1 }],
    parameters: 9,
    faults: [],
  });

  const cut = (await (await inspect(DENSE, { sizes: { batch: 5 }, outputs: ["p"] })).ask("graph")).model;
  expect(named(cut.graph, "product").flops).toEqual({ value: 60 });
  expect(named(cut.graph, "relu")).toBeUndefined();
});

test.each(["local_functions_ts17", "script_if_loop_ts13"])(
  "%s opens in place, and each node's fate is told once",
  async (name) => {
    const { ask } = await inspect(exported(name));
    const { graph } = (await ask("graph")).model;
    const nodes = allNodes(graph);
    expect(byId(graph).size).toBe(nodes.length);
    const owners = nodes.filter(({ bodies }) => bodies);
    expect(owners.length).toBeGreaterThan(1);
    const facts = new Map(nodes.flatMap(({ outputs }) => outputs.map(({ id, fact }) => [id, fact])));
    for (const owner of owners) {
      for (const inner of owner.bodies.flatMap((body) => body.nodes).filter(({ outer }) => outer)) {
        expect([...owner.inputs, ...(owner.captures ?? [])]).toContain(inner.outer);
        expect(inner.outputs[0].fact.shape).toEqual(facts.get(inner.outer).shape);
      }
    }
    expect(nodes.filter(({ outer }) => outer).length).toBeGreaterThan(1);

    const { model, removed, added, kept } = await ask("optimized");
    const after = byId(model.graph);
    expect([...removed.map(({ node }) => node), ...kept.map(([id]) => id)].sort()).toEqual(
      [...byId(graph).keys()].sort(),
    );
    expect([...added.map(({ node }) => node), ...kept.map(([, id]) => id)].sort()).toEqual([...after.keys()].sort());
    // The ops inside keep their identity, even where their function is inlined.
    const inner = new Set(
      owners
        .flatMap(({ bodies }) => bodies.flatMap(allNodes))
        .filter(({ flops }) => flops)
        .map(({ id }) => id),
    );
    expect(kept.filter(([id]) => inner.has(id)).length).toBeGreaterThan(0);
    expect((await ask("kernels")).length).toBeGreaterThan(1);
  },
);

test("a removed node tells which rule took it, and the download is what optimize writes", async () => {
  const { ask, inspector } = await inspect(DENSE);
  const { graph } = (await ask("graph")).model;
  const { removed, kept } = await ask("optimized");
  const { model, report } = optimize(await load(DENSE));
  const { rule } = report.patches.find((patch) => patch.removed.includes("Transpose"));
  expect(removed).toContainEqual({ node: named(graph, "turn").id, rule });
  expect(kept.map(([id]) => id)).toContain(named(graph, "relu").id);
  const [file, ...rest] = await inspector.optimizedFiles();
  expect([file.name, rest]).toEqual(["model.opt.onnx", []]);
  expect(joinBytes(file.parts)).toEqual(toOnnx(model));
});

test("a kernel lists its nodes, even the steps of a pattern that was replaced, and namesakes stay apart", async () => {
  const node = (op, inputs, output, attributes) => ({ name: "same", op, inputs, outputs: [output], attributes });
  const { ask, refusal } = await inspect(
    jsonModel({
      inputs: [{ name: "x", type: "float32[n, 8]" }],
      outputs: [{ name: "y" }, { name: "z" }],
      initializers: [{ name: "axes", type: "int64[1]", data: [1] }],
      nodes: [
        node("ReduceMax", ["x"], "top", { axes: [1] }),
        node("Sub", ["x", "top"], "shifted"),
        node("Exp", ["shifted"], "e"),
        node("ReduceSum", ["e", "axes"], "sum"),
        node("Div", ["e", "sum"], "y"),
        node("Exp", ["x"], "z"),
      ],
    }),
  );
  const nodes = byId((await ask("graph")).model.graph);
  const tensorsOf = (kernels) =>
    kernels.map((kernel) => kernel.nodes.map((id) => nodes.get(id).outputs[0].name).sort()).sort();
  const expected = [["e", "shifted", "sum", "top", "y"], ["z"]];
  expect(tensorsOf(await ask("kernels"))).toEqual(expected);
  expect(tensorsOf((await ask("timing", { sizes: { n: 3 } })).kernels)).toEqual(expected);
  expect(await refusal("timing", { sizes: { n: 2 ** 30 } })).toContain("choose smaller ones");
  expect(await refusal("timing", { sizes: { n: -1 } })).toContain("whole number");
  expect(await refusal("timing", { sizes: { m: 1 } })).toContain('no input has a size named "m"');
});

test("a generator can be timed at the sizes that it starts from", async () => {
  const { ask } = await inspect(exported("gpt2_kv_ts17"));
  const sizes = Object.fromEntries((await ask("graph")).model.symbols.map(({ name, usual }) => [name, usual]));
  expect(sizes.total_sequence).toBe(sizes.past_sequence + sizes.sequence);
  expect((await ask("timing", { sizes })).kernels.map(({ kind }) => kind)).toContain("attention");
});

test("a weight's figures are those of plain loops", () => {
  const of = (values, dtype) => weightData(Weight.of(Tensor.from(values, [values.length], dtype)));
  const { range, ...counts } = of([-2, 0, 0, 1, 6, Number.NaN, Number.POSITIVE_INFINITY], "float32");
  expect(counts).toEqual({ elements: 7, first: ["-2", "0", "0", "1", "6", "NaN", "Infinity"], zeros: 2, nonFinite: 2 });
  expect(range).toMatchObject({ min: -2, max: 6, mean: expect.closeTo(1), deviation: expect.closeTo(Math.sqrt(7.2)) });
  expect(range.histogram.flatMap((count, bin) => Array(count).fill(bin))).toEqual([0, 12, 12, 18, 47]);
  expect(of([7n, 7n], "int64").range).toMatchObject({ min: 7, max: 7, mean: 7, deviation: 0 });
  expect(of([-1e308, 1e308], "float64").range).toMatchObject({ mean: 0, deviation: 1e308 });
  expect(of([], "float32")).toEqual({ elements: 0, first: [], zeros: 0, nonFinite: 0 });
  expect(of(["a"], "string").first).toEqual(['"a"']);
});

test("the diff gives nodes of both models", async () => {
  const { ask } = await inspect(dense(), { other: dense([-1, 0.5, 1]) });
  const { graph } = (await ask("graph")).model;
  const { same, second, nodes, kept } = await ask("diff");
  expect(same).toBe(false);
  const changes = [
    { what: "value", before: "float32[3] = [-1, 0, 1]", after: "float32[3] = [-1, 0.5, 1]" },
    { what: "elements", after: "1 of 3 elements changed, by up to 0.5" },
  ];
  expect(nodes).toEqual([
    { status: "changed", before: named(graph, "b").id, after: named(second.graph, "b").id, changes },
  ]);
  expect(kept).toHaveLength(5);
  expect((await ask("weight", { side: "second", node: nodes[0].after })).first).toEqual(["-1", "0.5", "1"]);
});

test("a model with functions matches itself in every call", async () => {
  const path = exported("local_functions_ts17");
  const { same, second, kept } = await (await inspect(path, { other: path })).ask("diff");
  expect(same).toBe(true);
  expect(kept).toEqual(kept.map(([id]) => [id, id]));
  expect(kept.map(([id]) => id).sort()).toEqual([...byId(second.graph).keys()].sort());
});

test.each([
  ["conv_channels", "stem_conv", "4 channels"],
  ["dangling_input", "add_bias", "nothing defines"],
  ["feedback_edge", undefined, "cycle"],
  ["external_data_missing", undefined, 'the data file "model.onnx.data" is missing'],
])("%s still shows its graph, its fault and its finding", async (file, node, words) => {
  const { ask, refusal } = await inspect(fixture(`faulty/${file}.onnx`));
  const { graph, faults } = (await ask("graph")).model;
  expect(faults.map(({ message }) => message)).toEqual([expect.stringContaining(words)]);
  if (node) expect(faults[0].node).toBe(named(graph, node).id);
  expect(await ask("findings")).toContainEqual(
    expect.objectContaining({ severity: "error", message: expect.stringContaining(words) }),
  );
  expect(await refusal("optimized")).toContain("cannot be optimised");
});

test("findings follow the config beside the model", async () => {
  const folder = scratch();
  const path = join(folder, "m.onnx");
  writeFileSync(path, readFileSync(fixture("faulty/nan_weights.onnx")));
  writeFileSync(
    join(folder, "tgc.config.json"),
    JSON.stringify({ version: 1, rules: { "non-finite-weight": "error" } }),
  );
  const { ask } = await inspect(path);
  const [{ rule, severity, node }] = await ask("findings");
  expect([rule, severity]).toEqual(["non-finite-weight", "error"]);
  expect((await ask("weight", { side: "first", node })).nonFinite).toBeGreaterThan(0);
});

test("a question that makes no sense gets a message, and no message advises a flag", async () => {
  const { refusal } = await inspect(DENSE);
  expect(await refusal("constructor")).toBe('there is no question "constructor"');
  expect(await refusal("weight", null)).toBe("the arguments must be an object");
  expect(await refusal("weight", { side: "first", node: "99" })).toContain("no node");
  expect(await refusal("diff")).toBe("there is no second model");
  const advised = new InputError(
    'node "a; b --c" fails\n  inputs may not suit the model: choose sizes with --set, or --input',
  );
  expect(messageOf(advised)).toBe('node "a; b --c" fails\n  inputs may not suit the model');
});
