/** Short ways to build models, and to run one op. */
import { expect } from "vitest";
import { Analysis, AnalysableModel as Model } from "../../src/analysis/index.ts";
import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { Tensor } from "../../src/tensor/tensor.ts";

/**
 * `buildModel({ x: ["batch", 3] }, (g, { x }) => g.op("Relu", [x]))`. An input is a float32 shape or a fact. `build`
 * gives one outlet or a list, which become the outputs y0, y1, ….
 */
export function buildModel(inputs, build, { opset = 21, opsets = [] } = {}) {
  const model = new Model({ opsets: [["", opset], ...opsets] });
  const factOf = (spec) => (Array.isArray(spec) ? Fact.tensor("float32", spec) : spec);
  const outlets = Object.entries(inputs).map(([name, spec]) => [name, model.addInput(name, factOf(spec))]);
  const graph = new Analysis().builder(model, () => "n");
  const results = [build(graph, Object.fromEntries(outlets))].flat();
  graph.commit();
  for (const [index, outlet] of results.entries()) model.addOutput(`y${index}`, outlet);
  return model;
}

/** Throws unless a fact is true of a value, with the symbols at these sizes. */
export function assertFactHolds(fact, value, sizes) {
  if (!(value instanceof Tensor)) return expect([undefined, value.kind]).toContain(fact.kind);
  expect([undefined, value.dtype]).toContain(fact.dtype);
  const holds = (dims, numbers) => {
    const said = dims.map((dim) => D.evaluate(dim, sizes));
    expect(said.map((size, i) => (Number.isNaN(size) ? numbers[i] : size))).toEqual([...numbers]);
  };
  if (fact.shape) holds(fact.shape, value.shape);
  if (fact.values) holds(fact.values, value.numbers());
}

/**
 * Runs one op on the reference interpreter, and gives its outputs. Tensors are fed, and other inputs are constants.
 * It also analyses the op with every axis of the fed tensors symbolic, and checks that those facts are true.
 */
export function runOp(type, inputs, parameters = {}, { outputs = 1, ...options } = {}) {
  const fed = [...inputs.entries()].filter(([, input]) => input instanceof Tensor);
  const sizes = new Map(fed.flatMap(([slot, { shape }]) => shape.map((size, axis) => [`d${slot}_${axis}`, size])));
  const build = (dim) => {
    const facts = fed.map(([slot, x]) => [slot, Fact.tensor(x.dtype, x.shape.map(dim(slot)))]);
    const terms = (outlets) => Array.from(inputs, (input, slot) => outlets[slot] ?? input);
    return buildModel(Object.fromEntries(facts), (g, x) => g.ops(type, terms(x), parameters, outputs), options);
  };
  const models = [build(() => (size) => size), build((slot) => (_, axis) => `d${slot}_${axis}`)];
  const results = interpret(
    models[0],
    fed.map(([, tensor]) => tensor),
  );
  for (const model of models) {
    for (const [index, { outlet }] of model.outputs.entries())
      assertFactHolds(model.fact(outlet), results[index], sizes);
  }
  return results;
}
