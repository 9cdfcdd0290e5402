import fc from "fast-check";
import { expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";
import { differentiate } from "../../src/grad/differentiate.ts";
import { Fact } from "../../src/graph/fact.ts";
import { isStructural } from "../../src/graph/op.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { DEFINITIONS, signatureOf } from "../../src/ops/registry.ts";
import { NEWEST_OPSET } from "../../src/ops/spell.ts";
import { isFloat } from "../../src/tensor/dtype.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel } from "../support/graphs.js";
import { seededTensor, tensorsOf } from "../support/tensors.js";
import { CASES, SIZES } from "./cases.js";

/** float32 is only for the ops that take nothing wider. */
const PRECISION = { float64: { step: 1e-6, tolerance: 1e-6 }, float32: { step: 2e-3, tolerance: 5e-3 } };

const sized = (shape) => shape.map((dim) => SIZES[dim] ?? dim);
const dot = (a, b) => b.numbers().reduce((sum, value, i) => sum + value * a.numbers()[i], 0);
const moved = (x, direction, step) =>
  Tensor.from(
    x.numbers().map((value, i) => value + step * direction.data[i]),
    x.shape,
    x.dtype,
  );

function modelOf([type, inputs, attributes = {}, { opset, outputs = 1, dtype = "float64" } = {}], dimsOf) {
  const facts = [...inputs.entries()].flatMap(([slot, input]) =>
    Array.isArray(input) ? [[`x${slot}`, Fact.tensor(dtype, dimsOf(input))]] : [],
  );
  const build = (g, x) =>
    g.ops(
      type,
      inputs.map((input, slot) => x[`x${slot}`] ?? input),
      attributes,
      outputs,
    );
  return buildModel(Object.fromEntries(facts), build, { opset });
}

/** A model from the inputs and a seed to the gradients of one output. Its own outputs follow them. */
function gradientModel(source, output) {
  const model = source.clone();
  const [wrt, { outlet }] = [model.inputs.map(({ outlet }) => outlet), model.outputs[output]];
  const { dtype, shape } = model.fact(outlet);
  const name = `seed${wrt.length}`;
  const seed = model.addInput(
    name,
    Fact.tensor(
      dtype,
      shape.map((dim, axis) =>
        typeof dim === "number" || D.asSymbol(dim)?.kind === "input" ? dim : `${name}_${axis}`,
      ),
    ),
  );
  const gradients = differentiate(model, outlet, wrt, seed).map((outlet, slot) => ({
    name: `${name}_d${slot}`,
    outlet,
  }));
  model.outputs = [...gradients, model.outputs[output]];
  const versions = model.nodes.filter(({ op }) => !isStructural(op)).map(({ op }) => op.version);
  expect([...new Set(versions)]).toEqual([model.opsets.get("")]);
  return model.compact().analyse();
}

/** Compares each gradient, along a random direction, with a central difference; then the gradients' gradients. */
function check(model, feeds, count, depth, seed) {
  const { step, tolerance } = PRECISION[feeds[0].dtype];
  for (const [output, y] of interpret(model, feeds).slice(0, count).entries()) {
    if (!isFloat(y.dtype)) continue;
    const [backward, dy] = [
      gradientModel(model, output),
      seededTensor(y.shape, { seed: seed + depth, dtype: y.dtype }),
    ];
    const results = interpret(backward, [...feeds, dy]);
    expect(results.at(-1).numbers()).toEqual(y.numbers());
    for (const [slot, x] of feeds.entries()) {
      const direction = seededTensor(x.shape, { seed: seed + 7 + slot, dtype: "float64", low: -1, high: 1 });
      const at = (distance) => dot(interpret(model, feeds.with(slot, moved(x, direction, distance)))[output], dy);
      const slope = (at(step) - at(-step)) / (2 * step);
      expect(results[slot].shape).toEqual(x.shape);
      const error = Math.abs(dot(results[slot], direction) - slope) / (1 + Math.abs(slope));
      expect(error, `order ${depth}, output ${output}, input ${slot}`).toBeLessThan(tolerance);
    }
    if (depth === 1) check(backward, [...feeds, dy], feeds.length, 2, seed);
  }
}

test.each(CASES.map((spec) => [spec[0], JSON.stringify(spec[2] ?? {}), spec]))("%s %s", (_type, _attributes, spec) => {
  const [, inputs, , { low, high, dtype = "float64" } = {}] = spec;
  const feeds = fc.tuple(...inputs.filter(Array.isArray).map((shape) => tensorsOf(sized(shape), { low, high, dtype })));
  for (const model of [modelOf(spec, sized), modelOf(spec, (shape) => shape)]) {
    const property = fc.property(feeds, fc.nat(1000), (values, seed) =>
      check(model, values, model.outputs.length, 1, seed),
    );
    fc.assert(property, { numRuns: 1, unbiased: true, endOnFailure: true });
  }
});

const turned = (g, x) => g.op("Transpose", [x], { perm: [0, 2, 1] });
const attend = (g, weights, v) => g.op("MatMul", [weights, v]);
const weightsOf = (g, { q, k }, axis = -1) => g.op("Softmax", [g.op("MatMul", [q, turned(g, k)])], { axis });

test.each([
  ["attention", (g, x) => attend(g, weightsOf(g, x), x.v)],
  ["attention whose values broadcast its weights", (g, x) => attend(g, weightsOf(g, x), g.op("Unsqueeze", [x.v, [1]]))],
  ["a Softmax along the other axis", (g, x) => attend(g, weightsOf(g, x, 1), x.v)],
  [
    "weights that are read twice",
    (g, x) => {
      const weights = weightsOf(g, x);
      return g.op("Add", [attend(g, weights, x.v), g.op("ReduceMax", [weights])]);
    },
  ],
  [
    "a transposed matrix that a batch shares",
    (g, { q, k }) => g.op("MatMul", [q, g.op("Transpose", [g.op("ReduceSum", [k, [0]], { keepdims: 0 })])]),
  ],
])("the gradients of several ops together: %s", (_, build) => {
  const shapes = { q: ["n", "c", 3], k: ["n", "h", 3], v: ["n", "h", 2] };
  const facts = Object.entries(shapes).map(([name, shape]) => [name, Fact.tensor("float64", shape)]);
  const feeds = Object.values(shapes).map((shape, seed) => seededTensor(sized(shape), { seed, dtype: "float64" }));
  check(buildModel(Object.fromEntries(facts), build), feeds, 1, 1, 0);
});

test("every op that has a gradient of its own has a case", () => {
  const takesFloats = (slots) => slots.some(({ types }) => types.has("float32"));
  const differentiable = [...DEFINITIONS.values()].filter((definition) => {
    const { type, domain = "", gradient, formula, reshape, view, moves } = definition;
    const { inputs, outputs } = signatureOf({ domain, type, version: NEWEST_OPSET }) ?? { inputs: [], outputs: [] };
    return (
      gradient ||
      (domain === "" && (formula ?? reshape ?? view ?? moves) && takesFloats(inputs) && takesFloats(outputs))
    );
  });
  expect(differentiable.length).toBeGreaterThan(80);
  expect(differentiable.map(({ type }) => type).filter((type) => !CASES.some(([name]) => name === type))).toEqual([]);
});
