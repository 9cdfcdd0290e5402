import { calledFunction } from "../analysis/functions.ts";
import type { OutletId } from "../graph/ids.ts";
import type { LocalFunction, Model } from "../graph/model.ts";
import { capturedIn } from "../graph/op.ts";
import { isRelabelling } from "../ops/traits.ts";

/** The search ends after this many outlets, which keeps the work linear in the weights. */
const MAX_OUTLETS = 256;

/** The types of the ops that use a tensor's values, past reshapes and transposes, and inside bodies and functions. */
export function readersOf(start: Model, outlet: OutletId, functions: readonly LocalFunction[]): string[] {
  const types = new Set<string>();
  const pending: [Model, OutletId][] = [[start, outlet]];
  for (let index = 0; index < Math.min(pending.length, MAX_OUTLETS); index++) {
    const [graph, id] = pending[index];
    for (const { node: reader, slot, captured } of graph.outlet(id).successors) {
      const node = graph.node(reader);
      const body = calledFunction(functions, node.op)?.body;
      if (captured) {
        for (const inner of capturedIn(node.op, slot)) pending.push([inner.body, inner.outlet]);
      } else if (body?.inputs[slot]) pending.push([body, body.inputs[slot].outlet]);
      else if (slot === 0 && node.outputs.length > 0 && isRelabelling(node.op)) pending.push([graph, node.output()]);
      else types.add(node.op.type);
    }
  }
  return [...types];
}
