import { describe, expect, test } from "vitest";
import { CONTROL_RULES, inlineDecidedIf } from "../../../passes/control/index.ts";
import { unrollLoops } from "../../../passes/control/unroll.ts";
import { isOp } from "../../../src/graph/op.ts";
import { makeOp } from "../../../src/ops/spell.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { body } from "../../ops/control/bodies.js";
import { buildModel } from "../../support/graphs.js";
import { opCounts, rewritten } from "../../support/rules.js";
import { branch, int, isLong, loop, size } from "../../support/size-graphs.js";

const SIZES = [{ n: 0 }, { n: 1 }, { n: 3 }];
const CONDITION = { Shape: 1, Gather: 1, Greater: 1 };

const simplified = (build, { sizes = SIZES, rules = [inlineDecidedIf, ...CONTROL_RULES] } = {}) =>
  rewritten(buildModel({ x: [2, "n"] }, (g, { x }) => build(g, x)).compact(), rules, sizes);

const chain =
  (...types) =>
  (g, x) =>
    types.reduce((y, type) => g.op(type, [y]), x);
const hasAtTop = (model, type) => model.nodes.some(({ op }) => isOp(op, type));

describe("an If", () => {
  const choice = (yes, no, options) => simplified((g, x) => branch(g, isLong(g, x), [x], yes, no), options);

  test("with one branch that contradicts its facts is the other", () => {
    const model = choice((g, x) => g.op("Squeeze", [x, [0]]), chain("Neg"), { sizes: [{ n: 1 }] });
    expect(opCounts(model)).toEqual({ Neg: 1 });
  });

  test("is the branch whose rank the readers take, and stays if they take both", () => {
    const widened = (g, x) => branch(g, isLong(g, x), [x], chain("Neg"), (h, y) => h.op("Unsqueeze", [y, [0]]))[0];
    const forced = simplified((g, x) => g.op("Transpose", [widened(g, x)], { perm: [1, 0] }), { sizes: [{ n: 3 }] });
    expect(opCounts(forced)).toEqual({ Neg: 1, Transpose: 1 });
    expect(opCounts(simplified((g, x) => g.op("Transpose", [widened(g, x)])))).toHaveProperty("If");
  });

  test("whose branches do the same goes", () => {
    expect(opCounts(choice(chain("Neg", "Relu"), chain("Neg", "Relu")))).toEqual({ Neg: 1, Relu: 1 });
  });

  test("keeps only what differs", () => {
    const model = choice(chain("Neg", "Relu", "Exp"), chain("Neg", "Abs", "Exp"));
    expect(opCounts(model)).toEqual({ ...CONDITION, If: 1, Neg: 1, Relu: 1, Abs: 1, Exp: 1 });
  });

  test("keeps a product with its activation", () => {
    const layer =
      (...types) =>
      (g, x) =>
        chain(...types)(g, g.op("MatMul", [Tensor.from([1, 2], [1, 2]), x]));
    expect(opCounts(choice(layer("Relu"), layer("Abs")))).toEqual({ ...CONDITION, If: 1, MatMul: 2, Relu: 1, Abs: 1 });
    const shared = choice(layer("Relu", "Neg"), layer("Relu", "Abs"));
    expect(opCounts(shared)).toEqual({ ...CONDITION, If: 1, MatMul: 1, Relu: 1, Neg: 1, Abs: 1 });
  });

  test("keeps one op on different constants apart", () => {
    const [yes, no] = [2, 3].map((factor) => (g, x) => g.op("Mul", [x, g.constant(Tensor.scalar(factor))]));
    expect(opCounts(choice(yes, no))).toEqual({ ...CONDITION, If: 1, Mul: 2 });
  });
});

describe("a Loop", () => {
  const sum = (type, count) => (g, x) =>
    loop(g, count(g, x), [x], [x], (h, _, [total], [y]) => [h.op("Add", [total, h.op(type, [y])])]);
  const [often, maybe] = [(g) => g.constant(int(9)), (g, x) => size(g, x, 1)];

  test("computes an invariant once, if it surely runs or the op cannot fail", () => {
    expect(hasAtTop(simplified(sum("Exp", often)), "Exp")).toBe(true);
    expect(hasAtTop(simplified(sum("Neg", maybe)), "Neg")).toBe(true);
    expect(hasAtTop(simplified(sum("Exp", maybe)), "Exp")).toBe(false);
  });

  test("is unrolled only where that adds no node", () => {
    expect(opCounts(simplified(sum("Exp", (g) => g.constant(int(2)))))).toEqual({ Exp: 1, Add: 2 });
    expect(opCounts(simplified(sum("Exp", often)))).toEqual({ Exp: 1, Add: 1, Loop: 1, Identity: 1 });
  });

  test("drops a state that nothing reads, but not one that another needs", () => {
    const turn = (h, _, [a, b, c]) => [h.op("Add", [a, b]), h.op("Neg", [b]), h.op("Abs", [c])];
    const model = simplified((g, x) => loop(g, often(g), [x, x, x], [], turn)[0]);
    expect(opCounts(model)).toEqual({ Loop: 1, Add: 1, Neg: 1, Identity: 1 });
  });

  test("that fills a sequence leaves none", () => {
    const turn = (h, _, [list], [y]) => [h.op("SequenceInsert", [list, y])];
    const build = (g, x) =>
      g.op("ConcatFromSequence", loop(g, g.constant(int(3)), [g.op("SequenceEmpty", [])], [x], turn), { axis: 1 });
    expect(opCounts(simplified(build))).toEqual({ Concat: 1 });
  });
});

test("a Scan is unrolled in its own directions", () => {
  const step = body(2, (h, [total, row]) => [h.op("Add", [total, row]), h.op("Sub", [total, row])]);
  const op = makeOp("Scan", { body: step, num_scan_inputs: 1, scan_input_directions: [1], scan_output_axes: [-1] }, 21);
  const model = simplified((g, x) => g.add(op, [g.op("Gather", [x, int(0)]), x], 2), {
    rules: [unrollLoops({ growth: 20 })],
  });
  expect(opCounts(model)).toEqual({ Gather: 3, Add: 2, Sub: 2, Unsqueeze: 2, Concat: 1 });
});
