/** The body of an If, a Loop or a Scan as a graph that captures nothing. */
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";
import { captureSlot, initializerOp, inputOp } from "../graph/op.ts";

/** A symbol that is named after a dim. Should two dims get one name, a run at which they differ takes a variant. */
const lone = (dim: D.Dim) =>
  typeof dim === "number" ? dim : D.symbol(D.format(dim).replaceAll("`?", "size").replaceAll("`", ""));

interface ClosedBody {
  readonly graph: Model;
  /** The capture slot of each input after the body's own. */
  readonly captures: number[];
}

/** A copy of an analysed body, in which what it captures is a constant, or an input after its own. */
export function withCapturesAsInputs(body: Model, functions: Model["functions"]): ClosedBody {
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
  return { graph, captures };
}

/** A body for a plan of its own. That has no outer symbols, so each dim of an input gets its own. */
export function detachedBody(body: Model, functions: Model["functions"]): ClosedBody {
  const { graph, captures } = withCapturesAsInputs(body, functions);
  for (const { outlet } of graph.inputs) {
    const { kind, dtype, shape, element } = graph.fact(outlet);
    // No run binds the sizes of a sequence's items, so those that are not numbers may differ from item to item.
    const itemShape = element?.shape?.map((dim) => (typeof dim === "number" ? dim : D.fresh("value")));
    const inner = element?.kind === "tensor" ? Fact.tensor(element.dtype, itemShape) : undefined;
    graph.outlet(outlet).given = { kind, dtype, shape: shape?.map(lone), element: inner };
  }
  return { graph: graph.compact(), captures };
}
