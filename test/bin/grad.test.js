import { join } from "node:path";
import { expect, test } from "vitest";
import { load } from "../../src/index.ts";
import { DIGITS, refusal, scratch, tgcJson } from "./process.js";

test("it writes a model with the new input and outputs", async () => {
  const path = join(scratch(), "grad.onnx");
  const report = tgcJson("grad", DIGITS, "--of", "probabilities", "--wrt", "image", "-o", path);
  expect(report).toMatchObject({ output: { path }, seed: "grad_probabilities", gradients: ["grad_image"] });
  const model = (await load(path)).analyse();
  expect(model.inputs.map(({ name }) => name)).toEqual(["image", "grad_probabilities"]);
  expect(model.fact(model.findOutlet("grad_image")).shape).toEqual(model.fact(model.findOutlet("image")).shape);
});

test("a mistyped name gets a suggestion", () => {
  expect(refusal("grad", DIGITS, "--wrt", "imgae", "-o", join(scratch(), "grad.onnx"))).toContain('mean "image"?');
});
