/** The sizes and settings that LSTM, GRU and RNN share. */

import * as D from "../../dims/index.ts";
import { type AxisMap, EACH, labelled, SCAN, WHOLE } from "../axes.ts";
import type { OpContext } from "../context.ts";
import { type Activation, activationsOf } from "./activations.ts";

const KINDS: Readonly<Record<string, { gates: number; defaults: readonly string[] }>> = {
  RNN: { gates: 1, defaults: ["Tanh"] },
  GRU: { gates: 3, defaults: ["Sigmoid", "Tanh"] },
  LSTM: { gates: 4, defaults: ["Sigmoid", "Tanh", "Tanh"] },
};

export interface Recurrence {
  readonly steps: D.Dim;
  readonly batch: D.Dim;
  readonly features: D.Dim;
  readonly hidden: D.Dim;
  /** Blocks of `hidden` rows in W and R: i, o, f, c for LSTM, and z, r, h for GRU. */
  readonly gates: number;
  /** For each direction, whether it runs from the last step to the first. */
  readonly backwards: readonly boolean[];
  /** For each direction: f, then g and h where the op has them. */
  readonly activations: readonly (readonly Activation[])[];
  /** The bound on what goes into a gate's activation. Infinity where there is none. */
  readonly clip: number;
  /** Whether the batch is the first axis of X, Y and the states. */
  readonly batchFirst: boolean;
  readonly outputShape: readonly D.Dim[];
  readonly stateShape: readonly D.Dim[];
}

/** The map of a recurrent layer whose inputs start as those of LSTM do. */
export function recurrentAxes(op: OpContext): AxisMap {
  const [x, y, state] = op.flag("layout") ? ["bt", "bt", "b"] : ["tb", "t_b", "_b"];
  const isCausal = !["reverse", "bidirectional"].includes(op.string("direction", "")) && !op.has("sequence_lens");
  return labelled([x, "", "", "", "b", state, state], [y, state, state], {
    passage: (label) => (label === "b" ? EACH : isCausal ? SCAN : WHOLE),
  });
}

export function recurrenceOf(op: OpContext): Recurrence {
  const { gates, defaults } = KINDS[op.applied.op.type];
  // The first version of GRU misspells its default.
  const direction =
    op.attribute("direction", "string") && op.choice("direction", ["forward", "reverse", "bidirectional"]);
  const backwards = direction === "bidirectional" ? [false, true] : [direction === "reverse"];
  const [directions, batchFirst] = [backwards.length, op.flag("layout")];
  const [first, second, features] = op.shape("X", 3);
  const [steps, batch] = batchFirst ? [second, first] : [first, second];
  const hidden = op.size(op.has("hidden_size") ? op.int("hidden_size") : op.shape("R", 3)[2]);
  const rows = D.mul(hidden, gates);
  const stateShape = batchFirst ? [batch, directions, hidden] : [directions, batch, hidden];
  const expected = {
    W: [directions, rows, features],
    R: [directions, rows, hidden],
    B: [directions, D.mul(rows, 2)],
    P: [directions, D.mul(hidden, 3)],
    sequence_lens: [batch],
    initial_h: stateShape,
    initial_c: stateShape,
  };
  for (const [name, shape] of Object.entries(expected)) if (op.has(name)) op.shaped(name, shape);
  const clip = op.float("clip", Infinity);
  if (!(clip > 0)) op.fail(`clip must be above 0, not ${clip}`);
  const outputShape = stateShape.toSpliced(batchFirst ? 1 : 0, 0, steps);
  const activations = activationsOf(op, defaults, directions);
  return { steps, batch, features, hidden, gates, backwards, activations, clip, batchFirst, outputShape, stateShape };
}
