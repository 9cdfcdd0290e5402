import { expect, test } from "vitest";
import { load } from "../../src/index.ts";
import { differencesOf } from "../../src/verify/differences.ts";
import { GraphTree, Matching } from "../../src/verify/match.ts";
import { fixture } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

const differences = (a, b) => differencesOf(new Matching(new GraphTree(a.analyse()), new GraphTree(b.analyse())));

/** Such as "Mul → Mul: constant 1". */
function describe({ before, after, constants, attributes, isRewired }) {
  const changes = [
    ...constants.map(({ slot }) => `constant ${slot}`),
    ...attributes.map(({ name }) => name),
    ...(isRewired ? ["rewired"] : []),
  ];
  return `${before?.op.type ?? "none"} → ${after?.op.type ?? "none"}: ${changes}`;
}

test("a new export that only shifts the names differs in nothing", async () => {
  const model = await load(fixture("exports/gpt2_kv_ts17/model.onnx"));
  const renamed = model.clone();
  const { nodes } = model;
  for (const [index, node] of renamed.nodes.entries()) {
    const next = nodes[(index + 1) % nodes.length];
    node.name = next.name;
    node.outputs[0].name &&= next.outputs[0].name;
  }
  expect(differences(model, renamed)).toEqual([]);
});

test.each([
  ["a default that is spelt out", { alpha: 0.01 }, []],
  ["a constant", { factor: 3 }, ["Mul → Mul: constant 1"]],
  ["an attribute", { alpha: 0.2 }, ["LeakyRelu → LeakyRelu: alpha"]],
  ["an op", { middle: "Cos" }, ["Sin → none: ", "LeakyRelu → LeakyRelu: rewired", "none → Cos: "]],
])("%s", (_, change, expected) => {
  const build = ({ factor = 2, middle = "Sin", alpha }) =>
    buildModel({ x: ["n"] }, (g, { x }) => {
      const branch = g.op("LeakyRelu", [g.op(middle, [g.op("Mul", [x, factor])])], { alpha });
      return g.op("Add", [branch, g.op("Mul", [x, 5])]);
    });
  expect(differences(build({}), build(change)).map(describe)).toEqual(expected);
});
