/** Steps with which compositions and gradients bring their operands to one type and line up their axes. */
import { type Dim, product } from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { DTYPES, type DType, isFloat } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { known } from "../context.ts";
import type { Backward, Composer } from "../definition.ts";

export const castTo = (graph: Composer, x: OutletId, dtype: DType): OutletId =>
  graph.fact(x).dtype === dtype ? x : graph.op("Cast", [x], { to: DTYPES[dtype].code });

/** The float type in which to work on values of a type, so that each step does not round to a narrow one. */
export const workingFloat = (dtype: DType): DType => (isFloat(dtype) && dtype !== "float64" ? "float32" : "float64");

/** Adds `count` axes of size 1 to a tensor of `rank` axes, so that it broadcasts along earlier axes of another. */
export const withTrailingAxes = (graph: Composer, x: OutletId, rank: number, count: number): OutletId =>
  count > 0 ? graph.op("Unsqueeze", [x], { axes: range(count).map((i) => rank + i) }) : x;

/** The int64 vector 0, 1, …, count - 1. */
export const positionsBelow = (graph: Backward, count: Dim): OutletId =>
  graph.reshape(graph.op("Range", [0, graph.reshape(graph.sizes([count]), []), 1]), [count]);

/** Divides by the number of elements of a shape. */
export const perElement = (graph: Backward, x: OutletId, shape: readonly Dim[]): OutletId =>
  graph.op("Div", [x, castTo(graph, graph.reshape(graph.sizes([product(shape)]), []), known(graph.fact(x).dtype))]);
