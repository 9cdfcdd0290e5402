import { describe, expect, test } from "vitest";
import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { captureOp } from "../../src/graph/op.ts";
import { compile, verify } from "../../src/index.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { seedByName } from "../../src/verify/randomness.ts";
import { buildModel } from "../support/graphs.js";
import { seededTensor } from "../support/tensors.js";

const X = { x: ["n", 8] };
const unary = (type, inputs = X) => buildModel(inputs, (g, { x }) => g.op(type, [x]));
const statuses = ({ outputs }) => outputs.map(({ status }) => status);

/** Compares the models that `build` makes of two settings. */
const compare = (inputs, build, settings, options) =>
  verify(...settings.map((setting) => buildModel(inputs, (g, values) => build(g, values, setting))), options);

test("interfaces that differ are a no, and nothing runs", async () => {
  const differences = async (inputs) => {
    const first = (g, values) => g.op("Neg", [Object.values(values)[0]]);
    const result = await verify(buildModel({ x: ["n"], z: [2] }, first), buildModel(inputs, first));
    expect(result.same).toBe(result.runs.length > 0);
    return result.interface;
  };
  expect(await differences({ x: ["renamed"], z: [2] })).toEqual([]);
  expect(await differences({ x: [1], z: [2] })).toEqual(['the input "x" is float32[1] in place of float32[?]']);
  expect(await differences({ x: ["n"], w: [2] })).toEqual(['the input "z" is missing', 'the input "w" is new']);
  expect(await differences({ z: [2], x: ["n"] })).toEqual(['the inputs come as "z", "x" in place of "x", "z"']);
});

test("failing is a difference in the second model, and a skip in the first", async () => {
  const open = unary("Identity", { x: ["n"] });
  const capped = buildModel({ x: ["n"] }, (g, { x }) => g.op("Reshape", [x, [2]]));
  const failing = await verify(open, capped);
  expect([failing.same, failing.runs.at(-1).reason]).toEqual([false, expect.stringContaining("Reshape")]);
  const samples = [2, 3].map((size) => ({ x: Tensor.zeros([size]) }));
  const skipping = await verify(capped, open, { samples });
  expect([skipping.same, ...skipping.runs.map(({ status }) => status)]).toEqual([true, "same", "skipped"]);
  await expect(verify(capped, open, { samples: samples.slice(1) })).rejects.toThrow(/no run could be.*Reshape/);
});

test("a path for a model, or one sample for a list, is refused", async () => {
  const model = buildModel({ x: [1] }, (g, { x }) => g.op("Neg", [x]));
  await expect(verify(model, "other.onnx")).rejects.toThrow("expected a Model");
  await expect(verify(model, model, { samples: { x: Tensor.from([1]) } })).rejects.toThrow("must be an array");
});

test("NaN proves nothing", async () => {
  const acosh = (g, { x }, factor) => g.op("Mul", [g.op("Acosh", [g.op("ReduceMin", [x])]), factor]);
  expect((await compare({ x: [64] }, acosh, [1, 2])).same).toBe(false);
  const never = (g, { x }) => g.op("Sqrt", [g.op("Neg", [g.op("Exp", [x])])]);
  await expect(compare(X, never, [0, 0])).rejects.toThrow("all NaN");
  expect(statuses(await compare(X, (g, values) => [never(g, values), values.x], [0, 0]))).toEqual(["unproved", "same"]);
});

test("random outputs are compared in type and shape", async () => {
  const build = (g, { x }, axes) => {
    const noise = g.op("RandomUniformLike", [x]);
    const picked = g.op("NonZero", [g.op("Less", [noise, 0.5])]);
    return [g.op("ReduceSum", [noise], { axes }), picked, g.op("Shape", [noise]), g.op("Dropout", [x])];
  };
  expect(statuses(await compare(X, build, [[0], [0]]))).toEqual(["random", "random", "same", "same"]);
  expect(statuses(await compare(X, build, [[0], [1]]))[0]).toBe("different");
});

test.each([
  [0, "random"],
  [1, "same"],
])("a Dropout of opset 6 whose is_test is %i counts as %s", async (is_test, status) => {
  const dropping = () => buildModel(X, (g, { x }) => g.add(makeOp("Dropout", { is_test }, 6), [x], 1), { opset: 6 });
  expect(statuses(await verify(dropping(), dropping()))).toEqual([status]);
});

test("a Dropout of an opset that has no seed is given none", async () => {
  const model = buildModel(X, (g, { x }) => g.add(makeOp("Dropout", {}, 9), [x], 1), { opset: 9 });
  seedByName(model);
  const x = seededTensor([2, 8]);
  const { y0 } = await (await compile(model, { engine: "reference" })).run({ x });
  expect(y0.data).toEqual(x.data);
});

describe("made-up inputs reach", () => {
  const branch = (type) => {
    const body = new Model();
    body.addOutput("y", body.addNode("y", makeOp(type, {}, 21), [body.addNode("x", captureOp(0)).output()]).output());
    return body;
  };
  const int = Fact.tensor("int64", []);

  test.each([
    ["a flag", Fact.tensor("bool", []), (_, { s }) => s],
    ["a sample rate", int, (g, { s }) => g.op("Equal", [s, 16000])],
    ["a threshold", int, (g, { s }) => g.op("Greater", [g.op("Sub", [s, 100]), 400])],
    ["a size", int, (g, { x }) => g.op("Equal", [g.op("Size", [x]), 8 * 29])],
    ["a sum", int, (g, { x }) => g.op("Greater", [g.op("ReduceSum", [x], { keepdims: 0 }), 0])],
  ])("both branches on %s", async (_, s, condition) => {
    const build = (g, values, types) => {
      const [then_branch, else_branch] = types.map(branch);
      return g.add(makeOp("If", { then_branch, else_branch }, 21), [condition(g, values)], 1, [values.x]);
    };
    const others = [
      ["Sin", "Cos"],
      ["Neg", "Cos"],
      ["Sin", "Neg"],
    ];
    const results = await Promise.all(others.map((other) => compare({ ...X, s }, build, [others[0], other])));
    expect(results.map(({ same }) => same)).toEqual([true, false, false]);
  });

  test("the last row of a table, and no further", async () => {
    const inputs = { ids: Fact.tensor("int64", ["n", "m"]) };
    const build = (g, { ids }, last) => {
      const table = Tensor.from([...Array(29).keys(), last]);
      return g.op("Gather", [table, g.op("Add", [g.op("Flatten", [ids]), 2])]);
    };
    expect((await compare(inputs, build, [0, 1])).same).toBe(false);
    expect(new Set((await compare(inputs, build, [0, 0])).runs.map(({ status }) => status))).toEqual(new Set(["same"]));
  });

  test("an empty cache", async () => {
    const build = (g, { past, x }) => g.op("Concat", [past, x], { axis: 1 });
    const { runs } = await compare({ past: ["n", "p"], x: ["n", 1] }, build, [0, 0]);
    const shapes = runs.map(({ inputs }) => inputs.get("past"));
    expect(shapes.filter((shape) => /\b0\b/.test(shape.split("=")[0]))).toEqual(["float32[2, 0]"]);
  });

  test("sizes with a tie that analysis cannot see", async () => {
    const build = (g, { past, x, mask }) => {
      const length = g.op("Size", [g.op("Concat", [past, x], { axis: 0 })]);
      const places = g.op("Range", [Tensor.scalar(0n), length, Tensor.scalar(1n)]);
      return g.op("Gather", [mask, places]);
    };
    const { runs } = await compare({ past: ["p"], x: ["s"], mask: ["t"] }, build, [0, 0]);
    expect(runs.filter(({ status }) => status !== "same")).toEqual([]);
  });

  test("other values with another seed", async () => {
    const error = async (seed) => (await verify(unary("Sin"), unary("Tanh"), { seed })).outputs[0].maxError;
    expect(await error(1)).toBe(await error(1));
    expect(await error(1)).not.toBe(await error(2));
  });
});

describe("rounding", () => {
  /** (x * 0.3) * 0.7, or x times one factor. */
  const scaled = (g, x, factor) => (factor ? g.op("Mul", [x, factor]) : g.op("Mul", [g.op("Mul", [x, 0.3]), 0.7]));
  const cast = (g, x, to) => g.op("Cast", [x], { to });

  test.each([
    ["a cancellation", 0.2101, (g, { x }, k) => g.op("Sub", [scaled(g, x, k), g.op("Mul", [x, 0.20999])])],
    ["float16 inside", 0.213, (g, { x }, k) => cast(g, scaled(g, cast(g, x, 10), k), 1)],
    [
      "a quantised step",
      0.2102,
      (g, { x }, k) => {
        const [step, zero] = [Tensor.scalar(1e-4), Tensor.scalar(0, "int16")];
        return g.op("DequantizeLinear", [g.op("QuantizeLinear", [scaled(g, x, k), step, zero]), step, zero]);
      },
    ],
  ])("may move %s, and a wrong factor may not", async (_, wrong, build) => {
    const [inputs, samples] = [{ x: [40000] }, [{ x: seededTensor([40000], { low: -8, high: 8 }) }]];
    expect(statuses(await compare(inputs, build, [undefined, 0.21], { samples }))).toEqual(["rounding"]);
    expect(statuses(await compare(inputs, build, [undefined, wrong], { samples }))).toEqual(["different"]);
    expect((await compare(inputs, build, [undefined, 0.21], { samples, atol: 0 })).same).toBe(false);
  });
});

test("large runs use wasm, and the reference settles a difference", async () => {
  const weights = seededTensor([512, 512]);
  const samples = [{ x: seededTensor([1024, 512]) }];
  const build = (g, { x }, factor) => g.op("Mul", [g.op("MatMul", [x, weights]), factor]);
  const run = async (factor) => (await compare({ x: [1024, 512] }, build, [2, factor], { samples, rtol: 0 })).runs;
  expect(await run(2)).toMatchObject([{ status: "same", engine: "wasm" }]);
  expect(await run(3)).toMatchObject([{ status: "different", engine: "reference" }]);
}, 60000);
