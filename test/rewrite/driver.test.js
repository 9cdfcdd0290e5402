import { expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { Analysis } from "../../src/analysis/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { Driver } from "../../src/rewrite/driver.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { CONDITION, localOp, put, putIf, rawModel } from "../support/nesting.js";
import { assertSameResults, opCounts } from "../support/rules.js";

const on = (type, name, rewrite) => rule({ name, exact: true, on: [type], rewrite });
const swap = (from, to) => on(from, `${from}-to-${to}`, (node, p) => p.replace(node, p.op(to, [node.input()])));
const cancelNegs = on("Neg", "cancel-negs", (outer, patch) => {
  const inner = patch.producer(outer, 0, "Neg");
  return inner && patch.replace(outer, inner.input());
});

const chain = (model, x, ...ops) => ops.reduce((y, op, index) => put(model, `n${index}`, op, y), x);
const modelOf = (...ops) => rawModel({ x: ["n", 3] }, (m, x) => chain(m, x, ...ops));

test("patches are numbered and recorded, and the source stays as it was", () => {
  const source = modelOf("Neg", "Identity", "Neg", "Abs");
  const { model, report } = optimize(source, { passes: [cancelNegs, swap("Abs", "Relu")] });
  expect(report.patches).toEqual([
    { number: 1, rule: "cancel-negs", node: "n2", op: "Neg", added: [], removed: ["Neg", "Identity", "Neg"] },
    { number: 2, rule: "Abs-to-Relu", node: "n3", op: "Abs", added: ["Relu"], removed: ["Abs"] },
  ]);
  expect([opCounts(model), opCounts(source)]).toEqual([{ Relu: 1 }, { Neg: 2, Identity: 1, Abs: 1 }]);
  expect(model.outlet(model.outputs[0].outlet).name).toBe("n3");
});

test("an earlier pass runs again on what a later one made", () => {
  const { model } = optimize(modelOf("Neg", "Abs", "Relu"), { passes: [cancelNegs, swap("Abs", "Neg")] });
  expect(opCounts(model)).toEqual({ Relu: 1 });
});

test("a patch that contradicts a fact is refused", () => {
  const { model, report } = optimize(modelOf("Neg"), { passes: [swap("Neg", "Shape")] });
  const reason = "it would replace float32[n, 3] by int64[2]";
  expect(report.refusals).toEqual([{ rule: "Neg-to-Shape", node: "n0", reason }]);
  expect(opCounts(model)).toEqual({ Neg: 1 });
});

test("a cycle of rules is stopped, and they are named", () => {
  const passes = [{ name: "swaps", rules: [cancelNegs, swap("Neg", "Abs"), swap("Abs", "Neg")] }];
  expect(() => optimize(modelOf("Neg"), { passes })).toThrow("undoing each other: Abs-to-Neg, Neg-to-Abs");
});

test("a rule declines by reading an unknown fact, or by staging an op that the opset lacks", () => {
  const needsShape = on("Neg", "needs-shape", (node, p) => p.shape(node.input()) && p.replace(node, node.input()));
  const passes = [needsShape, swap("Neg", "Swish")];
  expect(optimize(modelOf(localOp("Mystery"), "Neg"), { passes }).report.patches).toEqual([]);
});

const building = (build) => on("Neg", "mine", (node, p) => p.replace(node, build(p, node.input(), node)));

test.each([
  ["an op", building((p, x) => p.op("Rleu", [x])), 'there is no operator "Rleu"; did you mean "Relu"?'],
  ["a vendor's op", building((p, x) => p.op("com.microsoft.Gleu", [x])), 'did you mean "com.microsoft.Gelu"?'],
  ["an op made apart", building((p, x) => p.add(makeOp("Rleu"), [x])[0]), 'did you mean "Relu"?'],
  ["an attribute", building((p, x) => p.op("Elu", [x], { alhpa: 1 })), 'no attribute "alhpa"; did you mean "alpha"?'],
  ["an attribute of an op that the opset lacks", building((p, x) => p.op("Swish", [x], { alhpa: 1 })), '"alpha"?'],
  ["an attribute's type", building((p, x) => p.op("Softmax", [x], { axis: "last" })), "must be of type int"],
  ["a mode", building((p, x) => p.op("Gelu", [x], { approximate: "tnah" })), "it can be none, tanh"],
  ["a missing attribute", building((p, x) => p.op("Concat", [x])), "Concat needs the attribute axis"],
  ["too few inputs", building((p, x) => p.op("Add", [x])), "Add needs the input B"],
  ["too many inputs", building((p, x) => p.op("Relu", [x, x])), "Relu takes at most 1 inputs, but is given 2"],
  ["too many outputs", building((p, x) => p.ops("Relu", [x], {}, 2)[0]), "at most 1 outputs"],
  ["a producer", building((p, _, node) => p.producer(node, 0, "Sofmax")?.input()), 'did you mean "Softmax"?'],
  ["an offer", building((p, x) => (p.offers("Gleu") ? x : undefined)), 'did you mean "Gelu"?'],
  ["a required read", building((p, x) => p.read(p.maker(x)).ints("axes") && x), 'did you mean "axis"?'],
  ["an optional read", building((p, x) => p.read(p.maker(x)).int("axsi", 1) && x), 'did you mean "axis"?'],
  ["a constant", building((p) => p.constant(Tensor.from([1], [2]))), "[2]"],
  ["its result", on("Neg", "mine", (node, p) => p.op("Abs", [node.input()])), "it must return a patch"],
  ["`on`", on("Ngeg", "mine", () => {}), 'there is no operator "Ngeg"; did you mean "Neg"?'],
  ["the domain in `on`", on("com.microsft.Gelu", "mine", () => {}), 'did you mean "com.microsoft.Gelu"?'],
])("a mistake in %s is an error that names the rule", (_, mistaken, message) => {
  const run = () => optimize(modelOf("Softmax", "Neg"), { passes: [mistaken] });
  expect(run).toThrow(/^rule "mine"/);
  expect(run).toThrow(message);
});

test.each([
  ["an attribute of an older opset", building((p, x) => p.op("Relu", [x], { consumed_inputs: [0] }))],
  ["an op of a newer opset", building((p, x) => p.op("Attention", [x, x, x]))],
  ["a domain that is not imported", building((p, x) => p.op("com.microsoft.Gelu", [x]))],
  ["a custom op that this model lacks", on("my.company.Special", "mine", () => {})],
  ["a question about another op's attribute", building((p, x) => (p.read(p.maker(x)).has("axes") ? x : undefined))],
])("%s is a silent decline", (_, declining) => {
  const { report } = optimize(modelOf("Softmax", "Neg"), { passes: [declining] });
  expect([report.patches, report.refusals]).toEqual([[], []]);
});

test("a node that contradicts its inputs is refused, with the reason", () => {
  const { report } = optimize(modelOf("Neg"), { passes: [building((p, x) => p.op("Add", [x, Tensor.scalar(1n)]))] });
  expect(report.refusals).toEqual([
    { rule: "mine", node: "n0", reason: expect.stringContaining("float32 meets int64") },
  ]);
});

test("a rule that picks a node by its name ends, although the new node has that name too", () => {
  const lastAxis = on("Softmax", "mine", (node, p) =>
    node.name === "n0" ? p.replace(node, p.op("Softmax", [node.input()], { axis: 1 })) : undefined,
  );
  expect(optimize(modelOf("Softmax", "Softmax"), { passes: [lastAxis] }).report.patches).toHaveLength(1);
});

test("a bug in a rule is not taken for a decline", () => {
  expect(() => optimize(modelOf("Neg"), { passes: [on("Neg", "buggy", (node) => node.no.such)] })).toThrow(TypeError);
});

test("the driver stops at its limit", () => {
  const model = modelOf("Abs", "Abs", "Abs").analyse();
  new Driver(model, new Analysis(), 2).toFixedPoint([{ name: "swap", rules: [swap("Abs", "Relu")] }]);
  expect(opCounts(model)).toEqual({ Relu: 2, Abs: 1 });
});

test("rules run in nested bodies, and what those no longer capture goes", () => {
  const source = rawModel({ c: CONDITION, x: [2] }, (m, c, x) => {
    const shapeOnly = (body, _, x, like) => put(body, "same", "Reshape", x, put(body, "shape", "Shape", like));
    const negs = (last) => (body, x) => chain(body, x, "Neg", "Neg", last);
    const nested = (body, c, x) => putIf(body, c, [x], negs("Abs"), negs("Sign"));
    return putIf(m, c, [c, x, put(m, "like", "Relu", x)], nested, shapeOnly);
  }).analyse();
  const { model } = optimize(optimize(source, { passes: [cancelNegs] }).model);
  expect(opCounts(model)).toEqual({ If: 2, Abs: 1, Sign: 1, Identity: 1 });
  for (const c of [true, false]) assertSameResults(model, source, [Tensor.scalar(c), Tensor.from([1, -2])]);
});

test("what holds only in a loop's first iteration is not folded into its body", () => {
  const body = rawModel({ i: undefined, go: undefined, state: undefined }, (m, _, go, state) => [
    go,
    put(m, "doubled", makeOp("Concat", { axis: 0 }, 21), state, state),
    put(m, "size", "Shape", state),
  ]);
  const source = rawModel({}, (m) => {
    const [count, start] = [Tensor.scalar(3n), Tensor.from([1])].map((value) => m.addConstant("c", value));
    const loop = m.addNode("loop", makeOp("Loop", { body }, 21), [count, undefined, start], ["last", "sizes"]);
    return loop.output(1);
  });
  expect([...interpret(optimize(source).model, [])[0].data]).toEqual([1n, 2n, 4n]);
});
