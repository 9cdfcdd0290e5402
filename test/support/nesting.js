/** Short ways to build bodies, functions and ops that tgc does not know. */

import { AnalysableModel as Model } from "../../src/analysis/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import { captureOp } from "../../src/graph/op.ts";
import { createOp } from "../../src/ops/registry.ts";
import { makeOp } from "../../src/ops/spell.ts";

/** Adds a node without analysing it, and gives its first outlet. `op` may be the type of a standard op. */
export const put = (model, name, op, ...inputs) =>
  model.addNode(name, typeof op === "string" ? makeOp(op, {}, model.opsets.get("")) : op, inputs).output();

/** An op of the domain "local": a call if the model has such a function, else opaque. */
export const localOp = (type, attributes = {}) =>
  createOp({ domain: "local", type, version: 1, attributes: new Map(Object.entries(attributes)) });

/** A model that is not analysed. `build` is given it and its inputs, and gives the outputs y0, y1, …. */
export function rawModel(inputs, build, { opset = 21, opsets = [["local", 1]], functions = [] } = {}) {
  const model = Object.assign(new Model({ opsets: [["", opset], ...opsets] }), { functions });
  const factOf = (spec) => (Array.isArray(spec) ? Fact.tensor("float32", spec) : spec);
  const outlets = Object.entries(inputs).map(([name, spec]) => model.addInput(name, factOf(spec)));
  for (const [index, outlet] of [build(model, ...outlets)].flat().entries()) model.addOutput(`y${index}`, outlet);
  return model;
}

/** A function of one input, in the domain "local". */
export const localFunction = (name, build, { attributes = {}, ...options } = {}) => ({
  domain: "local",
  name,
  attributes: new Map(Object.entries(attributes)),
  body: rawModel({ p: undefined }, build, options),
});

/** Adds an If. Each branch is built as by `rawModel`, and is given the captured values. */
export function putIf(model, condition, captures, ...branches) {
  const captured = (body) => captures.map((_, slot) => put(body, `captured${slot}`, captureOp(slot)));
  const [then_branch, else_branch] = branches.map((build) => rawModel({}, (body) => build(body, ...captured(body))));
  const node = model.addNode("if", makeOp("If", { then_branch, else_branch }, 21), [condition]);
  model.setCaptures(node, captures);
  return node.output();
}

export const CONDITION = Fact.tensor("bool", []);
