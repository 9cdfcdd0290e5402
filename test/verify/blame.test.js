import { expect, test } from "vitest";
import { removeIdentity } from "../../passes/clean/identities.ts";
import { Fact, optimizeAndVerify, rule, Tensor, verifyEngine } from "../../src/index.ts";
import { formatVerification } from "../../src/report/verification.ts";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const PLAIN = { bold: String, dim: String, red: String, green: String, yellow: String };
const ROW = seededTensor([8]);

/** The suspect is the only node of its type. Harmless patches come before and after it. */
function around(build, dtype = "float32") {
  const padded = (g, x) => g.op("Identity", [g.op("Identity", [x])]);
  return buildModel({ x: Fact.tensor(dtype, ["n", "m", 8]) }, (g, { x }) => padded(g, build(g, padded(g, x))));
}

const WRONG_RULES = [
  ["Gelu as its tanh form", "Gelu", (g, x) => g.op("Gelu", [x]), (p, x) => p.op("Gelu", [x], { approximate: "tanh" })],
  [
    "another epsilon",
    "LayerNormalization",
    (g, x) => g.op("LayerNormalization", [x, ROW], { epsilon: 1e-6 }),
    (p, x) => p.op("LayerNormalization", [x, ROW], { epsilon: 1e-12 }),
  ],
  ["a constant to four digits", "Div", (g, x) => g.op("Div", [x, 6]), (p, x) => p.op("Mul", [x, 0.1667])],
  ["Clip without its upper bound", "Clip", (g, x) => g.op("Clip", [x, 0, 6]), (p, x) => p.op("Relu", [x])],
  ["another axis", "Softmax", (g, x) => g.op("Softmax", [x], { axis: 0 }), (p, x) => p.op("Softmax", [x], { axis: 1 })],
  ["a slice that is whole only when small", "Slice", (g, x) => g.op("Slice", [x, [0], [32], [1]]), (_, x) => x],
  ["a baked-in size", "Flatten", (g, x) => g.op("Flatten", [x]), (p, x) => p.op("Reshape", [x, [2, -1]])],
  ["a float16 slope", "LeakyRelu", (g, x) => g.op("LeakyRelu", [x]), (p, x) => p.op("Relu", [x]), "float16"],
  [
    "the sign of a remainder",
    "Mod",
    (g, x) => g.op("Mod", [x, 4]),
    (p, x) => p.op("Mod", [x, 4], { fmod: 1 }),
    "int32",
  ],
];

test.each(WRONG_RULES.map(([title, ...rest]) => [title, rest]))("a wrong rule is named: %s", async (_, row) => {
  const [type, build, replace, dtype] = row;
  const source = around(build, dtype);
  const suspect = source.nodes.find(({ op }) => op.type === type);
  const wrong = rule({
    name: "wrong",
    exact: false,
    on: [type],
    rewrite: (node, patch) =>
      node.name === suspect.name ? patch.replace(node, replace(patch, node.input())) : undefined,
  });
  const passes = [{ name: "all", rules: [removeIdentity, wrong] }];
  const { report, verification } = await optimizeAndVerify(source, { passes });
  expect(report.patches).toHaveLength(5);
  expect(verification).toMatchObject({ same: false, culprit: { rule: "wrong", node: suspect.label, number: 3 } });
  expect(formatVerification(verification, PLAIN)).toContain(`wrong is at fault, in patch 3 at ${suspect}`);
  expect((await optimizeAndVerify(source, { passes, skip: ["wrong"] })).verification.same).toBe(true);
});

test("an engine's first node that differs is named", async () => {
  const model = buildModel({ x: ["n", 8] }, (g, { x }) => {
    const positive = g.op("Abs", [g.op("Neg", [x])]);
    return g.op("Add", [g.op("Relu", [g.op("Erf", [positive])]), g.op("Max", [positive, Tensor.scalar(0)])]);
  });
  expect((await verifyEngine(model, "wasm")).same).toBe(true);
  // The kernels approximate Erf, which shows once nothing is tolerated.
  const { same, culprit } = await verifyEngine(model, "wasm", { atol: 0, rtol: 0 });
  expect([same, culprit.op]).toEqual([false, "Erf"]);
});
