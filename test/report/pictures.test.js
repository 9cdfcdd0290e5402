import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { host } from "#host";
import { remainingChange } from "../../passes/census.ts";
import * as D from "../../src/dims/index.ts";
import { Fact, load, optimize, Tensor, toDot, toSvg } from "../../src/index.ts";
import { diagramOf, neighbourhood } from "../../src/report/diagram.ts";
import { hotspotsOf, usualSizes } from "../../src/report/hotspots.ts";
import { DIGITS, fixture, refusal, saved, scratch, tgc, tgcJson } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const decoded = (text) =>
  text.replace(/&(#?\w+);/g, (_, name) =>
    name[0] === "#" ? String.fromCodePoint(name.slice(1)) : { amp: "&", lt: "<", gt: ">", quot: '"' }[name],
  );
const within = (tag, svg) =>
  Array.from(svg.matchAll(`<${tag}\\b[^>]*>([^<]*)(?=<)`), ([, text]) => decoded(text).trim());

/** Each Add reads the input, so the edges grow long. */
const ladder = (length) =>
  buildModel({ x: Fact.tensor("float32", [2]) }, (g, { x }) =>
    Array.from({ length }).reduce((sum) => g.op("Add", [sum, x]), x),
  );

test("edges carry facts, and weights lie in their readers' boxes", async () => {
  const svg = await toSvg(optimize(await load(DIGITS)).model);
  const groups = svg.split("<g id=");
  const texts = (kind) => groups.filter((g) => g.includes(`class="${kind}"`)).map((group) => within("text", group));
  expect(texts("edge")).toEqual(expect.arrayContaining([["float32[batch, 8, 8]"], ["float32[batch, 10]"]]));
  expect(texts("node")).toContainEqual(["Conv", "/0/stem/stem.0/Conv", "float32[16, 1, 3, 3]", "float32[16]"]);
});

test("a picture has a title for screen readers", async () => {
  const { model } = optimize(await load(DIGITS));
  model.setOutputNames(["/0/stem/stem.5/Relu_output_0"]);
  const svg = await toSvg(model.compact());
  expect(within("title", svg)[0]).toBe("A graph of 7 nodes and 6 edges");
});

test("bodies are nested clusters, and a capture comes from the box outside", async () => {
  const model = await load(fixture("exports/script_if_loop_ts13/model.onnx"));
  const { boxes, arrows } = diagramOf(model.analyse());
  const gemm = boxes.find(({ names }) => names[0] === "/high/Gemm");
  expect(gemm.cluster).toEqual({ title: "then_branch of If", parent: { title: "body of Loop" } });
  expect(arrows.filter(({ to }) => to === gemm).map(({ from }) => from.names[0])).toEqual(["/Tanh"]);
  expect(within("text", await toSvg(model))).toEqual(expect.arrayContaining(["body of Loop", "else_branch of If"]));
});

test.each([
  '"]; x -> y [label="',
  "</b><script>alert(1)</script>",
  "\\N \\G \\\\ end\\",
  "&lt; &#65; & $& -->",
  "层😀",
])("the name %s stays text", async (name) => {
  const model = buildModel({ [name]: Fact.tensor("float32", [2]) }, (g, inputs) => g.op("Relu", [inputs[name]]));
  const svg = await toSvg(model);
  expect(within("text", svg)).toContain(name);
  expect(within("title", svg)).toContain(name);
  expect(svg.match(/class="node"/g)).toHaveLength(3);
  const report = join(scratch(), "report.html");
  model.nodes.find(({ op }) => op.type === "Relu").name = name;
  tgcJson("optimize", await saved(model), "--report", report);
  expect(within("td", readFileSync(report, "utf8"))).toContain(name);
});

test("what XML cannot hold is replaced, and a long name is whole under the pointer", async () => {
  const [odd, long] = ["a\x00\uffff", "😀".repeat(100)];
  const facts = Object.fromEntries([odd, long].map((name) => [name, Fact.tensor("float32", [2])]));
  const svg = await toSvg(buildModel(facts, (g, inputs) => g.op("Add", Object.values(inputs))));
  expect(within("text", svg)).toEqual(
    expect.arrayContaining(["a\\u0000\ufffd", `${"😀".repeat(21)}…${"😀".repeat(22)}`]),
  );
  expect(within("title", svg)).toContain(long);
});

test("a large graph is refused as a whole, but drawn in part or as DOT", async () => {
  const model = ladder(1000);
  await expect(toSvg(model)).rejects.toThrow(/1,002 nodes.*the option `around`, or use toDot$/);
  expect(toDot(model).match(/ -> /g)).toHaveLength(2001);
  const { label } = model.order()[500];
  const { boxes, arrows } = neighbourhood(diagramOf(model.analyse()), label);
  expect(boxes.filter(({ kind }) => kind !== "rest")).toHaveLength(24);
  expect(boxes.filter(({ kind }) => kind === "rest").map(({ title }) => title)).toEqual(["978 more", "Add", "Add"]);
  expect(arrows.every(({ from, to }) => boxes.indexOf(from) >= 0 && boxes.indexOf(from) < boxes.indexOf(to))).toBe(
    true,
  );
  expect(within("title", await toSvg(model, { around: label }))).toContain(label);
});

test("a graph of crowded rows is refused, though it has few nodes and short edges", async () => {
  const model = buildModel({ x: [2] }, (g, { x }) => Array.from({ length: 1200 }, () => g.op("Neg", [x])));
  await expect(toSvg(model)).rejects.toThrow("would take too long");
});

test("a task that never ends is stopped, as a layout that the estimate misjudged would be", () => {
  expect(host.withinTime(60_000, () => "done")).toBe("done");
  expect(
    host.withinTime(1, () => {
      for (;;);
    }),
  ).toBeUndefined();
});

test("the library's refusal of an unknown name advises no flag", () => {
  expect(() => toDot(ladder(1), { around: "nowhere at all" })).toThrow(/named "nowhere at all"$/);
});

test("no two boxes of a transformer show one name", async () => {
  const model = await load(fixture("exports/bert_ts14/model.onnx"));
  const shown = Array.from(toDot(model).matchAll(/color="#667085">([^<]*)</g), ([, name]) => name);
  expect(shown.length).toBeGreaterThan(300);
  expect(new Set(shown).size).toBe(shown.length);
  expect(Math.max(...shown.map(({ length }) => length))).toBeLessThan(56);
});

test("a shape keeps its numbers, and its long sizes are in the legend", async () => {
  const [n, width] = [0, 1].map((axis) => D.symbol(`p2o.DynamicDimension.${axis}`));
  const model = buildModel({ x: Fact.tensor("float32", [n, 3, 48, width]) }, (g, { x }) =>
    g.op("Flatten", [g.op("Concat", [x, g.op("Neg", [x])], { axis: 3 })], { axis: 4 }),
  );
  expect(within("text", await toSvg(model))).toEqual(
    expect.arrayContaining([
      "float32[PDD0, 3, 48, PDD1]",
      "float32[PDD0, 3, 48, 2*PDD1]",
      "float32[288*PDD0*PDD1, 1]",
      "PDD1 = `p2o.DynamicDimension.1`",
    ]),
  );
});

test.each([
  ["local_functions_ts17", "inline-functions", {}, {}],
  ["script_if_loop_ts13", "remove-identity", { Identity: -2 }, { Identity: 1 }],
])("the rules' changes in ops add up to the op table of %s", async (name, rule, change, rest) => {
  const { before, after, opChanges } = optimize(await load(fixture(`exports/${name}/model.onnx`))).report;
  expect(Object.fromEntries(opChanges.get(rule))).toEqual(change);
  expect(Object.fromEntries(remainingChange(before, after, opChanges.values()))).toEqual(rest);
});

test("the report accounts for nodes that no rule took, and says that verification passed", async () => {
  const path = join(scratch(), "report.html");
  const model = buildModel({ x: [4] }, (g, { x }) => g.op("Identity", [g.op("Identity", [x])]));
  tgcJson("optimize", await saved(model), "--verify", "--report", path);
  const page = readFileSync(path, "utf8");
  expect(within("td", page).filter((text) => /^[−+]\d/.test(text))).toEqual(["−2\u00a0Identity", "+1\u00a0Identity"]);
  expect(page).toMatch(/Verification passed: the outputs agree in \d+ runs?, with made-up inputs/);
  expect(within("td", page)).toContain('"x": float32[4]');
});

test("the command refuses what it cannot draw, and writes nothing", () => {
  const path = join(scratch(), "part.svg");
  expect(refusal("analyse", DIGITS, "--graph", path, "--around", "/0/Softmux")).toContain('did you mean "/0/Softmax"');
  expect(refusal("analyse", DIGITS, "--around", "image")).toContain("without --graph");
  expect(refusal("analyse", DIGITS, "--graph", `${path}.png`)).toContain(".svg or .dot");
  expect(refusal("optimize", DIGITS, "--check", "--report", path)).toContain(".html");
  expect(existsSync(path)).toBe(false);
});

test("costs are ranked at a batch of 1 and a usual length", () => {
  const x = Fact.tensor("float32", [D.symbol("batch"), D.symbol("length"), 4]);
  const model = buildModel({ x }, (g, { x }) =>
    g.op("Add", [g.op("MatMul", [x, seededTensor([4, 3])]), Tensor.from([1, 2, 3])]),
  ).analyse();
  const { flopsByOp, weights, activations } = hotspotsOf(model, usualSizes(model));
  expect(flopsByOp).toMatchObject([
    { name: "MatMul", amount: 2 * 256 * 4 * 3 },
    { name: "Add", amount: 256 * 3 },
  ]);
  expect([weights, activations].map((spots) => spots.map(({ amount }) => amount))).toEqual([
    [48, 12],
    [3072, 3072],
  ]);
});

test("the report marks only the figures that are lower bounds", async () => {
  const path = join(scratch(), "report.html");
  const model = buildModel({ x: [4] }, (g, { x }) => [g.op("Neg", [x]), g.op("NonZero", [x])]);
  tgcJson("optimize", await saved(model), "--report", path);
  const [flops, peak] = within("b", readFileSync(path, "utf8")).slice(3);
  expect([flops, peak]).toEqual(["4", expect.stringMatching(/^≥/)]);
});

test("the report tells of each rule that fired, with --check too", () => {
  const path = join(scratch(), "report.html");
  const { status, stdout } = tgc("optimize", DIGITS, "--check", "--report", path, "--json");
  const { rules, output } = JSON.parse(stdout);
  const page = readFileSync(path, "utf8");
  expect(status).toBe(1);
  expect(within("b", page)).toEqual(expect.arrayContaining([String(output.nodes), ...Object.keys(rules)]));
  expect(page).toContain("batch = 1");
  expect(page.match(/<svg/g)).toHaveLength(2);
});
