/** Steps with which compositions bring their operands to one type and line up their axes. */
import type { OutletId } from "../../graph/ids.ts";
import { DTYPES, type DType, isFloat } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import type { Composer } from "../definition.ts";

export const castTo = (graph: Composer, x: OutletId, dtype: DType): OutletId =>
  graph.fact(x).dtype === dtype ? x : graph.op("Cast", [x], { to: DTYPES[dtype].code });

/** The float type in which to work on values of a type, so that each step does not round to a narrow one. */
export const workingFloat = (dtype: DType): DType => (isFloat(dtype) && dtype !== "float64" ? "float32" : "float64");

/** Adds `count` axes of size 1 to a tensor of `rank` axes, so that it broadcasts along earlier axes of another. */
export const withTrailingAxes = (graph: Composer, x: OutletId, rank: number, count: number): OutletId =>
  count > 0 ? graph.op("Unsqueeze", [x], { axes: range(count).map((i) => rank + i) }) : x;
