/** Makes what an optimised model declares agree with what analysis has found. */
import * as D from "../src/dims/index.ts";
import { type DeclaredDim, type DeclaredType, typeOfFact } from "../src/graph/declared.ts";
import type { Fact } from "../src/graph/fact.ts";
import type { Model, Port } from "../src/graph/model.ts";
import { bodiesOf, graphsOf, isStructural } from "../src/graph/op.ts";
import { definitionOf } from "../src/ops/registry.ts";

/** A declared size is wrong if the true one differs, or is one that the caller chooses. A name is only a label. */
const isWrong = ({ value }: DeclaredDim, dim: D.Dim) =>
  typeof value === "number" && value >= 0 && (D.knownDifferent(value, dim) || D.asSymbol(dim)?.kind === "input");

/** A declared type with each part that contradicts the fact put right. */
function corrected(type: DeclaredType, fact: Fact): DeclaredType {
  const found = typeOfFact(fact);
  if (!found || !type.kind || type.kind === "sparse") return type;
  if (type.kind !== found.kind) return found;
  const [dims, truth] = [fact.shape, found.shape];
  const axis = (dim: DeclaredDim, i: number) => (dims && isWrong(dim, dims[i]) ? { ...dim, ...truth?.[i] } : dim);
  return {
    ...type,
    dtype: found.dtype ?? type.dtype,
    shape: type.shape && truth && type.shape.length !== truth.length ? truth : type.shape?.map(axis),
    element: type.element && fact.element ? corrected(type.element, fact.element) : type.element,
  };
}

function correctOutputs(graph: Model): void {
  const correct = (port: Port) => ({ ...port, type: port.type && corrected(port.type, graph.fact(port.outlet)) });
  graph.outputs = graph.outputs.map(correct);
  for (const node of graph.nodes) {
    // Only a body that analysis has been through has facts.
    const bodies = node.unsupported === undefined ? bodiesOf(node.op) : [];
    for (const body of bodies) if (body.contradiction === undefined) correctOutputs(body);
  }
}

/** Corrects the outputs' types, and drops stored guesses about inner tensors unless nothing else tells of them. */
export function refreshDeclarations(model: Model): void {
  correctOutputs(model);
  for (const { op, outputs, unsupported } of graphsOf(model).flatMap(({ nodes }) => nodes)) {
    const isOpaque = unsupported !== undefined || !(isStructural(op) || definitionOf(op));
    if (!isOpaque) for (const outlet of outputs) outlet.declared = undefined;
  }
}
