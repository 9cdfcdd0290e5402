import { expect, test } from "vitest";
import { constant, evaluate, Feed } from "../src/builder/index.ts";
import * as tgc from "../src/index.ts";
import { DIGITS } from "./bin/process.js";

const model = await tgc.load(DIGITS);

test.each([
  ["load", (options) => tgc.load(DIGITS, options), "externaldata", "externalData"],
  ["optimize", (options) => tgc.optimize(model, options), "exakt", "exact"],
  ["listRules", (options) => tgc.listRules(options), "skips", "skip"],
  ["optimizeAndVerify", (options) => tgc.optimizeAndVerify(model, options), "sample", "samples"],
  ["verify", (options) => tgc.verify(model, model, options), "rtoll", "rtol"],
  ["verifyEngine", (options) => tgc.verifyEngine(model, "wasm", options), "seeds", "seed"],
  ["quantize", (options) => tgc.quantize(model, options), "mincosine", "minCosine"],
  ["compile", (options) => tgc.compile(model, options), "thread", "threads"],
  ["lint", (options) => tgc.lint(model, options), "configs", "config"],
  ["grad", (options) => tgc.grad(model, options), "wtr", "wrt"],
  ["toDot", (options) => tgc.toDot(model, options), "arround", "around"],
  ["toSvg", (options) => tgc.toSvg(model, options), "arround", "around"],
  ["Model", (options) => new tgc.Model(options), "opset", "opsets"],
  ["evaluate", (options) => evaluate([constant(1)], new Feed(), options), "egine", "engine"],
  ["visit", (options) => constant(1).visit(() => {}, options), "everypath", "everyPath"],
])("%s refuses a misspelt option", async (name, call, given, meant) => {
  const refusal = new tgc.InputError(`${name} has no option "${given}"; did you mean "${meant}"?`);
  await expect(async () => call({ [given]: true })).rejects.toMatchObject({
    name: refusal.name,
    message: refusal.message,
  });
});

test("save refuses any option", async () => {
  await expect(tgc.save(model, "unwritten.onnx", { externalData: true })).rejects.toThrow(
    'save has no option "externalData"',
  );
});

test("a value of the wrong kind is refused, and so are options that are no object", async () => {
  expect(() => tgc.optimize(model, { exact: "false" })).toThrow('exact of optimize must be true or false, not "false"');
  await expect(tgc.compile(model, "native")).rejects.toThrow('the options of compile must be an object, not "native"');
});

test("an option may be undefined, and a function may be given to map", async () => {
  expect(tgc.listRules({ skip: undefined })).toEqual(tgc.listRules());
  expect(await Promise.all([DIGITS].map(tgc.load))).toHaveLength(1);
});
