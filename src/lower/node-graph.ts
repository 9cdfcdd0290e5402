import { calledFunction } from "../analysis/functions.ts";
import { AnalysableModel } from "../analysis/index.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf } from "../graph/op.ts";

/** A graph of one node, with an input for each of its sources, so that a plan need not hold the whole model. */
export function graphOfNode(model: Model, node: Node): Model {
  const graph = new AnalysableModel({ irVersion: model.irVersion, opsets: model.opsets });
  if (bodiesOf(node.op).length > 0 || calledFunction(model.functions, node.op)) graph.functions = model.functions;
  const inputFor = (source: OutletId) => {
    const { name = "", fact } = model.outlet(source);
    return graph.addInput(name, { kind: fact.kind, dtype: fact.dtype, shape: fact.shape });
  };
  const inputs = node.inputs.map((source) => source && inputFor(source));
  const captures = node.captures.map(inputFor);
  const names = node.outputs.map(({ name }) => name);
  const copy = graph.addNode(node.name, node.op, inputs, names);
  copy.notes = node.notes;
  graph.setCaptures(copy, captures);
  return graph;
}
