/** One node of the original, as the code that streams its kind of operator sees it. */
import type * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Node } from "../../graph/node.ts";
import type { Op } from "../../graph/op.ts";
import type { AxisPath } from "../../ops/axes.ts";
import type { OpContext } from "../../ops/context.ts";
import type { Shape } from "../../tensor/shape.ts";
import type { Signal } from "./signal.ts";
import type { Step } from "./step.ts";

/** A tensor of the original that has a time axis. */
export interface Extent {
  readonly axis: number;
  /** The size of that axis. */
  readonly length: D.Dim;
  /** Its shape in a step. */
  readonly shape: Shape;
}

/** A tensor of a fixed size that is computed from the first frames of a signal. */
export interface Opening {
  readonly tensor: OutletId;
  /** The first chunk in which it has its value. */
  readonly readyChunk: number;
}

export interface Site {
  readonly node: Node;
  /** The node's attributes and the facts of its inputs, for the whole signal. */
  readonly op: OpContext;
  readonly step: Step;
  /** The slots of the inputs that have a time axis. */
  readonly timed: readonly number[];
  /** The path of the time axis through the node, where its axis map has one. */
  readonly path?: AxisPath;
  /** The least delay at which the node can run. One that reads another input of the model cannot run in the warm-up. */
  readonly earliest: number;
  /** An input that has a time axis. */
  signal(slot: number): Signal;
  /** An input that has none, and is the same in every step. Undefined if it is left out. */
  still(slot: number): OutletId | undefined;
  /** The input, if it is an opening. */
  opening(slot: number): Opening | undefined;
  /** An output, which must have a time axis. */
  extent(slot?: number): Extent;
  /** Adds the node again, on other inputs. With another op, it has only its first output. */
  copy(inputs: readonly (OutletId | undefined)[], op?: Op): OutletId[];
}

/** What is particular to an output's signal. The rest follows from its facts. */
export type Result = Pick<Signal, "tensor" | "delay"> & Partial<Pick<Signal, "rows" | "margin" | "fill" | "isUniform">>;

/** Adds a node's work to the step, and gives a result for each output that can be streamed. */
export type StreamOp = (site: Site) => readonly (Result | undefined)[];

/** The node's inputs, with another tensor in place of the first. */
export const withFirstInput = (site: Site, first: OutletId): (OutletId | undefined)[] =>
  site.node.inputs.map((_, slot) => (slot === 0 ? first : site.still(slot)));
