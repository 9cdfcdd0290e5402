/** Ops whose outputs are strided views of their input. */

import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import { fromBack, labelled } from "../axes.ts";
import { known, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";

/** Axis `i` of a Transpose's output is axis `perm[i]` of its input. */
export function permOf(op: OpContext): readonly number[] {
  if (!op.has("perm")) return range(op.rank(0)).reverse();
  const perm = op.ints("perm");
  const rank = op.fact(0).shape?.length ?? perm.length;
  if (perm.length !== rank || !range(rank).every((axis) => perm.includes(axis))) {
    op.fail(`perm [${perm.join(", ")}] is not an ordering of ${rank} axes`);
  }
  return perm;
}

export const views: Definition[] = [
  {
    type: "Transpose",
    safeToSpeculate: true,
    view: (op, input) => [D.permuteLayout(input, permOf(op))],
    gradient: (op, g, { dy }) => [
      () => g.op("Transpose", [dy], { perm: permOf(op).map((_, axis, perm) => perm.indexOf(axis)) }),
    ],
  },
  {
    type: "Expand",
    countInputs: [1],
    shapeInputs: ["shape"],
    // Strides do not show an axis of size 1 that stays so.
    axes(op, [y]) {
      const [input, output] = [op.shape(0), known(y.shape)];
      const kept = fromBack(input.length).map((axis) =>
        D.equals(known(input.at(axis)), known(output.at(axis))) ? axis : undefined,
      );
      return labelled([kept], [fromBack(output.length)]);
    },
    gradient: (op, g, { dy }) => [() => g.sumTo(dy, op.shape(0))],
    view(op, input) {
      const target = op.dims("shape").map((dim) => op.size(dim));
      return [D.broadcastLayout(input, op.broadcast(input.shape, target))];
    },
  },
];
