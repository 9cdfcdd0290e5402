import fc from "fast-check";
import { expect, test } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { inputRequirements } from "../../src/analysis/requirements.ts";
import * as D from "../../src/dims/index.ts";
import { load } from "../../src/formats/load.ts";
import { Fact } from "../../src/graph/fact.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";

const texts = (model) => inputRequirements(model.analyse()).map(({ text }) => text);
const ids = (...shape) => Fact.tensor("int64", shape);
const table = (rows) => Tensor.zeros([rows, 2]);
const sizeOf = (g, x, axis = 0) => g.op("Gather", [g.op("Shape", [x]), Tensor.scalar(BigInt(axis))]);
const count = (g, from, to) => g.op("Range", [from, to, Tensor.scalar(1n)]);

test("a table of positions bounds the sequence, and a vocabulary bounds the ids, each with its node", () => {
  const model = buildModel({ ids: ids("sequence") }, (g, { ids }) =>
    g.op("Add", [g.op("Gather", [table(30_522), ids]), g.op("Slice", [table(512), [0], g.op("Shape", [ids])])]),
  );
  expect(inputRequirements(model.analyse())).toEqual([
    { kind: "atMost", size: "sequence", value: 512, text: "sequence ≤ 512", node: "n_Add6", op: "Add" },
    {
      kind: "indices",
      input: "ids",
      least: -30_522,
      below: 30_522,
      partial: false,
      text: "values of ids below 30,522",
      node: "n_Gather1",
      op: "Gather",
    },
  ]);
});

test("of several skip connections, only the strongest divisor is stated", () => {
  const model = buildModel({ x: [1, 1, "height"] }, (g, { x }) =>
    [2, 32, 8].map((stride) => {
      const small = g.op("MaxPool", [x], { kernel_shape: [stride], strides: [stride] });
      return g.op("Concat", [x, g.op("Tile", [small, [1, 1, stride]])], { axis: 1 });
    }),
  );
  expect(texts(model)).toEqual(["height ≥ 32", "height divisible by 32"]);
});

test.each([
  ["equal axes, each pair once", { a: ["n", 1], b: ["m", 1], c: ["k", 1] }, ["m = n", "k = m"]],
  ["an axis that is pinned", { a: ["n", 1], b: [3000, 1], c: ["n", 1] }, ["n = 3,000"]],
])("%s", (_, inputs, expected) => {
  const join = (g, { a, b, c }) =>
    [
      [a, b],
      [b, c],
      [c, a],
    ].map((pair) => g.op("Concat", pair, { axis: 1 }));
  expect(texts(buildModel(inputs, join))).toEqual(expected);
});

test("an axis that broadcasts with a number may be 1", () => {
  expect(texts(buildModel({ x: ["n", 2] }, (g, { x }) => g.op("Add", [x, table(7)])))).toEqual(["n = 1 or 7"]);
});

test("a sum of sizes gets a bound of its own", () => {
  const model = buildModel({ past: ["past", 2], x: ["sequence", 2] }, (g, { past, x }) => {
    const all = g.op("Concat", [past, x], { axis: 0 });
    return g.op("Add", [all, g.op("Slice", [table(1024), [0], g.op("Shape", [all], { end: 1 })])]);
  });
  expect(texts(model)).toEqual(["past + sequence ≤ 1,024"]);
});

test("positions that are counted out and then gathered bound the sequence", () => {
  const model = buildModel({ x: ["sequence"] }, (g, { x }) =>
    g.op("Gather", [table(514), g.op("Add", [count(g, Tensor.scalar(0n), sizeOf(g, x)), 2])]),
  );
  expect(texts(model)).toEqual(["sequence ≤ 512"]);
});

test("an assumption of tgc's own is no requirement", () => {
  const model = buildModel({ x: ["n"] }, (g, { x }) => {
    const size = g.op("Mul", [g.op("Cast", [g.op("Shape", [x])], { to: 1 }), 1.5]);
    return g.op("ConstantOfShape", [g.op("Cast", [size], { to: 7 })]);
  }).analyse();
  expect(model.nodes.some(({ requirements }) => requirements.some(({ isAssumed }) => isAssumed))).toBe(true);
  expect(texts(model)).toEqual([]);
});

test.each([
  ["a cast and a reshape", (g, x) => g.op("Flatten", [g.op("Cast", [x], { to: 6 })]), ["values of x below 100"]],
  ["an offset", (g, x) => g.op("Add", [x, 2]), ["values of x below 98, and at least -102"]],
  ["a column", (g, x) => g.op("Gather", [x, Tensor.scalar(0n)], { axis: 1 }), ["some values of x below 100"]],
  ["a clamp", (g, x) => g.op("Clip", [x, 0, 99]), []],
  ["a remainder", (g, x) => g.op("Mod", [x, 100]), []],
  ["a cast that wraps", (g, x) => g.op("Cast", [g.op("Cast", [x], { to: 3 })], { to: 7 }), []],
])("indices through %s", (_, prepare, expected) => {
  const model = buildModel({ x: ids(2, 3) }, (g, { x }) => g.op("Gather", [table(100), prepare(g, x)]));
  expect(texts(model)).toEqual(expected);
});

test("each column of a tuple of indices is bounded by its own axis", () => {
  const model = buildModel({ row: ids(3, 1), column: ids(3, 1) }, (g, { row, column }) =>
    g.op("GatherND", [table(40), g.op("Concat", [row, column], { axis: 1 })]),
  );
  expect(texts(model)).toEqual(["values of row below 40", "values of column below 2"]);
});

test("the smallest table counts, unless no output needs it", () => {
  const model = buildModel({ x: ids(3) }, (g, { x }) => [50, 20, 10].map((rows) => g.op("Gather", [table(rows), x])));
  model.outputs = model.outputs.slice(0, 2);
  expect(texts(model)).toEqual(["values of x below 20"]);
});

const node = (op, inputs, output, attributes) => ({ op, inputs, outputs: [output], attributes });
const lookUp = (from) => ({ outputs: ["r"], nodes: [node("Gather", [from, "x"], "r")] });
const fromJson = (nodes) => {
  const inputs = Object.entries({ x: "int64[3]", flag: "bool[]", few: "float32[5]", many: "float32[9]" });
  const graph = { inputs: inputs.map(([name, type]) => ({ name, type })), outputs: ["y"], nodes };
  return load(new TextEncoder().encode(JSON.stringify({ version: 1, opsets: { "": 21 }, graph })));
};

test("what both branches of an If need is required, and what only one needs is not", async () => {
  const branches = (otherwise) =>
    fromJson([node("If", ["flag"], "y", { then_branch: lookUp("few"), else_branch: otherwise })]);
  expect(texts(await branches(lookUp("many")))).toEqual(["values of x below 9"]);
  expect(texts(await branches({ outputs: ["r"], nodes: [node("Neg", ["few"], "r")] }))).toEqual([]);
});

test("indices are followed into a composed op", () => {
  const build = (g, { x }) => g.op("com.microsoft.GatherND", [table(12), x]);
  expect(texts(buildModel({ x: ids(3, 1) }, build, { opsets: [["com.microsoft", 1]] }))).toEqual([
    "values of x below 12",
  ]);
});

test("a stated limit never refuses a size that the nodes accept, and with the relations it says all", () => {
  const n = D.symbol("n");
  const small = fc.integer({ min: 1, max: 9 });
  const side = fc.oneof(
    fc.integer({ min: 0, max: 300 }),
    fc.tuple(small, small, small).map(([a, b, c]) => D.mul(c, D.floorDiv(D.add(n, a - 1), b))),
    small.map((a) => D.mod(n, a + 1)),
    fc.integer({ min: 1, max: 2000 }).map((a) => D.min(n, a)),
    fc.constant(n),
  );
  const condition = fc.record({ relation: fc.constantFrom("equal", "atMost", "broadcasts"), left: side, right: side });
  const holds = ({ relation, left, right }, size) => {
    const [a, b] = [left, right].map((dim) => D.evaluate(dim, new Map([["n", size]])));
    return relation === "atMost" ? a <= b : a === b || (relation === "broadcasts" && (a === 1 || b === 1));
  };
  const permits = (limit, size) =>
    ({
      atLeast: () => size >= limit.value,
      atMost: () => size <= limit.value,
      oneOf: () => limit.values.includes(size),
      remainder: () => size < limit.from || limit.remainders.includes(size % limit.divisor),
      relation: () => holds({ ...limit, left: D.parse(limit.left), right: D.parse(limit.right) }, size),
    })[limit.kind]();
  const sizes = [...range(150), ...range(40).map((i) => 150 + 61 * i)];
  const property = (conditions) => {
    const model = new Model();
    const x = model.addInput("x", Fact.tensor("float32", ["n"]));
    model.addOutput("y", x);
    const own = conditions.filter(({ left, right }) => typeof left !== "number" || typeof right !== "number");
    model.node(x.node).requirements = own;
    const limits = inputRequirements(model);
    expect(sizes.filter((size) => limits.every((limit) => permits(limit, size)))).toEqual(
      sizes.filter((size) => own.every((each) => holds(each, size))),
    );
  };
  fc.assert(fc.property(fc.array(condition, { minLength: 1, maxLength: 3 }), property), {
    seed: 12,
    numRuns: 60,
  });
});
