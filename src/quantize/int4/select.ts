/** Decides which matrices of a model are rounded, and says why the others are not. */
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { byteLengthOf } from "../../tensor/dtype.ts";
import type { Site } from "../form.ts";
import { blockingOf, type ScaleType } from "./rounding.ts";
import { type Group, groupByMatrix } from "./tied.ts";
import { findUses, isProduct, type Use } from "./uses.ts";

export interface Selection {
  /** Each has only the uses that are to read the rounded matrix. */
  readonly groups: readonly Group[];
  /** All uses, in the order in which they run. */
  readonly order: readonly Use[];
  readonly notes: readonly string[];
}

/** A rounded weight may be larger than the original, and must still be finite. */
const LARGEST_WEIGHTS: Record<ScaleType, number> = { float32: 2 ** 126, float16: 2 ** 14 };

/** The most bytes that a use's matrix takes once it is rounded. */
export function packedBytes({ matrix, dtype }: Use, blockSize: number): number {
  const { blocks, codeBytes, zeroBytes } = blockingOf(matrix.depth, blockSize);
  return matrix.width * (codeBytes + zeroBytes + byteLengthOf(dtype, blocks));
}

export function selectMatrices(model: Model, isChosen: (site: Site) => boolean, blockSize: number): Selection {
  const declined = new Map<string, Node[]>();
  const decline = ({ node }: Site, reason: string) => {
    const nodes = declined.get(reason) ?? [];
    nodes.push(node);
    declined.set(reason, nodes);
  };
  const { uses, others, readerCounts } = findUses(model);
  for (const site of others.filter(isChosen)) decline(site, "the weight is not a matrix on the right of the product");

  const fitting: Use[] = [];
  const fittingCounts = new Map<Node, number>();
  for (const use of uses.filter(isChosen)) {
    if (!(use.dtype in LARGEST_WEIGHTS)) {
      decline(use, `int4 is for float32 and float16, not ${use.dtype}`);
    } else if (packedBytes(use, blockSize) >= use.matrix.weight.byteLength) {
      decline(use, "the weight is too narrow for blocks to make it smaller");
    } else {
      fitting.push(use);
      fittingCounts.set(use.source, (fittingCounts.get(use.source) ?? 0) + 1);
    }
  }

  // A product gets quicker even if the floats must stay for another node. A lookup would only get less accurate.
  const gaining: Use[] = [];
  for (const use of fitting) {
    if (isProduct(use) || fittingCounts.get(use.source) === readerCounts.get(use.source)) gaining.push(use);
    else decline(use, "another node reads the table as floats, so nothing would be saved");
  }

  const groups: Group[] = [];
  // A table and the output layer that has a copy of it are one layer, so leaving out the product leaves out both.
  const leftOut = new Set(gaining.every(isProduct) ? [] : uses.filter((use) => isProduct(use) && !isChosen(use)));
  for (const group of groupByMatrix([...gaining, ...leftOut])) {
    const all = [...group.ratios];
    const ratios = new Map(all.filter(([use]) => !leftOut.has(use)));
    const members = [...ratios.keys()];
    if (ratios.size < all.length && !members.some(isProduct)) {
      for (const use of members) decline(use, "its table is tied to a product that is not chosen");
    } else if (group.largest <= LARGEST_WEIGHTS[members[0].dtype as ScaleType]) groups.push({ ...group, ratios });
    else for (const use of members) decline(use, "a weight is not finite, or is near the limit of its type");
  }

  const notes = [...declined].map(([reason, [first, ...more]]) =>
    more.length > 0
      ? `${first} and ${more.length} more stay as they are: ${reason}`
      : `${first} stays as it is: ${reason}`,
  );
  return { groups, order: uses, notes };
}
