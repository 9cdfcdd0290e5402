import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { load, verify } from "../../src/index.ts";
import { fixture } from "../bin/process.js";
import { body, graph, n, value } from "./graphs.js";
import { counting, project } from "./project.js";

const named = (node) => ({ ...node, name: "twice" });
const relu = n("Relu", "x", "y");
const branches = (then) =>
  graph(
    [n("Abs", "x", "t"), n("If", "c", "y", { then_branch: then, else_branch: body([n("Neg", "t", "e")], ["e"]) })],
    {
      inputs: [value("x", "float32[2]"), value("c", "bool[]")],
    },
  );

test.each([
  ["unsorted-nodes", readFileSync(fixture("faulty/unsorted_nodes.onnx"))],
  ["stale-shape", graph([relu], { outputs: [value("y", "float32[batch, 5]")] })],
  ["duplicate-node-name", graph([n("Abs", "x", "a"), n("Exp", "a", "y")].map(named))],
  ["shadowed-tensor", branches(body([n("Exp", "x", "t")], ["t"]))],
  ["outer-output", branches(body([], ["t"]))],
  ["unused-weight", graph([relu], { initializers: [counting("w", 2)] })],
  ["dead-node", graph([relu, n("Abs", "x", "spare")])],
  [
    "duplicate-weight",
    graph([n("Mul", "x a", "p"), n("Add", "p b", "y")], {
      inputs: [value("x", "float32[256]")],
      initializers: [counting("a", 256), counting("b", 256)],
    }),
  ],
  ["removable-nodes", graph([n("Identity", "x", "a"), n("Relu", "a", "y")])],
])("repairs %s, once", async (rule, model) => {
  const { at, lint } = project({ "m.onnx": model });
  const config = { rules: rule === "removable-nodes" ? {} : { "removable-nodes": "off" } };
  expect(await lint(".", { fix: true, config })).toMatchObject({
    findings: [],
    fixed: [{ rules: [rule] }],
    remarks: [],
  });
  expect((await verify(await load(model), await load(at("m.onnx")))).same).toBe(true);
  expect((await lint(".", { fix: true, config })).fixed).toEqual([]);
});

test("keeps what the config excuses", async () => {
  const { at, lint } = project({
    "m.json": graph([relu], { initializers: [counting("kept", 2), counting("spare", 3)] }),
  });
  await lint(".", { fix: true, config: { ignore: [{ tensors: ["kept"] }] } });
  const { initializers, outputs } = JSON.parse(readFileSync(at("m.json"), "utf8")).graph;
  expect([initializers, outputs]).toMatchObject([[{ name: "kept" }], [{ name: "y" }]]);
});

test.each([
  [
    "cannot be verified",
    graph([n("Magic", "x", "y", {}, { domain: "acme" }), n("Abs", "x", "spare")], { opsets: { acme: 1 } }),
  ],
  ["has a fault", graph([n("Not", "x", "y"), n("Abs", "x", "spare")])],
])("leaves a model that %s as it is, and says so", async (_, model) => {
  const { at, lint } = project({ "m.onnx": model });
  expect(await lint(".", { fix: true })).toMatchObject({
    fixed: [],
    remarks: [expect.stringContaining("was not fixed")],
  });
  expect(readFileSync(at("m.onnx"))).toEqual(model);
});

test("does not write over the model that it compares with, nor for a warning when quiet", async () => {
  const { lint } = project({ "m.onnx": graph([relu], { initializers: [counting("w", 2)] }) });
  expect((await lint(".", { fix: true, against: "m.onnx" })).fixed).toEqual([]);
  expect((await lint(".", { fix: true, quiet: true })).fixed).toEqual([]);
});
