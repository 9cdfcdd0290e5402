/** Notes on why a form leaves nodes as they are. */
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { storedValue } from "../graph/op.ts";
import { isFloat } from "../tensor/dtype.ts";
import { sitesOf } from "./sites.ts";

/** The start of a note, up to the reason. The first node serves as the example. */
export const stayFloat32 = (nodes: readonly Node[]): string =>
  nodes.length === 1 ? `${nodes[0]} stays float32` : `${nodes.length} nodes, such as ${nodes[0]}, stay float32`;

/** For a form that takes only float32: a note if the model has a matrix of other floats. */
export function noteOtherFloats(model: Model): string[] {
  const weights = sitesOf(model).flatMap(({ node }) => storedValue(node.op)?.weight ?? []);
  const other = weights.find(({ dtype, shape }) => isFloat(dtype) && dtype !== "float32" && shape.length > 1);
  return other ? [`the model has weights in ${other.dtype}, which stay as they are: this form takes only float32`] : [];
}
