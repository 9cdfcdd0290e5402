/** The body of an If, a Loop or a Scan is lowered as a graph of its own. */
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";
import { captureSlot, initializerOp, inputOp } from "../graph/op.ts";

/** A symbol that is named after a dim. Should two dims get one name, a run at which they differ takes a variant. */
const lone = (dim: D.Dim) =>
  typeof dim === "number" ? dim : D.symbol(D.format(dim).replaceAll("`?", "size").replaceAll("`", ""));

/**
 * A copy of an analysed body, in which what it captures is a constant, or an input after its own. `captures` has the
 * capture slots of those inputs. The copy has no outer symbols, so each dim of an input gets its own.
 */
export function detachedBody(body: Model, functions: Model["functions"]): { graph: Model; captures: number[] } {
  const graph = Object.assign(body.clone(), { functions });
  const ports: Port[] = [];
  const captures: number[] = [];
  for (const node of graph.nodes) {
    const slot = captureSlot(node.op);
    if (slot === undefined) continue;
    const { constant } = node.outputs[0].fact;
    node.op = constant ? initializerOp({ weight: constant }) : inputOp();
    if (constant) continue;
    ports.push({ name: node.label, outlet: node.output() });
    captures.push(slot);
  }
  graph.inputs = [...graph.inputs, ...ports];
  for (const { outlet } of graph.inputs) {
    const { kind, dtype, shape, element } = graph.fact(outlet);
    const inner = element?.kind === "tensor" ? Fact.tensor(element.dtype) : undefined;
    graph.outlet(outlet).given = { kind, dtype, shape: shape?.map(lone), element: inner };
  }
  return { graph: graph.compact(), captures };
}
