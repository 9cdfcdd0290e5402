/** Independent calls that read one large buffer take turns, and give the same bits. */
import { expect, test } from "vitest";
import { grad } from "../../../src/grad/grad.ts";
import { buildModel } from "../../support/graphs.js";
import { hasCompiler } from "../../support/native.js";
import { watchedSession } from "../../support/steps.js";
import { seededTensor } from "../../support/tensors.js";

const MATRIX = [4099, 67];

/** How often the kernels change from a reduction to something else and back. */
const turnsOf = (steps) => steps.filter((step, at) => step === "reduce" && steps[at - 1] !== "reduce").length;

/** Runs a model on one thread, where calls may take turns, and on two, where they never do. */
async function takesTurns(model, engine) {
  const shapeOf = ({ outlet }) => model.fact(outlet).shape;
  const feeds = Object.fromEntries(
    model.inputs.map((port, seed) => [port.name, seededTensor(shapeOf(port), { seed })]),
  );
  const [alone, shared] = [1, 2].map((threads) => watchedSession(model, engine, threads));
  const [actual, expected] = [await alone.run(feeds), await shared.run(feeds)];
  for (const name of alone.session.outputNames) {
    expect(actual[name].data.findIndex((value, at) => value !== expected[name].data[at])).toBe(-1);
  }
  for (const { session } of [alone, shared]) session.release();
  return turnsOf(alone.steps) > turnsOf(shared.steps);
}

const sums = (g, x) => g.op("ReduceSum", [x, [1]]);

test.each([
  ["two readers", (g, x) => [sums(g, x), g.op("Neg", [x])], true],
  ["a reader with fewer tasks than rounds", (g, x) => [g.op("ReduceSum", [x, [0]]), g.op("Neg", [x])], true],
  ["a reader that needs the other's result", (g, x) => g.op("Sub", [x, sums(g, x)]), false],
  [
    "a reader that needs a result from in between",
    (g, x) => g.op("Sub", [x, g.op("Softmax", [sums(g, x)], { axis: 0 })]),
    false,
  ],
])("%s", async (_, graph, expected) => {
  const model = buildModel({ x: MATRIX }, (g, { x }) => graph(g, x));
  expect(await takesTurns(model, "wasm")).toBe(expected);
});

test.each(hasCompiler ? ["wasm", "native"] : ["wasm"])(
  "the gradients of convolutions take turns on %s",
  async (engine) => {
    const weights = { wide: [32, 8, 1, 1], wideBias: [32], each: [32, 1, 3, 3], eachBias: [32] };
    const forward = buildModel({ x: [1, 8, 151, 56], ...weights }, (g, inputs) => {
      const hidden = g.op("Relu", [g.op("Conv", [inputs.x, inputs.wide, inputs.wideBias])]);
      return g.op("Conv", [hidden, inputs.each, inputs.eachBias], { group: 32, strides: [2, 2], pads: [1, 1, 1, 1] });
    });
    const { model } = grad(forward, { wrt: ["x", ...Object.keys(weights)] });
    expect(await takesTurns(model.analyse(), engine)).toBe(true);
  },
);
