/** Which nodes of a model depend on the values of its inputs. */
import * as D from "../dims/index.ts";
import type { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, captureSlot, isOp, isStructural } from "../graph/op.ts";
import type { InnerGraphsOf } from "./match.ts";

/** Whether the sizes of the model's inputs settle this shape. */
export const hasPlainShape = ({ shape }: Fact): boolean =>
  shape?.every((dim) => D.symbolsOf(dim).every(({ kind }) => kind === "input")) === true;

/** Whether a node's result tells nothing of the values in this input. */
export function ignoresValues(graph: Model, node: Node, slot: number): boolean {
  if (isOp(node.op, "CastLike")) return slot === 1;
  return isOp(node.op, "Shape", "Size") && hasPlainShape(graph.fact(node.input()));
}

/** The nodes of an analysed model, in bodies too, whose results follow from constants and the sizes of the inputs. */
export function sizeOnlyNodes(model: Model, inner: InnerGraphsOf): Set<Node> {
  const found = new Set<Node>();
  const isFound = (graph: Model, outlet: OutletId | undefined) => !outlet || found.has(graph.node(outlet.node));
  const visit = (graph: Model, inputs: readonly boolean[], captures: readonly boolean[]) => {
    for (const [slot, { outlet }] of graph.inputs.entries()) if (inputs[slot]) found.add(graph.node(outlet.node));
    for (const node of graph.order()) {
      if (isStructural(node.op)) {
        if (isStructural(node.op, "Initializer") || captures[captureSlot(node.op) ?? -1]) found.add(node);
        continue;
      }
      const given = node.inputs.map((source, slot) => isFound(graph, source) || ignoresValues(graph, node, slot));
      const captured = node.captures.map((source) => isFound(graph, source));
      const bodies = inner(graph, node);
      // A function gets the node's own inputs. What a loop's body gets changes from turn to turn.
      for (const body of bodies) visit(body, bodiesOf(node.op).length === 0 ? given : [], captured);
      const isRepeatable =
        bodies.length === 0
          ? node.op.deterministic
          : bodies.every((body) => body.outputs.every(({ outlet }) => isFound(body, outlet)));
      if (isRepeatable && given.every(Boolean)) found.add(node);
    }
  };
  visit(model, [], []);
  return found;
}
