import { expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { createOp } from "../../src/ops/registry.ts";
import { factData, formatFacts } from "../../src/report/facts.ts";
import { formatOptimization } from "../../src/report/optimization.ts";
import { formatSummary, summarise } from "../../src/report/summary.ts";
import { formatBytes, table } from "../../src/report/text.ts";
import { formatValues, valuesData } from "../../src/report/values.ts";
import { nearest } from "../../src/suggest.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";

const PLAIN = { bold: String, dim: String, red: String, green: String, yellow: String };

test("a table is aligned by the text, whatever paints it", () => {
  const rows = [
    [["ab", (text) => `<${text}>`], "1"],
    ["abcd", "100"],
  ];
  expect(table(rows, "lr")).toEqual(["<ab>      1", "abcd  100"]);
});

test("sizes take the unit that suits them", () => {
  expect([0, 999, 1000, 999_960, 5e9].map(formatBytes)).toEqual(["0 B", "999 B", "1.0 kB", "1.0 MB", "5.0 GB"]);
});

test("only a near name is suggested", () => {
  const guesses = ["Batch", "bacth", "input_id", "width", "y"].map((name) =>
    nearest(name, ["x", "batch", "input_ids"]),
  );
  expect(guesses).toEqual(["batch", "batch", "input_ids", undefined, undefined]);
});

test("what is unknown of a fact is null", () => {
  const shape = [1, "batch size", D.parse("2*seq + 1"), D.add(D.fresh("unknown"), 1)];
  expect(factData(Fact.tensor("int8", shape))).toEqual({
    dtype: "int8",
    shape: [1, "`batch size`", "2*seq + 1", null],
  });
  expect(factData(Fact.unknown)).toEqual({ dtype: null, shape: null });
});

test("the listing shows sizes that flow as values", () => {
  const model = buildModel({ x: ["n", 3] }, (g, { x }) => g.op("Shape", [x]));
  expect(formatFacts(model, PLAIN).split("\n")).toEqual([
    "Shape n_Shape",
    "  in   x        float32[n, 3]",
    "  out  n_Shape  int64[2] = [n, 3]",
  ]);
});

test("the summary counts weights, open facts and unsupported ops", () => {
  const mystery = createOp({ domain: "acme", type: "Mystery", version: 1, attributes: new Map() });
  const build = (g, { x }) => g.add(mystery, g.add(mystery, [g.op("MatMul", [x, Tensor.zeros([3, 500])])]));
  const text = formatSummary(summarise(buildModel({ x: ["n", 3] }, build, { opsets: [["acme", 1]] })), PLAIN);
  expect(text).toContain("Opsets   ai.onnx 21, acme 1");
  expect(text).toContain("1,500 values in 1 tensor, 6.0 kB");
  expect(text).toContain("1 of 3 tensors resolved (33.3%)");
  expect(text).toContain("Nodes (3)\n  acme.Mystery  2\n  MatMul        1");
  expect(text).toContain("Unsupported\n  acme.Mystery  2 nodes  tgc does not know this operator");
});

test("the before-and-after table has the ops of both sides", () => {
  const [before, after] = [
    { Relu: 1, Add: 2, MatMul: 2 },
    { Relu: 1, Gemm: 2 },
  ].map((ops) => new Map(Object.entries(ops)));
  const [input, output] = [2500, 2000].map((bytes) => ({ path: "m.onnx", dataFiles: [], bytes, weightBytes: 800 }));
  expect(formatOptimization({ input, output, report: { before, after } }, PLAIN).split("\n")).toEqual([
    "Op       Before   After  Change",
    "Add           2       0      -2",
    "MatMul        2       0      -2",
    "Relu          1       1",
    "Gemm          0       2      +2",
    "",
    "Nodes         5       3      -2",
    "Weights   800 B   800 B",
    "File     2.5 kB  2.0 kB  -500 B",
  ]);
});

test.each([
  [Tensor.from([0.1, -0, Number.NaN, 1.5e-5, 16777216]), "y: float32[5]\n  0.1, -0, NaN, 1.5e-5, 16777216"],
  [Tensor.zeros([11], "int64"), `y: int64[11]\n  ${"0, ".repeat(10)}…`],
  [Tensor.from([1, 2, 3, 4], [2, 2]).transpose([1, 0]), "y: float32[2, 2]\n  1, 3, 2, 4"],
  [Tensor.zeros([0, 3]), "y: float32[0, 3]"],
  [Tensor.from(["a\n"]), 'y: string[1]\n  "a\\n"'],
  [{ kind: "sequence", items: [Tensor.from([true])] }, "y: sequence of 1\n  bool[1]\n    true"],
  [{ kind: "map", keys: Tensor.from([3n]), values: Tensor.from([0.5]) }, "y: map of 1\n  3: 0.5"],
  [{ kind: "optional" }, "y: optional(none)"],
])("a value is shown with its first elements: %#", (value, text) => {
  expect(formatValues(new Map([["y", value]]), PLAIN)).toBe(text);
});

test("numbers that JSON cannot hold are given as text", () => {
  const first = (values) => valuesData(new Map([["y", Tensor.from(values)]])).get("y").first;
  expect(first([2n ** 60n + 1n, 3n])).toEqual(["1152921504606846977", 3]);
  expect(first([Number.NaN, -Infinity, 0.5])).toEqual(["NaN", "-Infinity", 0.5]);
});
