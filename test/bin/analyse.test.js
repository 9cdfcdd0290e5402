import { readFileSync } from "node:fs";
import onnxProto from "onnx-proto";
import { expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { buildModel } from "../support/graphs.js";
import { DIGITS, saved, tgc, tgcJson } from "./process.js";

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
