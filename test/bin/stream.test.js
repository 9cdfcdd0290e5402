import { join } from "node:path";
import { expect, test } from "vitest";
import { load } from "../../src/index.ts";
import { fixture, refusal, saved, scratch, tgcJson } from "./process.js";

const MODEL = fixture("filter/model.json");

test("it writes a model that takes chunks, with the other sizes set", async () => {
  const path = join(scratch(), "step.json");
  const report = tgcJson("stream", MODEL, "--set", "batch=2", "--along", "T", "--chunk", "4", "-o", path);
  expect(report).toMatchObject({ output: { path }, outputs: { y: { axis: 2, delay: 1 } }, notes: [] });
  const model = (await load(path)).analyse();
  expect(model.inputs.map(({ name }) => name)).toEqual(["x", ...report.states]);
  expect(model.fact(model.findOutlet("y")).shape).toEqual([2, 1, 4]);
});

test("it does not write over the original", async () => {
  const path = await saved(await load(MODEL));
  const flags = ["--set", "batch=1", "--along", "T", "--chunk", "4", "-o", path];
  expect(refusal("stream", path, ...flags)).toContain("name another output");
});

test("it says which size is still to be set", () => {
  const path = join(scratch(), "step.onnx");
  expect(refusal("stream", MODEL, "--along", "T", "--chunk", "4", "-o", path)).toContain("--set batch=1");
});
