export const TARGETS = ["wasm", "native"] as const;

/** Axes by the name of an input or output. A name may have wildcards, and a negative axis counts from the back. */
export type Axes = readonly (readonly [name: string, axes: readonly number[]])[];

/** What a team asks of its models, beyond their being sound. */
export interface Policy {
  readonly maxBytes?: number;
  readonly maxFlops?: number;
  /** The sizes of dynamic axes at which FLOPs are counted. */
  readonly sizes?: readonly (readonly [symbol: string, size: number])[];
  readonly maxOpset?: number;
  readonly forbiddenOps?: readonly string[];
  readonly dynamicAxes?: Axes;
  readonly staticAxes?: Axes;
  readonly target?: (typeof TARGETS)[number];
}
