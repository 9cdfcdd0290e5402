/** What `diff` reports. Each node is one of the given models' own: `before` of the first, and `after` of the second. */
import type { Node } from "../../graph/node.ts";

/** One property that differs, as text. A side is absent where that model lacks the property. */
export interface Change {
  readonly what: string;
  readonly before?: string;
  readonly after?: string;
}

export type ChangeStatus = "added" | "removed" | "changed";

/** Something that only one model has, or a pair that differs. */
interface NodePair {
  readonly status: ChangeStatus;
  readonly before?: Node;
  readonly after?: Node;
  /** The function and the bodies that it lies in, outermost first. Empty in the top-level graph. */
  readonly within: readonly string[];
}

export interface NodeChange extends NodePair {
  /** Of a pair: its op, attributes and wiring. New values of its weights are listed apart. */
  readonly changes: readonly Change[];
}

/** How far the elements of a weight have moved. */
export interface WeightDistance {
  readonly elements: number;
  readonly changed: number;
  /** Of the changed elements, those that are NaN or infinite in either model. The figures below leave them out. */
  readonly nonFinite: number;
  /** Absent for strings. */
  readonly maxChange?: number;
  /** The Euclidean norm of the change, over that of the first weight. Absent for strings. */
  readonly relativeChange?: number;
}

/** Its nodes are initializers, Constant nodes, or inputs that have a default. */
export interface WeightChange extends NodePair {
  /** The type and shape on each side, with the values if they are few. */
  readonly values: { readonly before?: string; readonly after?: string };
  /** Where both have one shape, and both hold numbers or both text. */
  readonly distance?: WeightDistance;
}

/** Another name for the same thing, which no caller of the model can see. */
export interface Rename {
  readonly kind: "graph" | "node" | "tensor" | "weight";
  readonly before: string;
  readonly after: string;
}

export interface ModelDiff {
  /** Whether nothing differs but for `renames`. */
  readonly same: boolean;
  /** The names, order and types of the inputs and outputs, and what computes each output. */
  readonly interface: readonly Change[];
  /** With the IR version. */
  readonly opsets: readonly Change[];
  readonly metadata: readonly Change[];
  /** The functions that only one model has, and the signatures of the others. */
  readonly functions: readonly Change[];
  /** The numbers of initializers and of Constant nodes, where they differ. */
  readonly storage: readonly Change[];
  readonly nodes: readonly NodeChange[];
  readonly weights: readonly WeightChange[];
  readonly renames: readonly Rename[];
  /** For each node of either model that has a counterpart in the other, changed or not, that counterpart. */
  readonly counterparts: ReadonlyMap<Node, Node>;
}

/** A list with the change, or an empty one if the sides are equal. */
export const changeOf = (what: string, before: string | undefined, after: string | undefined): Change[] =>
  before === after ? [] : [{ what, before, after }];
