import { expect, test } from "vitest";
import { moveOpsets } from "../../passes/upgrade/move.ts";
import * as g from "../../src/builder/index.ts";
import { Fact, Model, op, Tensor, toOnnx, UnsupportedError } from "../../src/index.ts";
import { assertClose } from "../support/close.js";
import { reloaded, run, wave } from "../support/saved-models.js";

const INPUT = wave(1, 2, 4, 4);

function oneNode(type, opset, attributes, constants = [], outputs = 1) {
  const model = new Model({ opsets: [["", opset]] });
  const x = model.addInput("x", Fact.tensor("float32", INPUT.shape));
  const others = constants.map((tensor, index) => model.addConstant(`c${index}`, tensor));
  const names = Array.from({ length: outputs }, (_, slot) => `y${slot}`);
  const node = model.addNode("old", op(type, attributes, opset), [x, ...others], names);
  for (const [slot, name] of names.entries()) model.addOutput(name, node.output(slot));
  return model;
}

const [pair, none] = [Tensor.from([0.5, 2]), Tensor.zeros([0])];

const FORMS = [
  ["Softmax", 11, {}],
  ["LogSoftmax", 9, { axis: 3 }],
  ["Hardmax", 11, { axis: 2 }],
  ["Add", 6, { broadcast: 1, axis: 1 }, [pair]],
  ["Relu", 1, { consumed_inputs: [0] }],
  ["Selu", 1, {}],
  ["Cast", 1, { to: "DOUBLE" }],
  ["Clip", 6, { min: 0.1 }],
  ["Pad", 2, { pads: [0, 0, 1, 0, 0, 0, 0, 2], value: 3 }],
  ["Slice", 9, { starts: [1], ends: [3], axes: [2] }],
  ["Reshape", 1, { shape: [4, 8] }],
  ["ReduceMean", 13, { axes: [1], keepdims: 0 }],
  ["Unsqueeze", 11, { axes: [0] }],
  ["Split", 11, { axis: 2 }, [], 2],
  ["Split", 11, { axis: 2, split: [1, 3] }, [], 2],
  ["TopK", 9, { k: 2 }, [], 2],
  ["Dropout", 10, {}],
  ["Upsample", 7, { scales: [1, 1, 2, 1.5] }],
  ["Upsample", 9, { mode: "linear" }, [Tensor.from([1, 1, 2, 2])]],
  ["Resize", 10, {}, [Tensor.from([1, 1, 2, 3])]],
  ["Resize", 10, {}, [Tensor.from([1, 1, 0.6, 0.6])]],
  ["Squeeze", 11, { axes: [] }],
  ["Resize", 11, { mode: "linear" }, [none, none, Tensor.from([1n, 2n, 3n, 5n])]],
  ["BatchNormalization", 7, {}, [pair, pair, pair, pair]],
  ["GroupNormalization", 18, { num_groups: 1 }, [Tensor.from([2]), Tensor.from([3])]],
  ["GridSample", 16, { mode: "bicubic" }, [wave(1, 2, 2, 2)]],
  ["RoiAlign", 10, {}, [Tensor.from([0, 0, 2, 3], [1, 4]), Tensor.from([0n])]],
];

test.each(FORMS)("%s of opset %i means the same in opset 21: %j", async (...form) => {
  const old = oneNode(...form);
  const model = await reloaded(g.toModel(g.call(old, { x: g.placeholder("x", "float32", INPUT.shape) })));
  expect([...model.opsets]).toEqual([["", 21]]);
  const [actual, expected] = [await run(model, { x: INPUT }), await run(old, { x: INPUT })];
  for (const { name } of old.outputs) assertClose(actual[name], expected[name]);
});

test.each([
  ["Resize", 10, {}, [Tensor.from([1, 1, 0.6, 2])]],
  ["Resize", 13, { coordinate_transformation_mode: "align_corners" }, [none, Tensor.from([1, 1, 0.6, 0.6])]],
  ["Dropout", 6, {}],
  ["Dropout", 7, {}, [], 2],
])("%s of opset %i is refused where it would mean something else: %j", (...form) => {
  const attempt = () => g.call(oneNode(...form), { x: INPUT });
  expect(attempt).toThrow(UnsupportedError);
  expect(attempt).toThrow(`node "old" (${form[0]}) of opset ${form[1]} cannot be written in opset 21`);
});

const raise = (model) => moveOpsets(model, new Map([["", 18]]), "all");

test.each([
  ...FORMS,
  ["Resize", 13, { coordinate_transformation_mode: "align_corners" }, [none, Tensor.from([1, 1, 0.6, 0.6])]],
])("%s of opset %i keeps its outlets and values in opset 18: %j", async (...form) => {
  const [old, model] = [oneNode(...form), oneNode(...form).analyse()];
  raise(model);
  expect(model.outputs).toEqual(old.outputs);
  const [actual, expected] = [await run(await reloaded(model), { x: INPUT }), await run(old, { x: INPUT })];
  for (const { name } of old.outputs) assertClose(actual[name], expected[name]);
});

test("a refusal leaves the model as it was", () => {
  const model = oneNode("Dropout", 7, {}, [], 2).analyse();
  const before = toOnnx(model);
  expect(() => raise(model)).toThrow("another type or shape");
  expect(toOnnx(model)).toEqual(before);
});
