import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { lintFiles } from "../../src/lint/lint-files.ts";
import { fixture } from "../bin/process.js";
import { graph, n, weight } from "./graphs.js";
import { counting, embedding, project, RELU } from "./project.js";

const baseline = "baseline.json";

/** A project whose findings have all been accepted. */
async function accepted(files, config = {}) {
  const made = project(files);
  await made.lint(".", { baseline, config, updateBaseline: true });
  const entries = () => JSON.parse(readFileSync(made.at(baseline), "utf8")).accepted;
  return { ...made, entries, check: (options) => made.lint(".", { baseline, config, ...options }) };
}

const chain = (width, opset = 17) =>
  graph([n("MatMul", "x w", "y")], { initializers: [counting("w", 2, width)], opset });

test.each([
  ["max-size", { maxBytes: 10 }, chain(400)],
  ["max-flops", { maxFlops: 1, sizes: { batch: 1 } }, chain(5)],
  ["max-opset", { maxOpset: 11 }, chain(4, 18)],
])("%s is accepted up to the amount that was recorded", async (rule, policy, grown) => {
  const { write, check } = await accepted({ "m.onnx": chain(4) }, { policy });
  expect(await check()).toMatchObject({ passed: true, accepted: 1 });
  write({ "m.onnx": chain(3, 16) });
  expect((await check()).passed).toBe(true);
  write({ "m.onnx": grown });
  expect(await check()).toMatchObject({ passed: false, found: [`m.onnx ${rule}`] });
});

test("an unreadable file is never accepted, and does not wipe out its entries", async () => {
  const { write, check, entries } = await accepted({ "m.onnx": chain(4) }, { policy: { maxBytes: 10 } });
  const stored = { name: "w", type: "float32[2]", file: { location: "gone.bin", offset: 0 } };
  write({ "m.onnx": "no model", "n.onnx": graph([n("Add", "x w", "y")], { initializers: [stored] }) });
  const found = ["m.onnx unreadable-file", "n.onnx external-data"];
  expect(await check({ updateBaseline: true })).toMatchObject({ passed: false, found });
  expect(entries()).toMatchObject([{ file: "m.onnx", rule: "max-size" }]);
  write({ [baseline]: { version: 1, accepted: [{ file: "m.onnx", rule: "unreadable-file" }] } });
  expect((await check()).found).toEqual(found);
});

/** A chain of Adds, each with a weight of that name. `broken` are those that hold NaN. */
function adding(names, broken) {
  const tensors = ["x", ...names.slice(1).map((name) => `before_${name}`), "y"];
  return graph(
    names.map((name, i) => n("Add", `${tensors[i]} ${name}`, tensors[i + 1], {}, { name: `add_${name}` })),
    { initializers: names.map((name, i) => weight(name, "float32[2]", [i + 1, broken.includes(name) ? "NaN" : 1])) },
  );
}

test("a new export may rename nodes and weights, and grow by their names", async () => {
  const policy = { forbiddenOps: ["Add"], maxBytes: 10 };
  const { write, check } = await accepted({ "m.onnx": adding(["w_1", "w_2"], ["w_1"]) }, { policy });
  const long = "/encoder/layer.0/".repeat(20);
  write({ "m.onnx": adding([long, "b"], [long]) });
  expect(await check()).toMatchObject({ found: [], accepted: 4 });
  write({ "m.onnx": adding(["w_0", "w_1"], ["w_0"]) });
  expect((await check()).found).toEqual([]);
});

test("one more breach of a kind is reported, and so is one that moved to another weight", async () => {
  const { write, check } = await accepted({ "m.onnx": adding(["a", "b"], ["b"]) });
  for (const broken of [["a", "b"], ["a"]]) {
    write({ "m.onnx": adding(["a", "b"], broken) });
    expect((await check()).findings[0]).toMatchObject({ rule: "non-finite-weight", tensor: "a" });
  }
});

test("an accepted break does not excuse a further one", async () => {
  const { write, lint } = project({ "old.onnx": embedding(9), "m.onnx": embedding(8) });
  const options = { baseline, against: "old.onnx" };
  expect((await lint("m.onnx", { ...options, updateBaseline: true })).passed).toBe(true);
  write({ "m.onnx": embedding(7) });
  expect((await lint("m.onnx", options)).found).toEqual(["m.onnx breaking-change"]);
});

test("an update drops models that are gone, and keeps those that it did not lint", async () => {
  const config = { policy: { maxBytes: 1 } };
  const { write, lint, entries } = await accepted({ "a.onnx": RELU, "b.onnx": RELU, "c.onnx": RELU }, config);
  write({ "b.onnx": null });
  await lint("a.onnx", { baseline, config, updateBaseline: true });
  expect(entries().map(({ file }) => file)).toEqual(["a.onnx", "c.onnx"]);
});

test.each([1, 2])("a baseline of format %i opens whole, with a config and a JSON graph of format 1", async (format) => {
  const path = fixture(`formats/baseline-${format}.json`);
  const report = await lintFiles(fixture("formats"), { config: fixture("formats/config-1.json"), baseline: path });
  expect(report).toMatchObject({ passed: true, files: [fixture("formats/graph-1.json")], accepted: 4 });
  expect(JSON.parse(readFileSync(path, "utf8")).version).toBe(format);
  expect(report.remarks.some((remark) => remark.includes("at any amount"))).toBe(format === 1);
});
