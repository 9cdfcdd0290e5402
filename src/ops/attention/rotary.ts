/** RotaryEmbedding: turns each pair (a, b) of a head's first entries into (a·cos - b·sin, a·sin + b·cos). */

import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { labelled } from "../axes.ts";
import { concrete, type OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { castTo, workingFloat } from "../elementwise/operands.ts";
import { headsShape } from "./heads.ts";

function rotationOf(op: OpContext): { heads: D.Dim; size: D.Dim; pairs: D.Dim } {
  const [batch, heads, length, size] = headsShape(op, "X", "num_heads");
  const turned = op.size(op.int("rotary_embedding_dim") || size);
  op.atMost(turned, size, (asked, has) => `rotary_embedding_dim is ${asked}, but a head has ${has} entries`);
  op.equal(D.mod(turned, 2), 0, () => `${D.format(turned)} entries cannot be turned in pairs`);
  const rows = op.shape("cos_cache", op.has("position_ids") ? 2 : 3).slice(0, -1);
  const table = op.shaped("sin_cache", op.shaped("cos_cache", [...rows, D.floorDiv(turned, 2)]));
  op.broadcastTo(op.has("position_ids") ? op.shape("position_ids", 2) : rows, [batch, length]);
  return { heads, size, pairs: table[table.length - 1] };
}

function rotate(op: OpContext, graph: Composer, input: OutletId, ...tables: OutletId[]): OutletId[] {
  const [cosines, sines, positions] = tables;
  const { heads, ...rotation } = rotationOf(op);
  const [size, pairs] = concrete([rotation.size, rotation.pairs]);
  const [isPacked, isInterleaved, dtype] = [op.rank("X") === 3, op.flag("interleaved"), workingFloat(op.dtype("X"))];
  const x = castTo(graph, isPacked ? graph.op("Reshape", [input, [0, 0, ...concrete([heads]), size]]) : input, dtype);
  // With an axis for the two entries of a pair, the rotation is elementwise: x·cos + (-b, a)·sin.
  const pairAxis = isInterleaved ? 4 : 3;
  const withPairAxis = (size: number) => (isInterleaved ? [size, 2] : [2, size]);
  const [cos, sin] = [cosines, sines].map((table) => {
    const rows = positions ? graph.op("Gather", [table, positions]) : table;
    return graph.op("Unsqueeze", [castTo(graph, rows, dtype), [isPacked ? 2 : 1, pairAxis]]);
  });

  const isWhole = 2 * pairs === size;
  const part = (start: number, end: number) => graph.op("Slice", [x, [start], [end], [3]]);
  const paired = graph.op("Reshape", [isWhole ? x : part(0, 2 * pairs), [0, 0, 0, ...withPairAxis(pairs)]]);
  const swapped = graph.op("Slice", [paired, [1], [-3], [pairAxis], [-1]]);
  const signed = graph.op("Mul", [swapped, Tensor.from([-1, 1], withPairAxis(1), dtype)]);
  const sum = graph.op("Add", [graph.op("Mul", [paired, cos]), graph.op("Mul", [signed, sin])]);
  const turned = graph.op("Reshape", [sum, [0, 0, 0, 2 * pairs]]);
  const whole = isWhole ? turned : graph.op("Concat", [turned, part(2 * pairs, size)], { axis: 3 });
  const y = castTo(graph, whole, op.dtype("X"));
  return [isPacked ? graph.op("Reshape", [y, [0, 0, ...concrete([D.mul(heads, size)])]]) : y];
}

export const rotations: Definition[] = [
  {
    type: "RotaryEmbedding",
    axes(op) {
      const x = op.rank("X") === 3 ? "bt" : "bht";
      const tables = op.has("position_ids") ? "" : "bt";
      return labelled([x, tables, tables, "bt"], [x]);
    },
    infer(op) {
      rotationOf(op);
      return [op.shape("X")];
    },
    compose: rotate,
  },
];
