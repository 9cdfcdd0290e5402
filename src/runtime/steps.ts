/** What lowering makes of a graph, and a program runs. */
import type { Dim } from "../dims/index.ts";
import type { Fact, Requirement } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Launch, View } from "../backends/cpu/contract.ts";
import type { Value } from "../tensor/value.ts";

/** A node of the graph, for messages and the profile. */
export interface Origin {
  readonly name: string;
  readonly op: string;
  /** The user's node that it stands for, as a message names it. */
  readonly described: string;
}

/** A requirement that is checked once the sizes are known. The kernels rely on it to stay in bounds. */
export interface Guard extends Requirement {
  /** The node that has it, as a message names it. */
  readonly node: string;
}

/** Where a symbol's value is read: an axis of a tensor. */
export interface SymbolSource {
  readonly symbol: string;
  readonly outlet: OutletId;
  readonly axis: number;
}

/**
 * Values live in the device's arena, as views, or outside it, as the interpreter's values. `upload` and `download`
 * copy between the two, and the view of a download is row-major.
 */
export type Step =
  | { readonly kind: "launch"; readonly launch: Launch; readonly nodes: readonly Origin[] }
  | { readonly kind: "upload" | "download"; readonly outlet: OutletId; readonly view: View }
  /** The outlet's fact gives its contents, from the sizes alone. */
  | { readonly kind: "known"; readonly outlet: OutletId; readonly fact: Fact }
  | Interpreted;

/** Work that JavaScript does, on values outside the arena. */
export interface Interpreted {
  readonly kind: "interpret";
  readonly nodes: readonly Origin[];
  readonly inputs: readonly (OutletId | undefined)[];
  readonly outputs: readonly OutletId[];
  /** The results depend on nothing but the sizes, so they are kept from one call to the next. */
  readonly fixed: boolean;
  run(inputs: readonly (Value | undefined)[]): readonly (Value | undefined)[];
}

/** Runs a step, so that it can be timed. */
export type Watcher = (step: Step, sizeOf: (dim: Dim) => number, run: () => void) => void;

/** Steps whose sizes are all known when the first begins. A size that depends on data ends a segment. */
export interface Segment {
  /** The symbols that get their values just before this segment. */
  readonly binds: readonly SymbolSource[];
  readonly guards: Guard[];
  steps: Step[];
}

/** A lowered graph. It needs neither the graph nor the compiler to run, unless it has interpreted steps. */
export interface Plan {
  readonly inputs: readonly OutletId[];
  readonly outputs: readonly OutletId[];
  readonly segments: readonly Segment[];
}
