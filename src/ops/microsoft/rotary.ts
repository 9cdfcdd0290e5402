/** RotaryEmbedding, as the standard op of that name. */

import { axisSize } from "../attention/heads.ts";
import { concrete } from "../context.ts";
import { type Composition, checkCount, countTo, microsoft, refuse, signed } from "./domain.ts";

/** One position is that of the first entry of every sequence. Without a count of heads, the cache gives their size. */
const rotate: Composition = (op, g, x, positions, cos, sin) => {
  refuse(op, "is_packed_batching");
  if (op.float("scale") !== 1) op.unsupported("a scale other than 1 is not supported");
  const [rank, turned] = [op.rank(0), op.int("rotary_embedding_dim")];
  if (rank !== 3 && rank !== 4) op.fail(`the input must have 3 or 4 axes, not ${rank}`);
  const headCount = () => {
    if (turned > 0) return op.int("num_heads");
    const [hidden, half] = concrete([op.shape(0)[2], op.shape("cos_cache", 2)[1]]);
    return hidden % (2 * half) === 0 ? hidden / (2 * half) : op.fail(`heads of ${2 * half} do not fill ${hidden}`);
  };
  const counted = () => {
    checkCount(op, "position_ids", 1);
    const row = g.op("Add", [countTo(g, axisSize(g, x, rank - 2)), positions]);
    return g.op("Expand", [row, g.op("Concat", [axisSize(g, x, 0), [1]], { axis: 0 })]);
  };
  const settings = {
    interleaved: op.int("interleaved"),
    num_heads: rank === 3 ? headCount() : undefined,
    rotary_embedding_dim: turned,
  };
  return [g.op("RotaryEmbedding", [x, cos, sin, op.rank(1) < 2 ? counted() : positions], settings)];
};

export const fusedRotations = microsoft([
  {
    type: "RotaryEmbedding",
    ...signed("input:T position_ids:int64 cos_cache:T sin_cache:T", "output:T", {
      interleaved: ["int", 0],
      is_packed_batching: ["int", 0],
      num_heads: ["int", 0],
      rotary_embedding_dim: ["int", 0],
      scale: ["float", 1],
    }),
    infer: (op) => [op.shape(0)],
    compose: rotate,
  },
]);
