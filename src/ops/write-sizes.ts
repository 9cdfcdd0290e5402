/**
 * Computes dims at run time. Gradients and streams must get every size, so this writes each operation in a form that
 * holds for all values. The optimiser's `passes/shapes/planner.ts` searches for the cheapest form instead, and may find none.
 */
import * as D from "../dims/index.ts";
import type { OutletId } from "../graph/ids.ts";
import { Tensor } from "../tensor/tensor.ts";
import { known } from "./context.ts";
import type { Composer } from "./definition.ts";

type EmitOperation = (graph: Composer, a: OutletId, b: OutletId) => OutletId;

const OPERATIONS: Record<Exclude<D.Atom["kind"], "symbol">, EmitOperation> = {
  // Div truncates, which is right once the remainder is gone.
  floorDiv: (g, a, b) => g.op("Div", [g.op("Sub", [a, g.op("Mod", [a, b])]), b]),
  mod: (g, a, b) => g.op("Mod", [a, b]),
  min: (g, a, b) => g.op("Min", [a, b]),
  max: (g, a, b) => g.op("Max", [a, b]),
  broadcast: (g, a, b) => g.op("Where", [g.op("Equal", [a, 1]), b, a]),
};

/** An int64 vector of `dims`. `read` gives a dim as a vector of one entry; one that it lacks is put together from its parts. */
export function writeSizes(
  graph: Composer,
  dims: readonly D.Dim[],
  read: (dim: D.Dim) => OutletId | undefined,
): OutletId {
  const constant = (values: readonly number[]) => graph.constant(Tensor.from(values, [values.length], "int64"));
  const fold = (type: string, values: OutletId[]) => values.reduce((a, b) => graph.op(type, [a, b]));
  const ofAtom = (atom: D.Atom): OutletId =>
    read(D.ofAtom(atom)) ??
    known(
      atom.kind === "symbol" ? undefined : atom.args.map(write).reduce((a, b) => OPERATIONS[atom.kind](graph, a, b)),
    );
  const ofTerm = ({ coefficient, atoms }: D.Term) => fold("Mul", [constant([coefficient]), ...atoms.map(ofAtom)]);
  const write = (dim: D.Dim): OutletId =>
    typeof dim === "number" ? constant([dim]) : (read(dim) ?? fold("Add", D.structureOf(dim).map(ofTerm)));
  return D.isStatic(dims) ? constant(dims) : graph.op("Concat", dims.map(write), { axis: 0 });
}
