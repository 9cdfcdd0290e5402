/** How the axes of an operator's inputs pass to its outputs. Batching, streaming and the layout rules read this. */

import type { Dim } from "../dims/index.ts";
import { range } from "../tensor/shape.ts";
import type { OpContext } from "./context.ts";
import { inputNamed } from "./signature.ts";

/** One axis of one of a node's inputs, or of one of its outputs. */
export interface AxisOf {
  readonly slot: number;
  readonly axis: number;
  /** Of an input: where its size is 1, the op repeats it to the size of the others. */
  readonly broadcasts?: boolean;
}

/** Which positions along the inputs' axis decide position `i` along the outputs'. */
export type Passage =
  /** Only position `i`, and in the same way for every `i`. So slicing the inputs slices the outputs. */
  | { readonly kind: "each" }
  /** The positions `i * stride + t * dilation - before`, for each tap `t`. Transposed, inputs and outputs swap roles. */
  | {
      readonly kind: "window";
      readonly taps: number;
      readonly stride: number;
      readonly dilation: number;
      readonly before: Dim;
      readonly after: Dim;
      readonly isTransposed: boolean;
    }
  /** Position `start + i * step`. Where that lies outside the input, the op pads. */
  | { readonly kind: "shift"; readonly start: Dim; readonly step: number }
  /** Positions near `i / scale`. */
  | { readonly kind: "resample"; readonly scale?: number }
  /** Position `i` and all before it, through a state. */
  | { readonly kind: "scan" }
  /** The axes are merged or split. They hold the same elements on both sides, in row-major order. */
  | { readonly kind: "regroup" }
  /** None of them, nor does their number matter. */
  | { readonly kind: "unread" }
  /** Any of them. */
  | { readonly kind: "whole" };

/**
 * Axes that run together through a node. One that is summed or consumed has no outputs, and a new one has no inputs.
 * The passage says nothing of an output that is not on the path.
 */
export interface AxisPath {
  readonly inputs: readonly AxisOf[];
  readonly outputs: readonly AxisOf[];
  readonly passage: Passage;
}

/** An axis of an input that is on no path is needed whole, so a map that says too little is still true. */
export type AxisMap = readonly AxisPath[];

/** An attribute or a constant input that speaks of the axes of input 0, with its meaning in one node. */
export type AxisParameter =
  /** It names one axis, or several. */
  | { readonly kind: "axis"; readonly name: string; readonly axis: number }
  | { readonly kind: "axes"; readonly name: string; readonly axes: readonly number[] }
  /** It names the first of the last axes, which the op takes together. Without a name, the op fixes their number. */
  | { readonly kind: "tail"; readonly name?: string; readonly axis: number }
  /** It is one or more lists, end to end, each with an entry for every axis. A `neutral` entry leaves its axis alone. */
  | {
      readonly kind: "entries";
      readonly name: string;
      readonly lists: readonly (readonly number[])[];
      readonly neutral?: number;
    };

export const EACH: Passage = { kind: "each" };
export const SCAN: Passage = { kind: "scan" };
export const UNREAD: Passage = { kind: "unread" };
export const WHOLE: Passage = { kind: "whole" };

/** Names an axis, as a letter of an Einsum does. An axis without a label is on no path. */
export type AxisLabel = string | number | undefined;

/** The labels of a tensor's axes, from the first. A string has a letter for each axis, and "_" for no label. */
export type AxisLabels = string | readonly AxisLabel[] | undefined;

export interface LabelOptions {
  /** The passage of a label. By default it is "each" for a label that reaches an output, and "whole" for any other. */
  passage?(label: string | number): Passage | undefined;
  /** The inputs that the op broadcasts. */
  readonly broadcasts?: readonly number[] | "all";
}

/** The map in which axes with one label run together. A product of matrices is `labelled(["mk", "kn"], ["mn"])`. */
export function labelled(
  inputs: readonly AxisLabels[],
  outputs: readonly AxisLabels[],
  { passage, broadcasts = [] }: LabelOptions = {},
): AxisMap {
  const paths = new Map<string | number, { inputs: AxisOf[]; outputs: AxisOf[] }>();
  const add = (side: "inputs" | "outputs", labels: AxisLabels, slot: number) => {
    const flag = side === "inputs" && (broadcasts === "all" || broadcasts.includes(slot)) ? { broadcasts: true } : {};
    for (const [axis, label] of [...(labels ?? [])].entries()) {
      if (label === undefined || label === "_") continue;
      const path = paths.get(label) ?? { inputs: [], outputs: [] };
      path[side].push({ slot, axis, ...flag });
      paths.set(label, path);
    }
  };
  for (const [slot, labels] of inputs.entries()) add("inputs", labels, slot);
  for (const [slot, labels] of outputs.entries()) add("outputs", labels, slot);
  return [...paths].map(([label, path]) => ({
    ...path,
    passage: passage?.(label) ?? (path.outputs.length > 0 ? EACH : WHOLE),
  }));
}

/** Labels that count from the back, so that those of tensors which broadcast together agree. */
export const fromBack = (rank: number): number[] => range(rank).map((axis) => axis - rank);

/** The labels of each input, by `fromBack`. */
export const inputsFromBack = (op: OpContext): AxisLabels[] =>
  range(op.inputCount).map((slot) => (op.has(slot) ? fromBack(op.rank(slot)) : undefined));

/** For an op whose outputs have the axes of input 0. */
export function axisByAxis(op: OpContext, passageOf: (axis: number) => Passage = () => EACH): AxisMap {
  const axes = range(op.rank(0));
  const outputs = range(op.outputCount).map(() => axes);
  return labelled([axes], outputs, { passage: (axis) => passageOf(Number(axis)) });
}

/** The same, where the op needs these axes whole, and takes each position of the others alone. */
export const wholeAlong = (op: OpContext, axes: readonly number[]): AxisMap =>
  axisByAxis(op, (axis) => (axes.includes(axis) ? WHOLE : EACH));

/** For an op whose outputs start with the first `count` axes of input 0, and that takes each position of those alone. */
export function leadingAxes(op: OpContext, count: number): AxisMap {
  const axes = range(Math.max(count, 0));
  const outputs = range(op.outputCount).map(() => axes);
  return labelled([axes], outputs);
}

/**
 * For an op that takes each sample of a batch alone. `inputs` has, by name, the batch axis of each input that has one.
 * Those in `broadcast` may have one entry for all samples. The outputs' batch axes are 0, unless given.
 */
export function batchAxes(
  op: OpContext,
  inputs: Readonly<Record<string, number | undefined>>,
  { broadcast = [], outputs = [] }: { broadcast?: readonly string[]; outputs?: readonly number[] } = {},
): AxisMap {
  const given = Object.entries(inputs).flatMap(([name, axis]) => {
    const slot = inputNamed(op.applied.signature, name);
    return slot < 0 || axis === undefined ? [] : [{ slot, axis, broadcasts: broadcast.includes(name) }];
  });
  const results = range(op.outputCount).map((slot) => ({ slot, axis: outputs[slot] ?? 0 }));
  return [{ inputs: given, outputs: results, passage: EACH }];
}

/** For `batchAxes`: 0 if an input has at least this many axes. With fewer, it serves all samples. */
export const firstAxisIfRank = (op: OpContext, name: string, rank: number): number | undefined =>
  op.has(name) && op.rank(name) >= rank ? 0 : undefined;
