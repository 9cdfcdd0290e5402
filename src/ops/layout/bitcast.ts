/** BitCast: the same bits, as another type. */

import { tensorFromBytes, tensorToBytes } from "../../tensor/bytes.ts";
import { DTYPES } from "../../tensor/dtype.ts";
import { axisByAxis } from "../axes.ts";
import type { Definition } from "../definition.ts";
import { outputTypeIn } from "../elementwise/cast.ts";

export const bitCasts: Definition[] = [
  {
    type: "BitCast",
    axes: (op) => axisByAxis(op),
    dtypes(op) {
      const [from, to] = [op.fact(0).dtype, outputTypeIn(op, "to")];
      if (from && DTYPES[from].bits !== DTYPES[to].bits) {
        op.fail(`${from} has ${DTYPES[from].bits} bits, but ${to} has ${DTYPES[to].bits}`);
      }
      return [to];
    },
    infer: (op) => [op.shape(0)],
    evaluate: (op) => [tensorFromBytes(op.outputType(), op.outputShape(), tensorToBytes(op.tensor(0)))],
  },
];
