import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  adapt,
  Fact,
  InputError,
  load,
  merge,
  save,
  stream,
  Tensor,
  toOnnx,
  withOpset,
  withWeights,
} from "../../src/index.ts";
import { DIGITS, refusal, scratch, tgcJson } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { fromJson } from "../support/json-models.js";
import { reloaded, run, wave } from "../support/saved-models.js";

const namesOf = (ports) => ports.map(({ name }) => name);
const typesOf = (ports) => ports.map(({ name, type }) => `${name}[${type.shape.map(({ value }) => value)}]`);
const model = (inputs, build, opset) => reloaded(buildModel(inputs, build, { opset }));
const connect = { y0: "x" };

test("models with the same names and other opsets compute one after the other", async () => {
  const a = await model({ x: ["n", 2, 3] }, (g, { x }) => g.op("Softmax", [g.op("Add", [x, 1])], { axis: 1 }), 11);
  const b = await model({ x: ["m", 2, 3] }, (g, { x }) => g.op("Gelu", [g.op("Add", [x, 2])]), 20);
  const before = [a, b].map(toOnnx);
  const { model: joined, notes } = merge(a, b, { connect });
  const result = await reloaded(joined);
  expect(notes).toEqual(["the first model went from opset 11 to 20"]);
  expect([typesOf(result.inputs), typesOf(result.outputs)]).toEqual([["x[n,2,3]"], ["y0[n,2,3]"]]);
  const x = wave(2, 2, 3);
  assertClose((await run(result, { x })).y0, (await run(b, { x: (await run(a, { x })).y0 })).y0);
  const names = joined.nodes.flatMap(({ outputs }) => namesOf(outputs));
  expect(new Set(names).size).toBe(names.length);
  expect([a, b].map(toOnnx)).toEqual(before);
});

test("the newer model goes down where the older cannot go up", async () => {
  const scales = Tensor.from([0.5, 2]);
  const a = await model({ x: [4, 4] }, (g, { x }) => g.op("Resize", [x, scales]), 10);
  const b = await model({ x: [2, 8] }, (g, { x }) => g.op("HardSwish", [x]), 14);
  expect(merge(a, b, { connect }).notes).toEqual(["the second model went from opset 14 to 10"]);
});

test("inputs of one name are shared, and other names and axes are kept apart", async () => {
  const a = await model({ x: ["n"], mask: ["n"] }, (g, { x, mask }) => g.op("Mul", [x, mask]));
  const inputs = { p: ["k"], q: ["k"], mask: ["k"], other: ["n"] };
  const b = await model(inputs, (g, { p, q, mask, other }) => [g.op("Sum", [p, q, mask]), g.op("Neg", [other])]);
  const pairs = ["p", "q"].map((input) => ["y0", input]);
  const { model: result, notes } = merge(a, b, { connect: pairs, keepOutputs: true });
  expect(typesOf(result.inputs)).toEqual(["x[n]", "mask[n]", "other[n_1]"]);
  expect(namesOf(result.outputs)).toEqual(["y0", "y0_1", "y1"]);
  expect(notes).toEqual([
    `the second model's axis "n" is now "n_1"`,
    'both models read the input "mask"',
    `the second model's "y0" is now "y0_1", as the first has that name`,
  ]);
  const feeds = { x: Tensor.from([1, 2]), mask: Tensor.from([3, 4]), other: Tensor.from([5]) };
  const results = await run(await reloaded(result), feeds);
  expect(Object.values(results).map(({ data }) => [...data])).toEqual([[3, 8], [9, 20], [-5]]);
});

test("functions of one name, and bodies that read the joint, keep their meanings", async () => {
  const call = { nodes: [{ op: "F", domain: "local", inputs: ["x"], outputs: ["t"] }], outputs: ["t"] };
  const using = (op, opset) =>
    fromJson({
      opsets: { "": opset, local: 1 },
      graph: {
        inputs: [
          { name: "x", type: "float32[2]" },
          { name: "c", type: "bool[]" },
        ],
        nodes: [{ op: "If", inputs: ["c"], outputs: ["y0"], attributes: { then_branch: call, else_branch: call } }],
        outputs: [{ name: "y0", type: "float32[2]" }],
      },
      functions: [
        {
          name: "F",
          domain: "local",
          opsets: { "": opset },
          inputs: ["a"],
          outputs: ["b"],
          nodes: [{ op, inputs: ["a"], outputs: ["b"] }],
        },
      ],
    });
  const result = await reloaded(merge(await using("Neg", 15), await using("Relu", 18), { connect }).model);
  expect(result.functions.map(({ name, body }) => `${name} ${body.opsets.get("")}`)).toEqual(["F 18", "F_1 18"]);
  const { y0 } = await run(result, { x: Tensor.from([1, -2]), c: Tensor.scalar(1, "bool") });
  expect([...y0.data]).toEqual([0, 2]);
});

test("a size that the second model fixes stays fixed", async () => {
  const a = await model({ x: ["n", "w"] }, (g, { x }) => g.op("Concat", [x, x], { axis: 1 }));
  const b = await model({ x: [1, 4] }, (g, { x }) => g.op("Reshape", [x, [-1, 2]]));
  const { model: result, notes } = merge(a, b, { connect });
  expect(typesOf(result.inputs)).toEqual(["x[1,w]"]);
  expect(notes).toEqual([expect.stringContaining('"n" is now 1'), expect.stringContaining('axis 1 of "y0" is 4')]);
  expect((await run(result, { x: wave(1, 2) })).y0.shape).toEqual([2, 2]);
  await expect(run(result, { x: wave(1, 3) })).rejects.toThrow();
});

test.each([
  [{ x: ["n", 4] }, connect, /"y0": float32\[n, 3\]\n.*"x": float32\[n, 4\]/],
  [{ x: Fact.tensor("float64", ["n", 3]) }, connect, /does not fit.*\n.*float32.*\n.*float64/],
  [{ x: ["n", "k"] }, connect, /cannot run on.*\n.*float32\[n, 3\]\n.*float32\[n, k\]\n.*\(MatMul\)/],
  [{ z: ["n", "k"], x: [2] }, { y0: "z" }, /both models have an input "x".*--rename/],
  [{ x: ["n", 4] }, { x: "y0" }, /name the first model's output, and then/],
  [{ x: ["n", 4] }, {}, /connect an output of the first model \("y0"\) to an input of the second \("x"\)/],
])("a joint that cannot work is refused (case %#)", async (inputs, connect, message) => {
  const a = await model({ x: ["n", 3] }, (g, { x }) => g.op("Relu", [x]));
  const b = await model(inputs, (g, { z, x }) => {
    const input = z ?? x;
    return g.fact(input).shape[1] === 3 ? input : g.op("MatMul", [input, wave(4, 2)]);
  });
  expect(() => merge(a, b, { connect })).toThrow(InputError);
  expect(() => merge(a, b, { connect })).toThrow(message);
});

test("the command joins two halves whose data files have one name, and overwrites neither", async () => {
  const whole = (await load(DIGITS)).analyse();
  const middle = whole.order().filter(({ op }) => op.type === "Relu")[0].outputs[0].name;
  const halves = [adapt(whole, { outputs: [middle] }), withOpset(adapt(whole, { inputs: [middle] }), 11)];
  const folder = scratch();
  const paths = ["a", "b"].map((name) => join(folder, name, "m.onnx"));
  for (const [side, path] of paths.entries()) {
    mkdirSync(join(path, ".."));
    await save(withWeights(halves[side], "external"), path);
  }
  const command = ["merge", ...paths, "--connect", `${middle}=${middle}`, "-o"];
  const before = readFileSync(paths[0]);
  expect(refusal(...command, paths[0])).toContain("name another output");
  expect(readFileSync(paths[0])).toEqual(before);
  const { inputs, outputs, output } = tgcJson(...command, join(folder, "m.onnx"));
  expect([inputs, outputs, output.dataFiles]).toEqual([["image"], ["probabilities"], [`${output.path}.data`]]);
  const image = wave(2, 8, 8);
  assertClose(
    (await run(await load(output.path), { image })).probabilities,
    (await run(whole, { image })).probabilities,
  );
});

test("a streamed model is refused, as its states and delays would not hold in the result", () => {
  const whole = buildModel({ x: ["T"] }, (g, { x }) => g.op("CumSum", [x, 0]));
  const { model } = stream(whole, { along: "T", chunk: 2 });
  expect(() => merge(model, model, { connect: { y0: "x" } })).toThrow("the first model takes chunks");
  expect(() => merge(whole, model, { connect: { y0: "x" } })).toThrow("the second model takes chunks");
});
