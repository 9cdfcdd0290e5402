/** What a rewrite between opsets is given, and the steps that several rewrites share. */
import { UnsupportedError } from "../../src/errors.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { known, type OpContext } from "../../src/ops/context.ts";
import type { Composer, ComposerInput, Parameters } from "../../src/ops/definition.ts";
import { definitionOf } from "../../src/ops/registry.ts";

/** A node that is being rewritten. */
export interface Old {
  readonly op: OpContext;
  /** Takes ops as the newest opset spells them, and writes them in `version`. */
  readonly graph: Composer;
  /** The opset to write in. */
  readonly version: number;
  /** An omitted input is `undefined`. */
  readonly inputs: readonly OutletId[];
  /**
   * The same op on the other side of the change that this rewrite crosses. `changes` names attributes or inputs, and
   * `undefined` removes one. The remaining changes on the way to `version` are then crossed in turn.
   */
  respell(changes?: Parameters, inputs?: readonly ComposerInput[]): OutletId[];
  /** As `respell`, but nothing is carried over, and `opset` may skip the remaining changes. */
  renamed(type: string, inputs: readonly ComposerInput[], parameters: Parameters, opset?: number): OutletId[];
}

/** Gives the node's outputs, or nothing if the change does not concern this node. */
export type Rewrite = (old: Old) => readonly OutletId[] | undefined;

/** The operators whose meaning changed in an opset, and how to take a node across that change. */
export type Change = readonly [names: string | readonly string[], changedIn: number, rewrite: Rewrite];

export function refuse(reason: string): never {
  throw new UnsupportedError(reason);
}

/** The op as its definition composes it of others. */
export function composed({ op, graph, inputs }: Old): OutletId[] {
  const compose = definitionOf(op.applied.op)?.compose ?? refuse("its meaning has changed");
  return compose(op, graph, ...inputs).map(known);
}

/** The size of an axis: a number where it is fixed, or else an int64 scalar. */
export function sizeAlong(graph: Composer, x: OutletId, axis: number): number | OutletId {
  const size = graph.fact(x).shape?.at(axis);
  return typeof size === "number" ? size : graph.op("Gather", [graph.op("Shape", [x]), axis]);
}

/** The contents of a constant. */
export const numbersOf = (graph: Composer, x: OutletId | undefined) => x && graph.fact(x).constant?.tensor().numbers();
