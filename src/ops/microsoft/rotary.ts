/** Rotary position embeddings, as the standard RotaryEmbedding. */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisSize } from "../attention/heads.ts";
import { batchAxes, firstAxisIfRank } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer } from "../definition.ts";
import { type Attributes, type Composition, checkCount, countTo, microsoft, oneOf, signed, widened } from "./domain.ts";

/** The standard op's attributes. Without a count of heads, the width of the tables gives their size. */
function settingsOf(op: OpContext) {
  const rank = op.rank(0);
  const turned = op.int("rotary_embedding_dim");
  if (rank !== 3 && rank !== 4) op.fail(`the input must have 3 or 4 axes, not ${rank}`);
  const headCount = () => {
    if (turned > 0) return op.int("num_heads");
    const [hidden, half] = concrete([op.shape(0)[2], op.shape("cos_cache", 2)[1]]);
    return hidden % (2 * half) === 0 ? hidden / (2 * half) : op.fail(`heads of ${2 * half} do not fill ${hidden}`);
  };
  return {
    interleaved: oneOf(op, "interleaved", [0, 1]),
    num_heads: rank === 3 ? headCount() : undefined,
    rotary_embedding_dim: turned,
  };
}

/**
 * A table with a column for each pair that is turned. It may come with one for each pair of a whole head. onnxruntime
 * then reads it as if its rows were of the narrower width, and so does this.
 */
function narrowed(op: OpContext, g: Composer, table: OutletId): OutletId {
  const pairs = op.int("rotary_embedding_dim") / 2;
  const [rows, columns] = op.shaped("sin_cache", op.shape("cos_cache", 2));
  if (pairs === 0 || !Number.isInteger(pairs) || D.equals(columns, pairs)) return table;
  op.atMost(pairs, columns, () => `cos_cache is ${D.formatShape([rows, columns])}, but ${pairs} pairs are turned`);
  const used = g.op("Mul", [axisSize(g, table, 0), pairs]);
  return g.op("Reshape", [g.op("Slice", [g.op("Reshape", [table, [-1]]), [0], used]), [-1, pairs]]);
}

/** One position is that of the first entry of every sequence. */
const rotate: Composition = (op, g, x, positions, cos, sin) => {
  const settings = settingsOf(op);
  const counted = () => {
    checkCount(op, "position_ids", 1);
    const row = g.op("Add", [countTo(g, axisSize(g, x, op.rank(0) - 2)), positions]);
    return g.op("Expand", [row, g.op("Concat", [axisSize(g, x, 0), [1]], { axis: 0 })]);
  };
  const tables = [cos, sin].map((table) => narrowed(op, g, table));
  return [g.op("RotaryEmbedding", [x, ...tables, op.rank(1) < 2 ? counted() : positions], settings)];
};

/** For each pair, which of a token's three positions turns it: 0 for time, 1 for height, 2 for width. */
function streamsOf(op: OpContext): number[] {
  const sections = op.ints("mrope_section");
  const [width] = concrete([op.shape("cos_cache", 2)[1]]);
  const pairs = op.int("rotary_embedding_dim") / 2 || width;
  if (sections.length !== 3 || Math.min(...sections) < 0 || sections[0] + sections[1] + sections[2] !== pairs) {
    op.fail(`mrope_section must be three counts that add up to ${pairs}`);
  }
  if (oneOf(op, "mrope_layout", [0, 1]) === 0) return sections.flatMap((count, stream) => range(count).fill(stream));
  return range(pairs).map((pair) => (pair < 3 * sections[pair % 3] ? pair % 3 : 0));
}

const rotateMultimodal: Composition = (op, g, x, positions, cos, sin) => {
  const settings = settingsOf(op);
  op.shaped("position_ids", op.shape("position_ids", 3).with(0, 3));
  const streams = streamsOf(op);
  const takes = (stream: number) =>
    Tensor.from(
      streams.map((own) => Number(own === stream)),
      undefined,
      "bool",
    );
  const angles = [cos, sin].map((given) => {
    const table = narrowed(op, g, given);
    const [time, height, width] = range(3).map((stream) =>
      g.op("Gather", [table, g.op("Gather", [positions, stream])]),
    );
    return g.op("Mul", [g.op("Where", [takes(0), time, g.op("Where", [takes(1), height, width])]), op.float("scale")]);
  });
  return [g.op("RotaryEmbedding", [x, ...angles], settings)];
};

const INPUTS = "input:T position_ids:int64 cos_cache:T sin_cache:T";
/** is_packed_batching only lifts onnxruntime's check that a sequence is no longer than the tables. */
const SHARED: Attributes = {
  interleaved: ["int", 0],
  is_packed_batching: ["int", 0],
  num_heads: ["int", 0],
  rotary_embedding_dim: ["int", 0],
  scale: ["float", 1],
};

export const fusedRotations = microsoft([
  // onnxruntime does not apply this op's scale, so the models that it runs have their factor in the tables.
  {
    type: "RotaryEmbedding",
    axes: (op) => batchAxes(op, { input: 0, position_ids: firstAxisIfRank(op, "position_ids", 2) }),
    ...signed(INPUTS, "output:T", SHARED),
    infer: (op) => [op.shape(0)],
    compose: rotate,
  },
  {
    type: "MRotaryEmbedding",
    axes: (op) => batchAxes(op, { input: 0, position_ids: 1 }),
    ...signed(INPUTS, "output:T", { ...SHARED, mrope_section: "ints!", mrope_layout: ["int", 0] }),
    compose: widened(rotateMultimodal),
  },
]);
