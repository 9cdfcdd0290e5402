/** A box of the picture: a node, an output, or a group of other boxes. */
import type { NodeData, TensorId } from "../../protocol.ts";

/** A tensor's way from the box that gives it to one that reads it. Neither is a group. */
export interface Link {
  readonly tensor: TensorId;
  readonly from: Box;
  readonly to: Box;
}

export interface Box {
  /** Unique in its outline. A node's is its id. */
  readonly key: string;
  /** The last five are groups. `side` works out sizes or constants, and `ports` holds many inputs or outputs. */
  readonly kind: NodeData["role"] | "output" | "scope" | "section" | "side" | "ports" | "body";
  readonly title: string;
  /** An op's name, without what the groups around it already say, or a section's number. */
  shortName?: string;
  readonly node?: NodeData;
  /** What an output gives out. */
  readonly tensor?: TensorId;
  /** What it shows when it is open. A node has children if it has bodies. */
  readonly children: readonly Box[];
  /** Present if its children make up a whole graph. */
  readonly links?: readonly Link[];
  parent?: Box;
}

export function adopt(box: Box): Box {
  for (const child of box.children) child.parent = box;
  return box;
}

/** The groups around a box, innermost first. The last is the model's own graph. */
export function ancestorsOf(box: Box): Box[] {
  const ancestors: Box[] = [];
  for (let around = box.parent; around; around = around.parent) ancestors.push(around);
  return ancestors;
}

/** The boxes that a group holds, through its inner groups but not into the bodies of its nodes. */
export const membersOf = (box: Box): Box[] =>
  box.node || box.kind === "output" ? [box] : box.children.flatMap(membersOf);

/** A box and all that is in it. */
export const descendantsOf = (box: Box): Box[] => [box, ...box.children.flatMap(descendantsOf)];

/** The closed boxes that can be seen in an open one. */
export const closedIn = (box: Box, open: ReadonlySet<Box>): Box[] =>
  box.children.flatMap((child) => (open.has(child) ? closedIn(child, open) : child));

export const opsIn = (box: Box): NodeData[] =>
  descendantsOf(box).flatMap(({ node }) => (node?.role === "op" ? [node] : []));
