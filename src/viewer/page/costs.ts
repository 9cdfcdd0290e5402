/** What a box costs, at the present sizes. */
import type { NodeData } from "../protocol.ts";
import { type Box, membersOf, opsIn } from "./graph/box.ts";
import { type ModelIndex, readsOf } from "./graph/model-index.ts";
import type { Amount, Sizes } from "./sizes.ts";

export const flopsOf = (box: Box, sizes: Sizes): Amount => sizes.total(membersOf(box).map(({ node }) => node?.flops));

/** The weights that a box's ops read, each once. */
export const weightsOf = (box: Box, index: ModelIndex): NodeData[] => [
  ...new Set(opsIn(box).flatMap((node) => readsOf(node).flatMap((tensor) => index.weight(tensor) ?? []))),
];

/** The bytes of its outputs and of its weights. */
export const bytesOf = (box: Box, index: ModelIndex, sizes: Sizes): Amount =>
  sizes.total([...membersOf(box).map(({ node }) => node), ...weightsOf(box, index)].map((node) => node?.bytes));
