/** From the nodes of a model to values. */
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { storedValue } from "../graph/op.ts";
import { applyOp } from "./apply.ts";
import type { Expression } from "./expression.ts";
import { constantOf } from "./sources.ts";

/** The values of a model's outputs. Nodes are copied, apart from those whose outlets have a value in `given`. */
export function adopt(model: Model, given: ReadonlyMap<OutletId, Expression>): Expression[] {
  const values = new Map(given);
  const valueAt = (outlet: OutletId) => values.get(outlet) as Expression;
  const copy = ({ op, inputs, outputs, captures }: Node) => {
    const stored = storedValue(op);
    if (stored) return [constantOf(stored.weight, outputs[0].name)];
    const produced = outputs.map(({ name }) => name !== undefined);
    const sources = inputs.map((input) => input && valueAt(input));
    return applyOp(op, sources, produced, captures.map(valueAt));
  };
  for (const node of model.order()) {
    const known = node.outputs.map(({ id }) => values.get(id)).find((value) => value !== undefined);
    const outputs = known ? known.opCall.outputs : copy(node);
    for (const { id } of node.outputs) values.set(id, outputs[id.slot]);
  }
  return model.outputs.map(({ outlet }) => valueAt(outlet));
}
