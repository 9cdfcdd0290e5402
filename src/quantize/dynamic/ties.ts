/** Exporters often write a tied output layer as a transposed copy of the table of embeddings. This ties them again. */
import type { Model } from "../../graph/model.ts";
import { makeOp } from "../../ops/spell.ts";
import type { Weight } from "../../tensor/weight.ts";
import { Scopes } from "../scopes.ts";
import type { Operand, Use } from "./uses.ts";

/** A weight is compared with at most this many tables of its shape, which keeps the cost linear. */
const MAX_COMPARED = 4;

function isTransposeOf(copy: Weight, table: Weight): boolean {
  const [rows, columns] = table.shape;
  const [copied, values] = [copy, table].map((weight) => weight.tensor().numbers());
  for (let row = 0; row < rows; row++) {
    for (let column = 0; column < columns; column++) {
      if (values[row * columns + column] !== copied[column * rows + row]) return false;
    }
  }
  return true;
}

/** Replaces each such copy by a Transpose of its table. Returns true if there was one: the uses are then stale. */
export function tieCopies(model: Model, uses: readonly Use[]): boolean {
  const operandsOf = (wanted: Use["kind"]) =>
    new Map(
      uses.flatMap(({ kind, operands: [first] }) => (kind === wanted ? [[first.source.node, first] as const] : [])),
    );
  const tables = new Map<string, Operand[]>();
  for (const table of operandsOf("lookup").values()) {
    const key = `${table.weight.shape.toReversed()}`;
    tables.set(key, [...(tables.get(key) ?? []), table].slice(0, MAX_COMPARED));
  }
  const scopes = new Scopes(model);
  let hasTied = false;
  for (const { source, weight, matrix } of operandsOf("product").values()) {
    const { graph, node } = source;
    const isInScope = (table: Operand) => table.source.graph === model || table.source.graph === graph;
    const candidates = matrix.rows === "input" ? (tables.get(`${weight.shape}`) ?? []) : [];
    const table = candidates.find(
      (one) => one.source.node !== node && isInScope(one) && isTransposeOf(weight, one.weight),
    );
    if (!table) continue;
    const input = scopes.bringInto(graph, { graph: table.source.graph, outlet: table.source.node.output() });
    const transpose = makeOp("Transpose", { perm: [1, 0] }, model.opsets.get(""));
    graph.reroute(node.output(), graph.addNode(node.label, transpose, [input]).output());
    hasTied = true;
  }
  if (hasTied) model.compact().analyse();
  return hasTied;
}
