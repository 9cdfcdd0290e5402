/** An error in a run names the user's node, the value at fault and its range, on every engine. */
import { describe, expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { ENGINES } from "../support/native.js";
import { CONDITION, put, putIf, rawModel } from "../support/nesting.js";
import { seededTensor } from "../support/tensors.js";

const table = seededTensor([5, 3]);
const ints = (values, shape) => Tensor.from(values, shape, "int64");
const range = (index, size) =>
  `index ${index} is out of range for an axis of size ${size}: it must be from -${size} to ${size - 1}`;
const quantised = (g) => g.op("DequantizeLinear", [seededTensor([5, 3], { dtype: "int8" }), Tensor.scalar(0.5)]);
const recurrent = (_, i) => [seededTensor([4, 2, 3]), seededTensor([1, 2, 3]), seededTensor([1, 2, 2]), undefined, i];

describe.each(ENGINES)("on the %s engine", (engine) => {
  test.each([
    ["Gather", (_, i) => [table, i], ints([1, 7, 2]), range(7, 5)],
    ["Gather", (g, i) => [quantised(g), i], ints([-6]), range(-6, 5)],
    ["Gather", (g, i) => [g.op("Transpose", [table]), g.op("Transpose", [i])], ints([0, 1, 2, 3], [2, 2]), range(3, 3)],
    ["GatherElements", (_, i) => [table, i], ints([0, 5], [1, 2]), range(5, 5)],
    ["GatherND", (_, i) => [table, i], ints([4, 3], [1, 2]), range(3, 3)],
    ["ScatterND", (_, i) => [table, i, seededTensor([1, 3])], ints([2 ** 32], [1, 1]), range(2 ** 32, 5)],
    ["NegativeLogLikelihoodLoss", (_, i) => [table, i], ints([0, 1, 2, 4, 0]), range(4, 3)],
    ["RNN", recurrent, Tensor.from([1, 6], [2], "int32"), /\b6\b.*\b4\b/],
  ])("%s, case %#", async (type, inputsOf, i, complaint) => {
    const model = buildModel({ i: Fact.tensor(i.dtype, i.shape) }, (g, inputs) =>
      g.op("Neg", [g.op(type, inputsOf(g, inputs.i), type === "RNN" ? { hidden_size: 2 } : {})]),
    );
    model.nodes.find(({ op }) => op.type === type).name = "/layer/mine";
    const session = await compile(model, { engine });
    const run = session.run({ i });
    await expect(run).rejects.toThrow(`node "/layer/mine" (${type})`);
    await expect(run).rejects.toThrow(complaint);
    await session.run({ i: Tensor.zeros(i.shape, i.dtype) });
  });

  test("a node in a branch keeps its own name", async () => {
    const lookUp = (body, i) => put(body, "/branch/mine", "Gather", body.addConstant("table", table), i);
    const negated = (body, i) =>
      put(body, "neg", "Neg", put(body, "other", "Gather", body.addConstant("table2", table), i));
    const inputs = { flag: CONDITION, i: Fact.tensor("int64", [1]) };
    const session = await compile(
      rawModel(inputs, (model, flag, i) => putIf(model, flag, [i], lookUp, negated)),
      { engine },
    );
    await expect(session.run({ flag: Tensor.scalar(true), i: ints([5]) })).rejects.toThrow(
      `node "/branch/mine" (Gather): ${range(5, 5)}`,
    );
  });
});
