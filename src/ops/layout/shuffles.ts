/** Ops that put the same elements in another order. */

import * as D from "../../dims/index.ts";
import { range, sizeOf } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { EACH, labelled, WHOLE, wholeAlong } from "../axes.ts";
import { concrete, type EvalContext, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { copyRun } from "./copy.ts";

/** output = reshape(transpose(reshape(input, split), perm), shape) */
export interface BlockShuffle {
  readonly split: readonly D.Dim[];
  readonly perm: readonly number[];
  readonly shape: readonly D.Dim[];
}

function blockSize(op: OpContext): number {
  const block = op.int("blocksize");
  return block > 0 ? block : op.fail(`blocksize must be positive, not ${block}`);
}

function divided(op: OpContext, size: D.Dim, parts: number, what: string): D.Dim {
  op.equal(D.mod(size, parts), 0, () => `${what}, ${D.format(size)}, is not a multiple of ${parts}`);
  return D.floorDiv(size, parts);
}

export function depthToSpaceOf(op: OpContext): BlockShuffle {
  const [[n, depth, h, w], b] = [op.shape(0, 4), blockSize(op)];
  const c = divided(op, depth, b * b, "the number of channels");
  const shape = [n, c, D.mul(h, b), D.mul(w, b)];
  return op.choice("mode", ["DCR", "CRD"]) === "DCR"
    ? { split: [n, b, b, c, h, w], perm: [0, 3, 4, 1, 5, 2], shape }
    : { split: [n, c, b, b, h, w], perm: [0, 1, 4, 2, 5, 3], shape };
}

export function spaceToDepthOf(op: OpContext): BlockShuffle {
  const [[n, c, height, width], b] = [op.shape(0, 4), blockSize(op)];
  const [h, w] = [divided(op, height, b, "the height"), divided(op, width, b, "the width")];
  return { split: [n, c, h, b, w, b], perm: [0, 3, 5, 1, 2, 4], shape: [n, D.mul(c, b * b), h, w] };
}

const blockShuffle = (type: string, shuffleOf: (op: OpContext) => BlockShuffle): Definition => ({
  type,
  moves: [0],
  axes: (op) => wholeAlong(op, [1, 2, 3]),
  infer: (op) => [shuffleOf(op).shape],
  gradient(op, g, { dy }) {
    const { split, perm } = shuffleOf(op);
    const blocks = g.reshape(
      dy,
      perm.map((axis) => split[axis]),
    );
    return [() => g.op("Transpose", [blocks], { perm: perm.map((_, axis) => perm.indexOf(axis)) })];
  },
  evaluate(op) {
    const { split, perm } = shuffleOf(op);
    return [op.tensor(0).reshape(concrete(split)).transpose(perm).reshape(op.outputShape())];
  },
});

export const badLength = (length: string, steps: string) =>
  `sequence_lens has ${length}, but the input is ${steps} long`;

export function timeAxis(op: OpContext): number {
  const [time, batch] = [op.int("time_axis"), op.int("batch_axis")];
  if (time + batch !== 1 || time * batch !== 0)
    op.fail(`time_axis and batch_axis must be 0 and 1, not ${time} and ${batch}`);
  return time;
}

function reversed(op: EvalContext): Tensor {
  const [x, time] = [op.tensor(0), timeAxis(op)];
  const [from, result, run] = [x.data, x.copy(), sizeOf(x.shape.slice(2))];
  const offset = (step: number, sample: number) =>
    (time === 0 ? step * x.shape[1] + sample : sample * x.shape[1] + step) * run;
  for (const [sample, length] of op.ints(1).entries()) {
    if (length < 0 || length > x.shape[time]) op.fail(badLength(`${length}`, `${x.shape[time]}`));
    for (let step = 0; step < length; step++) {
      copyRun(result.storage, offset(step, sample), from, offset(length - 1 - step, sample), run);
    }
  }
  return result;
}

export const shuffles: Definition[] = [
  blockShuffle("DepthToSpace", depthToSpaceOf),
  blockShuffle("SpaceToDepth", spaceToDepthOf),
  {
    type: "ReverseSequence",
    axes(op) {
      const [axes, time] = [range(op.rank(0)), timeAxis(op)];
      return labelled([axes, [1 - time]], [axes], { passage: (axis) => (axis === time ? WHOLE : EACH) });
    },
    moves: [0],
    infer(op) {
      const [batch, shape] = [1 - timeAxis(op), op.shape(0)];
      if (shape.length < 2) op.fail(`its input must have at least 2 axes, not ${shape.length}`);
      op.equal(op.shape(1, 1)[0], shape[batch], (a, b) => `sequence_lens has ${a} entries, for a batch of ${b}`);
      return [shape];
    },
    evaluate: (op) => [reversed(op)],
  },
];
