/** Tensors as nested lists, and facts as text, for tables of cases. */
import { Fact } from "../../src/graph/fact.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { buildModel, runOp } from "../support/graphs.js";
import { withStrides } from "../support/tensors.js";

const shapeOf = (list) => (Array.isArray(list) ? [list.length, ...shapeOf(list[0])] : []);

const columnMajor = (tensor) => withStrides(tensor, range(tensor.rank).reverse());

/** Stored column-major, so that no op may take its data to be contiguous. */
export const tensor = (list, dtype) => columnMajor(Tensor.from([list].flat(Infinity), shapeOf(list), dtype));

export const ints = (list) => tensor(list, "int64");

/** 0, 1, 2, … under a shape. */
export const counting = (...shape) => columnMajor(Tensor.from(range(sizeOf(shape)), shape, "float32"));

export function listOf(value) {
  if (value.kind === "sequence") return value.items.map(listOf);
  if (value.rank === 0) return value.dtype === "string" ? value.get() : Number(value.get());
  return range(value.shape[0]).map((i) => listOf(value.slice(0, i, 1).reshape(value.shape.slice(1))));
}

export const outputFacts = (model) => model.outputs.map(({ outlet }) => model.fact(outlet));

/** The outputs' facts as text, with each size that data decides written as "#". */
export const describeOutputs = (model) => outputFacts(model).map((fact) => Fact.format(fact).replace(/`\?\d+`/g, "#"));

export const inferred = (...spec) => describeOutputs(buildModel(...spec));

/** The size of an axis, as a vector of one entry. */
export const sizeOfAxis = (g, x, axis) => g.op("Gather", [g.op("Shape", [x]), [axis]]);

/** Runs an op, and gives its outputs as the JSON of nested lists, with a space between two. */
export const runAsText = (...spec) =>
  runOp(...spec)
    .map((y) => JSON.stringify(listOf(y)))
    .join(" ");

/** A tensor from JSON, which keeps a table's row on one line. */
export const parsed = (text, dtype = "int64") => tensor(JSON.parse(text), dtype);
