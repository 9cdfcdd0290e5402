import type { Node } from "../graph/node.ts";
import type { Patch } from "../graph/patch.ts";
import type { Rewriter } from "./rewriter.ts";

export interface Rule {
  readonly name: string;
  /** What the rule does, in one line. */
  readonly equation?: string;
  /**
   * True if every value stays the same. False for a rounding rule, after which floats may differ in their last bits, and
   * in no other way. `contract.ts` says what that forbids.
   */
  readonly exact: boolean;
  /** Of a rounding rule: it only reorders the terms of an op's sums, as any runtime may, so it is safe before any op. */
  readonly onlyReordersSums?: boolean;
  /** The op types that it starts from, with the domain unless that is the standard one. */
  readonly on: readonly string[] | "any";
  /**
   * Gives a patch, or nothing to decline. It never edits the model. Reading a fact that is not known declines too, and
   * so does staging a node that the model's opset does not allow.
   */
  rewrite(node: Node, patch: Rewriter): Patch | undefined;
}

/** Rules that are applied together, until none fires. */
export interface Pass {
  readonly name: string;
  readonly rules: readonly Rule[];
}

export const rule = (definition: Rule): Rule => definition;
