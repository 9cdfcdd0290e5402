/** What folding does to the size of the file. */

import * as D from "../../src/dims/index.ts";
import type { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { isOp, isStructural } from "../../src/graph/op.ts";
import { MAX_FOLDED_BYTES } from "../../src/limits.ts";
import { byteLengthOf } from "../../src/tensor/dtype.ts";
import { sizeOf } from "../../src/tensor/shape.ts";
import type { Weight } from "../../src/tensor/weight.ts";

/** A fold may add this many bytes, for the node that it saves. */
export const SMALL = 1024;

/** A guess, as the facts do not say how long strings are. */
const STRING_BYTES = 16;

/** A constant with more readers than this is taken to stay, which keeps the accounting linear. */
const MAX_READERS = 16;

const sum = (numbers: readonly number[]) => numbers.reduce((total, n) => total + n, 0);

/** Infinite where the size is not known. */
export function bytesOf(facts: readonly Fact[]): number {
  return sum(
    facts.map(({ dtype, shape }) => {
      if (!dtype || !shape || !D.isStatic(shape)) return Number.POSITIVE_INFINITY;
      return dtype === "string" ? STRING_BYTES * sizeOf(shape) : byteLengthOf(dtype, sizeOf(shape));
    }),
  );
}

/** What a node takes in the file, if it is a dense constant. */
function storedBytes({ op, outputs }: Node): number {
  const value = op.attributes.get("value");
  const isSparse = op.attributes.has("sparse_value") || (value?.kind === "tensor" && value.value.sparse);
  return (isStructural(op, "Initializer") || isOp(op, "Constant")) && !isSparse ? bytesOf([outputs[0].fact]) : 0;
}

/** The bytes that folding a node would write. Infinite for one that does not work on constants alone. */
function writtenBy(model: Model, node: Node): number {
  const folds = node.op.deterministic && node.sources().every((source) => model.fact(source).constant);
  const read = node.outputs.filter(({ id }) => model.isRead(id));
  return folds ? bytesOf(read.map(({ fact }) => fact)) : Number.POSITIVE_INFINITY;
}

/** The part of a constant's bytes that is left for `reader`, once its other readers are folded too. */
function shareOf(model: Model, constant: OutletId, reader: Node): number {
  const { successors } = model.outlet(constant);
  if (model.isOutput(constant) || successors.length > MAX_READERS) return 0;
  const others = new Set(successors.map(({ node }) => model.node(node)).filter((node) => node !== reader));
  return Math.max(0, storedBytes(model.node(constant.node)) - sum([...others].map((node) => writtenBy(model, node))));
}

/** Whether the file would grow much if these results took the place of these nodes. */
export function growsFile(model: Model, nodes: readonly Node[], results: readonly Fact[]): boolean {
  const growth = bytesOf(results) - SMALL;
  const freedBy = (node: Node) =>
    sum([...new Set(node.inputs)].map((input) => (input ? shareOf(model, input, node) : 0)));
  return growth > 0 && growth > sum(nodes.map(freedBy));
}

/** Whether a weight is to be copied from its data file a piece at a time, and so cannot be rewritten. */
export const isStreamed = (weight: Weight | undefined): boolean =>
  weight?.place?.file !== undefined && weight.byteLength > MAX_FOLDED_BYTES;
