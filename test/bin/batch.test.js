import { join } from "node:path";
import { expect, test } from "vitest";
import { load } from "../../src/index.ts";
import { buildModel } from "../support/graphs.js";
import { refusal, saved, scratch, tgcJson } from "./process.js";

test("convert makes a batch dynamic, on the axes that are stated, and refuses a node that mixes rows", async () => {
  const build = (g, { x, bias }) => g.op("Softmax", [g.op("Add", [x, bias])], { axis: 0 });
  const source = await saved(buildModel({ x: [3, 1], bias: [1, 1] }, build));
  const path = join(scratch(), "batched.onnx");
  const { batch } = tgcJson("convert", source, "--dynamic-batch", "N", "--batch-axis", "x=1,bias=none", "-o", path);
  expect(batch).toEqual({ baked: 1, inputs: { x: 1, bias: null }, outputs: { y0: 1 } });
  expect((await load(path)).outputs[0].type.shape.map(({ value }) => value)).toEqual([3, "N"]);
  expect(refusal("convert", source, "--dynamic-batch", "N", "-o", path)).toMatch(/\(Softmax\): it mixes the rows/);
});
