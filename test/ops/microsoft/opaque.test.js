/** A vendor's node in a form that tgc does not know. */
import { describe, expect, test } from "vitest";
import { AnalysableModel as Model } from "../../../src/analysis/index.ts";
import { initializerOp } from "../../../src/graph/op.ts";
import { compile, InvalidModelError, load, optimize, Tensor, toOnnx, UnsupportedError } from "../../../src/index.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { createOp } from "../../../src/ops/registry.ts";
import { Weight } from "../../../src/tensor/weight.ts";

/** One node on constants, which `optimize` would fold if it knew their meaning. */
function modelOf({ domain = "com.microsoft", type = "Gelu", dtypes = ["float32"], attributes = {}, outputs = 1 }) {
  const version = domain === "" ? 21 : 1;
  const model = new Model({
    opsets: [
      ["", 21],
      ["com.microsoft", 1],
    ],
  });
  const inputs = dtypes.map((dtype, slot) => {
    const weight = Weight.of(Tensor.from([slot, 2], [2], dtype));
    return model.addNode(`c${slot}`, initializerOp({ weight }), [], [`c${slot}`]).output();
  });
  const op = createOp({ domain, type, version, attributes: new Map(Object.entries(attributes)) });
  const names = ["y", "z"].slice(0, outputs);
  const node = model.addNode("n", op, inputs, names);
  for (const [slot, name] of names.entries()) model.addOutput(name, node.output(slot));
  return model;
}

const novelty = { novelty: { kind: "int", value: 1 } };

describe.each([
  ["attribute", { attributes: novelty }, 'no attribute "novelty"'],
  ["input", { dtypes: ["float32", "float32"] }, "2 inputs"],
  ["output", { outputs: 2 }, "2 outputs"],
  ["type", { dtypes: ["int32"] }, "is int32"],
  ["mix of types", { type: "BiasGelu", dtypes: ["float16", "float32"] }, "float16 meets float32"],
  ["form without an input", { type: "BiasGelu" }, "input B is missing"],
  [
    "attribute in the standard domain",
    { domain: "", type: "SimplifiedLayerNormalization", dtypes: ["float32", "float32"], attributes: novelty },
    '"novelty"',
  ],
  [
    "attribute value",
    {
      type: "FusedGemm",
      dtypes: ["float32", "float32"],
      attributes: { activation: { kind: "string", value: "Novel" } },
    },
    '"Novel"',
  ],
])("an unknown %s", (_, form, message) => {
  const describeNode = (model) => {
    const { op, inputs, outputs } = model.nodes.find(({ name }) => name === "n");
    return [op.type, Object.fromEntries(op.attributes), inputs.length, outputs.length];
  };

  test("survives optimising and saving", async () => {
    const { model } = optimize(modelOf(form));
    expect(describeNode(await load(toOnnx(model)))).toEqual(describeNode(modelOf(form)));
  });

  test("is refused by name when the model runs", async () => {
    for (const engine of ["reference", "wasm"])
      await expect(compile(modelOf(form), { engine })).rejects.toThrow(message);
    expect(() => interpret(modelOf(form), [])).toThrow(UnsupportedError);
  });
});

test("a standard op with an unknown attribute is invalid, and so is a vendor's op on shapes that do not fit", () => {
  expect(() => optimize(modelOf({ domain: "", attributes: novelty }))).toThrow(InvalidModelError);
  expect(() => optimize(modelOf({ type: "FusedGemm", dtypes: ["float32", "float32"] }))).toThrow(InvalidModelError);
});
