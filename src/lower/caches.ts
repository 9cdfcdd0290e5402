/** Finds a model's caches (see `plan/caches.ts`), and gives each its buffer. */
import { contextOf } from "../analysis/node-context.ts";
import * as D from "../dims/index.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import { known } from "../ops/context.ts";
import { concatAxis } from "../ops/layout/joins.ts";
import type { View } from "../plan/buffers.ts";
import type { Capacity } from "../plan/caches.ts";
import type { Transfer } from "../plan/plan.ts";
import type { LoweringContext } from "./context.ts";

/** A cache is copied in runs of whole entries, which does not pay where an entry has fewer elements than this. */
const MIN_ENTRY = 4;

export interface Cache {
  /** An input of the model. */
  readonly past: OutletId;
  /** The output of the model that starts with `past`. */
  readonly present: OutletId;
  readonly pastView: View;
  readonly presentView: View;
  readonly growth: Transfer["cache"];
  readonly capacity: Capacity;
}

/** The joined axis of a Concat whose first input can grow along it, if the inputs' shapes tell all its sizes. */
function growingAxis({ model, values }: LoweringContext, concat: Node): number | undefined {
  const shapes = [...concat.sources(), concat.output()].map((outlet) => known(model.fact(outlet).shape));
  if (!values.areBound(shapes.flat())) return undefined;
  const axis = concatAxis(contextOf(model, concat));
  const entry = D.product(shapes[0].slice(axis + 1));
  return typeof shapes[0][axis] !== "number" && (typeof entry !== "number" || entry >= MIN_ENTRY) ? axis : undefined;
}

/** By their outputs. Only the inputs' symbols may be bound yet. */
export function findCaches(context: LoweringContext): Map<OutletId, Cache> {
  const { model, roles, plan } = context;
  const caches = new Map<OutletId, Cache>();
  if (!plan.capabilities.keepsCaches) return caches;
  const unclaimed = new Map(model.inputs.map(({ outlet }, input) => [outlet, input]));
  // Caches of one length share a symbol, so that their layers share kernels.
  const capacities = new Map<string, Capacity>();
  for (const [node, { role }] of roles) {
    if (role !== "planned" || !isOp(node.op, "Concat") || !model.isOutput(node.output())) continue;
    const [past, present] = [node.input(), node.output()];
    const input = unclaimed.get(past);
    const axis = growingAxis(context, node);
    if (input === undefined || axis === undefined) continue;
    const dtype = known(model.fact(present).dtype);
    const shape = known(model.fact(present).shape);
    const length = shape[axis];
    const capacity = capacities.get(D.keyOf(length)) ?? { symbol: D.fresh("data"), length };
    const whole = plan.allocate(dtype, shape.with(axis, capacity.symbol), { role: "cache" });
    if (whole.buffer.storage !== dtype) continue;
    capacities.set(D.keyOf(length), capacity);
    unclaimed.delete(past);
    const pastView = { ...whole, shape: known(model.fact(past).shape) };
    caches.set(present, {
      past,
      present,
      pastView,
      presentView: { ...whole, shape },
      growth: { input, axis },
      capacity,
    });
  }
  return caches;
}
