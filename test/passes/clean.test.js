import { describe, expect, test } from "vitest";
import { removeDead } from "../../passes/clean/dead.ts";
import { mergeEqual } from "../../passes/clean/equal.ts";
import { removeIdentity } from "../../passes/clean/identities.ts";
import { optimize, rewrite } from "../../passes/optimize.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { buildModel } from "../support/graphs.js";
import { CONDITION, localOp, put, putIf, rawModel } from "../support/nesting.js";
import { opCounts, rewritten } from "../support/rules.js";

test("an Identity counts only where two public names meet", () => {
  const source = buildModel({ x: [2] }, (g, { x }) => {
    const neg = g.op("Neg", [g.op("Identity", [x])]);
    return [x, neg, neg].map((y) => g.op("Identity", [y]));
  });
  expect(opCounts(rewritten(source, [removeIdentity]))).toEqual({ Neg: 1, Identity: 2 });
});

test("dead nodes go, and unread inputs stay", () => {
  const source = rawModel({ x: [2], z: [2] }, (m, x, z) => {
    put(m, "last", "Abs", put(m, "first", "Neg", z));
    return put(m, "live", "Relu", x);
  });
  const { model, report } = optimize(source, { passes: [removeDead] });
  expect(report.patches.flatMap(({ removed }) => removed)).toEqual(["Abs", "Neg"]);
  expect(model.inputs.map(({ name }) => name)).toEqual(["x", "z"]);
});

describe("merging equal nodes", () => {
  const outlets = (model) => new Set(model.outputs.map(({ outlet }) => outlet)).size;
  const distinct = (source) => outlets(optimize(source, { passes: [mergeEqual] }).model);
  const leaky = (g, x, alpha) => g.op("LeakyRelu", [x], { alpha });

  test.each([
    ["through Identity", 1, (g, { x }) => [g.op("Neg", [x]), g.op("Neg", [g.op("Identity", [x])])]],
    ["commuted operands", 1, (g, { x, z }) => [g.op("Mul", [x, z]), g.op("Mul", [z, x])]],
    ["a default that is written out", 1, (g, { x }) => [leaky(g, x), leaky(g, x, 0.01)]],
    ["equal constants, then their readers", 1, (g, { x }) => [g.op("Add", [x, 2]), g.op("Add", [x, 2])]],
    ["not swapped operands of Sub", 2, (g, { x, z }) => [g.op("Sub", [x, z]), g.op("Sub", [z, x])]],
    ["not another attribute", 2, (g, { x }) => [leaky(g, x), leaky(g, x, 0.02)]],
    ["not 0 and -0", 2, (g, { x }) => [g.op("Div", [x, 0]), g.op("Div", [x, -0])]],
  ])("%s", (_, count, build) => {
    expect(outlets(rewritten(buildModel({ x: [3], z: [3] }, build), [mergeEqual]))).toBe(count);
  });

  test.each([makeOp("RandomUniformLike", {}, 21), localOp("Mystery")])("never $type", (op) => {
    expect(distinct(rawModel({ x: [2] }, (m, x) => [put(m, "a", op, x), put(m, "b", op, x)]))).toBe(2);
  });

  test("in a body, once what it captures has been merged", () => {
    const sum = (body, a, b) => put(body, "sum", "Add", put(body, "a", "Abs", a), put(body, "b", "Abs", b));
    const build = (m, c, x) => putIf(m, c, [put(m, "p", "Neg", x), put(m, "q", "Neg", x)], sum, sum);
    const { model } = optimize(rawModel({ c: CONDITION, x: [2] }, build), { passes: [mergeEqual] });
    expect(opCounts(model)).toEqual({ Neg: 1, If: 1, Abs: 2, Add: 2 });
  });

  test("large weights are read in full only when their samples agree", () => {
    const SIZE = 1 << 20;
    let bytesRead = 0;
    const weight = (mark) => {
      const bytes = new Uint8Array(SIZE).fill(1, mark, mark + 1);
      return Weight.ofBytes("uint8", [SIZE], (offset, length) => {
        bytesRead += length;
        return bytes.subarray(offset, offset + length);
      });
    };
    const marked = (...marks) => rawModel({}, (m) => marks.map((mark) => m.addConstant("w", weight(mark))));
    expect(distinct(marked(0, 1, SIZE - 1))).toBe(3);
    expect(bytesRead).toBeLessThan(1000);
    expect(distinct(marked(5000, 5001, 5000))).toBe(2);
  });

  test("a node is compared with few others, however many read one outlet", () => {
    const source = rawModel({ x: [1] }, (m, x) => [
      ...range(4000).map((i) => put(m, "", makeOp("LeakyRelu", { alpha: i % 2000 }, 21), x)),
      ...range(2000).map((i) => m.addConstant("c", Tensor.scalar(i))),
    ]);
    let comparisons = 0;
    const copy = source.clone();
    copy.computeSame = (a, b) => ++comparisons && source.computeSame(a, b);
    rewrite(copy, [{ name: "merge", rules: [mergeEqual] }]);
    expect([outlets(copy), comparisons]).toEqual([4000, 2000]);
  });
});
