import { join } from "node:path";
import { expect, test } from "vitest";
import { load } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";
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

test("a dynamic batch combines with another opset, new names and external weights", async () => {
  const source = buildModel({ x: [1, 4, 8] }, (g, { x }) =>
    g.op("HardSwish", [g.op("MatMul", [g.op("Reshape", [x, [1, 32]]), seededTensor([32, 16])])]),
  );
  const path = join(scratch(), "all.onnx");
  const flags = ["--dynamic-batch", "N", "--opset", "11", "--rename", "x=image,N=rows", "--weights", "external"];
  const { batch, output } = tgcJson("convert", await saved(source), ...flags, "-o", path);
  expect([batch.inputs, output.dataFiles.length]).toEqual([{ image: 0 }, 1]);
  const result = await load(path);
  expect([result.opsets.get(""), result.inputs[0].type.shape[0].value]).toEqual([11, "rows"]);
  const rows = seededTensor([3, 4, 8]);
  assertClose(interpret(result, [rows])[0].slice(0, 2, 1), interpret(source, [rows.slice(0, 2, 1)])[0], { atol: 1e-5 });
});
