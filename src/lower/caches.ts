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
import { DTYPES } from "../tensor/dtype.ts";
import { isHalf } from "../tensor/halves.ts";
import type { LoweringContext } from "./context.ts";

/** A cache is copied in runs of whole entries, which does not pay where an entry has fewer elements than this. */
const MIN_ENTRY = 4;

/**
 * `output = concat(input, …)`. A model that computes in float16 may take and give float32, and then has a Cast on either
 * side of the Concat. Its buffer holds float16, and the transfers convert.
 */
interface Continuation {
  readonly input: OutletId;
  readonly concat: Node;
  readonly output: OutletId;
}

export interface Cache extends Continuation {
  /** The Concat's first input and its result. */
  readonly past: View;
  readonly present: View;
  readonly growth: Transfer["cache"];
  readonly capacity: Capacity;
}

function continuationOf({ model, roles }: LoweringContext, output: OutletId): Continuation | undefined {
  const producerOf = ({ node }: OutletId, type: string) =>
    isOp(model.node(node).op, type) && roles.get(model.node(node))?.role === "planned" ? model.node(node) : undefined;
  const widening = producerOf(output, "Cast");
  const concat = producerOf(widening?.input() ?? output, "Concat");
  if (!concat) return undefined;
  if (!widening) return { input: concat.input(), concat, output };
  const input = producerOf(concat.input(), "Cast")?.input();
  const isWide = (outlet: OutletId) => model.fact(outlet).dtype === "float32";
  const isConverted = input && isWide(input) && isWide(output) && isHalf(known(model.fact(concat.output()).dtype));
  return isConverted ? { input, concat, output } : undefined;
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
  const { model, plan } = context;
  const caches = new Map<OutletId, Cache>();
  if (!plan.capabilities.keepsCaches) return caches;
  const unclaimed = new Map(model.inputs.map(({ outlet }, input) => [outlet, input]));
  // Caches of one length share a symbol, so that their layers share kernels.
  const capacities = new Map<string, Capacity>();
  for (const { outlet } of model.outputs) {
    const found = continuationOf(context, outlet);
    if (!found || !unclaimed.has(found.input)) continue;
    const { concat } = found;
    const axis = growingAxis(context, concat);
    if (axis === undefined) continue;
    const dtype = known(concat.outputs[0].fact.dtype);
    const shape = known(concat.outputs[0].fact.shape);
    const length = shape[axis];
    const fillsWords = D.mod(D.mul(DTYPES[dtype].bits, ...shape.slice(axis + 1)), 32) === 0;
    if (plan.capabilities.movesCachesByWords && !(fillsWords && model.fact(outlet).dtype === dtype)) continue;
    const capacity = capacities.get(D.keyOf(length)) ?? { symbol: D.fresh("data"), length };
    const whole = plan.allocate(dtype, shape.with(axis, capacity.symbol), { role: "cache" });
    if (whole.buffer.storage !== dtype) continue;
    const growth = { input: known(unclaimed.get(found.input)), axis };
    const past = { ...whole, shape: known(model.fact(found.input).shape) };
    caches.set(outlet, { ...found, past, present: { ...whole, shape }, growth, capacity });
    capacities.set(D.keyOf(length), capacity);
    unclaimed.delete(found.input);
  }
  return caches;
}
