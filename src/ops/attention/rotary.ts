/** RotaryEmbedding: turns each pair (a, b) of a head's first entries into (a·cos - b·sin, a·sin + b·cos). */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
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
  const [cos, sin] = [cosines, sines].map((table) => {
    const rows = positions ? graph.op("Gather", [table, positions]) : table;
    return graph.op("Unsqueeze", [castTo(graph, rows, dtype), [isPacked ? 2 : 1]]);
  });

  const part = (start: number, end: number, step = 1) => graph.op("Slice", [x, [start], [end], [3], [step]]);
  const [a, b] = [0, 1].map((i) => (isInterleaved ? part(i, 2 * pairs, 2) : part(i * pairs, (i + 1) * pairs)));
  const halves = [
    graph.op("Sub", [graph.op("Mul", [a, cos]), graph.op("Mul", [b, sin])]),
    graph.op("Add", [graph.op("Mul", [a, sin]), graph.op("Mul", [b, cos])]),
  ];
  const interleave = () => {
    const columns = halves.map((half) => graph.op("Unsqueeze", [half, [4]]));
    return graph.op("Reshape", [graph.op("Concat", columns, { axis: 4 }), [0, 0, 0, 2 * pairs]]);
  };
  const parts = [...(isInterleaved ? [interleave()] : halves), ...(2 * pairs < size ? [part(2 * pairs, size)] : [])];
  const y = castTo(graph, parts.length > 1 ? graph.op("Concat", parts, { axis: 3 }) : parts[0], op.dtype("X"));
  return [isPacked ? graph.op("Reshape", [y, [0, 0, ...concrete([D.mul(heads, size)])]]) : y];
}

export const rotations: Definition[] = [
  {
    type: "RotaryEmbedding",
    infer(op) {
      rotationOf(op);
      return [op.shape("X")];
    },
    compose: rotate,
  },
];
