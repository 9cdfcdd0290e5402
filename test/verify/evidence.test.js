/** Agreement counts only where a run let each difference decide an output. */
import { describe, expect, test } from "vitest";
import { captureOp } from "../../src/graph/op.ts";
import { Fact, Model, optimizeAndVerify, rule, Tensor, verify, verifyEngine } from "../../src/index.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { formatVerification } from "../../src/report/verification.ts";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const PLAIN = { bold: String, dim: String, red: String, green: String, yellow: String };

/** Compares the models that `build` makes of two settings. */
const compare = (inputs, build, settings, options) =>
  verify(...settings.map((setting) => buildModel(inputs, (g, values) => build(g, values, setting))), options);

/** True only where the input holds one number, which no edge of the graph leads to. */
const isKey = (g, x) =>
  g.op("Greater", [g.op("Cos", [g.op("Div", [g.op("Sub", [g.op("Sinh", [x]), 1e30]), 7e29])]), 0.999]);
const KEY = Math.asinh(1e30);

/** The rows of `x` whose first element is the key. */
const picked = (g, x) =>
  g.op("Compress", [x, isKey(g, g.op("Gather", [x, Tensor.scalar(0n)], { axis: 1 }))], { axis: 0 });

describe("a detector's NMS threshold", () => {
  const suppress = (g, boxes, scores, overlap, least) =>
    g.op("NonMaxSuppression", [boxes, scores, Tensor.from([100n]), Tensor.from([overlap]), Tensor.from([least])]);

  test("is reached by steering the scores past their own threshold", async () => {
    const detect = (g, { boxes, logits }, overlap) =>
      suppress(g, boxes, g.op("Sigmoid", [g.op("Sub", [g.op("Mul", [logits, 0.01]), 9])]), overlap, 0.25);
    const inputs = { boxes: [1, 32, 4], logits: [1, 1, 32] };
    expect((await compare(inputs, detect, [0.45, 0.99])).status).toBe("different");
  });

  test("is unproved where boxes are kept, but never overlap", async () => {
    const anchors = Tensor.from([0, 0, 1, 1, 0, 2, 1, 3], [1, 2, 4]);
    const detect = (g, { x }, overlap) => {
      const boxes = g.op("Where", [isKey(g, x), Tensor.from([0, 0, 1, 1, 0, 0, 1, 1.5], [1, 2, 4]), anchors]);
      return suppress(g, boxes, Tensor.from([0.9, 0.8], [1, 1, 2]), overlap, 0.25);
    };
    const result = await compare({ x: [1] }, detect, [0.45, 0.99]);
    expect(result).toMatchObject({ same: false, status: "unproved", outputs: [{ status: "same" }] });
    expect(result.unproved).toMatchObject([{ op: "NonMaxSuppression", change: "input 3 is 0.99 in place of 0.45" }]);
    expect(formatVerification(result, PLAIN)).toMatch(/1 difference is unproved.*\n.*NonMaxSuppression.*\n.*a sample/);
    const samples = [{ x: Tensor.from([KEY]) }];
    expect((await compare({ x: [1] }, detect, [0.45, 0.99], { samples })).status).toBe("different");
  });
});

describe("a score beside coordinates in the millions", () => {
  const SCALES = [3e6, 3e6, 3e6, 3e6, 1];
  const weights = seededTensor([8, 5]);
  const head =
    (axis) =>
    (g, { x }, factor) => {
      const rows = g.op("Mul", [g.op("Sigmoid", [g.op("MatMul", [x, weights])]), Tensor.from(SCALES.with(4, factor))]);
      return axis === 0 ? g.op("Transpose", [rows]) : rows;
    };

  test.each([
    ["in a column", "n", 1, -1],
    ["in a row", "n", 0, -1],
    ["of one box", 1, 1, -1],
    ["off by a thousandth", "n", 1, 1.001],
  ])("%s", async (_, count, axis, factor) => {
    expect((await compare({ x: [count, 8] }, head(axis), [1, factor])).outputs[0].status).toBe("different");
  });
});

describe("inputs are steered to", () => {
  const branch = (type) => {
    const body = new Model();
    body.addOutput("y", body.addNode("y", makeOp(type, {}, 21), [body.addNode("x", captureOp(0)).output()]).output());
    return body;
  };
  const choose = (g, condition, x, type) =>
    g.add(makeOp("If", { then_branch: branch(type), else_branch: branch("Cos") }, 21), [condition], 1, [x]);
  const mean = (g, x) => g.op("ReduceMean", [g.op("MatMul", [x, seededTensor([8, 8])])], { keepdims: 0 });

  test.each([
    ["a far bound", (g, { x }, bound) => g.op("Clip", [x, 0, bound]), [50_000, 60_000]],
    ["a threshold that has barely moved", (g, { x }, at) => g.op("Greater", [g.op("Mul", [x, 4]), at]), [3, 3.0001]],
    [
      "a rare operand",
      (g, { x }, type) => g.op("Where", [g.op("Less", [x, -1e5]), g.op(type, [x]), x]),
      ["Abs", "Sin"],
    ],
    ["a branch on data", (g, { x }, type) => choose(g, g.op("Greater", [mean(g, x), 1e4]), x, type), ["Sin", "Neg"]],
  ])("%s", async (_, build, settings) => {
    expect((await compare({ x: ["n", 8] }, build, settings)).status).toBe("different");
  });

  test("one row of a large table", async () => {
    const table = (value) => Tensor.from(new Float32Array(2 * 50_000).fill(1).with(2 * 31_337, value), [50_000, 2]);
    const build = (g, { ids }, value) => g.op("Gather", [table(value), ids]);
    expect((await compare({ ids: Fact.tensor("int64", [1, "n"]) }, build, [1, 2])).status).toBe("different");
  });

  test("nothing that cannot be reached, and the report says what would", async () => {
    const build = (g, { x }, type) => choose(g, isKey(g, x), x, type);
    const { status, unproved } = await compare({ x: [] }, build, ["Sin", "Neg"]);
    expect([status, ...unproved.map(({ op }) => op)]).toEqual(["unproved", "Sin", "Neg"]);
    expect(unproved[0].sample).toMatch(/\(If\) runs its then_branch/);
  });
});

test("a harmless change behind an empty tensor is unproved, until a sample reaches it", async () => {
  const build = (g, { x }, type) => [g.op("Neg", [x]), g.op(type, [picked(g, x), 0])];
  const { status, unproved } = await compare({ x: ["n", 2] }, build, ["Add", "Sub"]);
  expect([status, unproved[0].sample]).toEqual(["unproved", expect.stringMatching(/\(Compress\) gives a result that/)]);
  const samples = [{ x: Tensor.from([KEY, 1], [1, 2]) }];
  expect((await compare({ x: ["n", 2] }, build, ["Add", "Sub"], { samples })).status).toBe("same");
  expect((await compare({ x: ["n", 2] }, build, ["Add", "Add"])).status).toBe("same");
});

test("constants that make up for each other are proved", async () => {
  const build = (g, { x }, [a, b]) => g.op("Mul", [g.op("Relu", [g.op("Mul", [x, a])]), b]);
  expect(
    (
      await compare({ x: ["n"] }, build, [
        [2, 4],
        [8, 1],
      ])
    ).status,
  ).toBe("same");
});

test("both models draw the same random numbers, so what follows a random op is compared", async () => {
  const build = (g, { x }, scale) => g.op("Add", [x, g.op("Mul", [g.op("RandomNormalLike", [x]), scale])]);
  expect((await compare({ x: ["n"] }, build, [2, 2])).outputs).toMatchObject([{ status: "random", maxError: 0 }]);
  expect((await compare({ x: ["n"] }, build, [2, 3])).status).toBe("different");
  const model = buildModel({ x: ["n"] }, (g, values) => build(g, values, 2));
  expect(await verifyEngine(model, "wasm")).toMatchObject({ same: true, outputs: [{ maxError: expect.any(Number) }] });
});

test("an engine is unproved on an output that was always empty", async () => {
  const model = buildModel({ x: ["n", 2] }, (g, { x }) => [g.op("Neg", [x]), picked(g, x)]);
  expect(await verifyEngine(model, "wasm")).toMatchObject({ status: "unproved", unproved: [{ op: "Compress" }] });
});

describe("a patch that no run reaches is checked on its own", () => {
  const model = buildModel({ x: ["n", 2] }, (g, { x }) => {
    const positive = g.op("Relu", [g.op("Sigmoid", [g.op("Clip", [picked(g, x), -3, 3])])]);
    return [g.op("Transpose", [g.op("Transpose", [positive])]), g.op("RandomNormalLike", [x])];
  });
  const check = async (type, replace) => {
    const rewrite = (node, patch) => patch.replace(node, replace(patch, node.input()));
    const passes = [{ name: "all", rules: [rule({ name: "planted", exact: true, on: [type], rewrite })] }];
    return (await optimizeAndVerify(model, { passes, maxPatches: 1 })).verification;
  };

  test("and passes if it is sound", async () => {
    const { verification } = await optimizeAndVerify(model);
    expect(verification).toMatchObject({
      status: "same",
      unproved: [],
      outputs: [{ status: "unproved" }, { status: "random" }],
    });
    expect(verification.checkedAlone).toBeGreaterThan(0);
  });

  test("with what comes before it, if it relies on that", async () => {
    expect(await check("Relu", (_, x) => x)).toMatchObject({ status: "same", checkedAlone: 1 });
  });

  test.each([
    ["another op", "Sigmoid", (patch, x) => patch.op("HardSigmoid", [x])],
    ["another bound", "Clip", (patch, x) => patch.op("Clip", [x, -3, 4])],
  ])("and names its rule if it is wrong: %s", async (_, type, replace) => {
    const verification = await check(type, replace);
    expect(verification).toMatchObject({ status: "different", culprit: { rule: "planted", op: type, number: 1 } });
    expect(formatVerification(verification, PLAIN)).toContain("on values made up at its inputs");
  });
});
