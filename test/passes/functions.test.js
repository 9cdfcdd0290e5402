import { expect, test } from "vitest";
import { countOps } from "../../passes/census.ts";
import { optimize } from "../../passes/optimize.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { CONDITION, localFunction, localOp, put, putIf, rawModel } from "../support/nesting.js";
import { assertSameResults, opCounts, rewritten } from "../support/rules.js";

const applying = (name, op, options) => localFunction(name, (m, p) => put(m, "inner", op, p), options);
const calling = (functions, ops, options) =>
  rawModel({ x: [2, 3] }, (m, x) => ops.map((op) => put(m, "call", op, x)), { functions, ...options });
const types = (model) => model.nodes.map(({ op }) => op.type).slice(1);

test("nested calls pass their attributes on, and the functions and their domain go", () => {
  const refer = (name) => ({ kind: "reference", value: { name } });
  const float = (value) => ({ kind: "float", value });
  const leaky = { ...makeOp("LeakyRelu", {}, 21), attributes: new Map([["alpha", refer("slope")]]) };
  const functions = [
    applying("Outer", localOp("Inner", { slope: refer("k") }), { attributes: { k: undefined } }),
    applying("Inner", leaky, { attributes: { slope: float(0.25) } }),
  ];
  const model = rewritten(calling(functions, [localOp("Outer", { k: float(0.5) }), localOp("Outer")]).analyse());
  expect(model.outputs.map(({ outlet }) => model.node(outlet.node).op.attributes.get("alpha").value)).toEqual([
    0.5, 0.25,
  ]);
  expect([model.functions, [...model.opsets.keys()]]).toEqual([[], [""]]);
});

test("a call in a body is inlined", () => {
  const call = (body, x) => put(body, "call", localOp("F"), x);
  const functions = [applying("F", "Neg")];
  const source = rawModel({ c: CONDITION, x: [2] }, (m, c, x) => putIf(m, c, [x], call, (_, x) => x), { functions });
  const { model } = optimize(source);
  expect(model.functions).toEqual([]);
  assertSameResults(model, source, [Tensor.scalar(true), Tensor.from([1, 2])]);
});

test("a function of another opset is inlined only if its ops mean the same there", () => {
  const functions = [applying("Old", "Softmax", { opset: 11 }), applying("Same", "Neg", { opset: 13 })];
  const model = rewritten(calling(functions, [localOp("Old"), localOp("Same"), "Neg"]).analyse());
  expect([types(model).sort(), model.functions.map(({ name }) => name)]).toEqual([["Neg", "Old"], ["Old"]]);
  expect(model.opsets.has("local")).toBe(true);
});

test("the model imports what inlined nodes need, at one version", () => {
  const vendor = (name, version) =>
    applying(
      name,
      { ...localOp("Mystery"), domain: "vendor", version },
      {
        opsets: [
          ["vendor", version],
          ["idle", 1],
        ],
      },
    );
  const { model } = optimize(calling([vendor("F", 3), vendor("G", 4)], [localOp("F"), localOp("G")]));
  expect(types(model).sort()).toEqual(["G", "Mystery"]);
  expect(Object.fromEntries(model.opsets)).toEqual({ "": 21, local: 1, vendor: 3 });
});

test("the census counts a function once for each call, and refuses recursion", () => {
  const twice = (name, op) => localFunction(name, (m, p) => put(m, "b", op, put(m, "a", op, p)));
  expect(opCounts(calling([twice("F", localOp("G")), twice("G", "Neg")], [localOp("F")]))).toEqual({ Neg: 4 });
  const endless = calling([twice("F", localOp("F"))], [localOp("F")]);
  for (const use of [countOps, optimize]) expect(() => use(endless)).toThrow('recursive, but "F" calls "F"');
});
