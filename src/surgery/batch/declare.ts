/** Writes the batch into what a graph declares of its tensors. */
import * as D from "../../dims/index.ts";
import type { Declaration, DeclaredType } from "../../graph/declared.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { BatchedGraph } from "./graph.ts";
import { axesOf, type Placement } from "./placement.ts";

function withBatch(type: DeclaredType, shape: D.Dims | undefined, placement: Placement, rows: D.Dim): DeclaredType {
  if (type.element) return { ...type, element: withBatch(type.element, shape, placement, rows) };
  if (!type.shape || !shape) return type;
  const size = D.mul(placement.outer, rows, placement.inner);
  const isNameable = D.symbolsOf(size).every(({ kind }) => kind === "input");
  const declared = axesOf(shape).map((_, axis) => (type.shape?.length === shape.length && type.shape[axis]) || {});
  const value = D.asSymbol(size)?.name ?? (isNameable ? D.format(size) : undefined);
  return { ...type, shape: declared.with(placement.axis, { ...declared[placement.axis], value }) };
}

export function declareRows(graph: BatchedGraph): void {
  const { model } = graph;
  function declare<T extends Declaration>(declaration: T, outlet: OutletId): T {
    const placement = graph.placements.get(outlet);
    const { shape, element } = model.fact(outlet);
    // The batch of a list of maps is its length, which is not declared.
    if (!placement || !declaration.type || element?.kind === "map") return declaration;
    return {
      ...declaration,
      type: withBatch(declaration.type, shape ?? element?.shape, placement, graph.batching.rows),
    };
  }
  model.inputs = model.inputs.map((port) => declare(port, port.outlet));
  model.outputs = model.outputs.map((port) => declare(port, port.outlet));
  for (const outlet of model.nodes.flatMap(({ outputs }) => outputs)) {
    if (!graph.placements.has(outlet.id)) continue;
    outlet.given = undefined;
    graph.isChanged ||= outlet.declared?.type?.shape !== undefined;
    outlet.declared &&= declare(outlet.declared, outlet.id);
  }
}
