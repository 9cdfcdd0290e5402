/** Runs an If, a Loop or a Scan on the device, where all of its work has kernels and fixed sizes. */
import { present, TgcError } from "../../errors.ts";
import { opName } from "../../graph/op.ts";
import { isUndetermined } from "../../ops/context.ts";
import type { View } from "../../plan/buffers.ts";
import { Declined } from "../lowering.ts";
import { revealedBy } from "../revealed-symbols.ts";
import { lowerIf } from "./branches.ts";
import type { ControlLowering, ControlSite } from "./inline.ts";
import { lowerLoop, lowerScan } from "./loops.ts";

const LOWERINGS = new Map<string, ControlLowering>([
  ["If", lowerIf],
  ["Loop", lowerLoop],
  ["Scan", lowerScan],
]);

function attempt(lowering: ControlLowering, site: ControlSite): View[] | undefined {
  try {
    return lowering(site);
  } catch (error) {
    // A body that is invalid is left for the run that enters it, if one ever does, to report.
    if (!(error instanceof Declined || error instanceof TgcError || isUndetermined(error))) throw error;
    // The calls that have been made so far are dropped later, as nothing reads their results.
    site.context.values.flush([site.node]);
    return undefined;
  }
}

/** Returns false if the node is not one of these, or has to be left to the host. */
export function lowerControl(given: Omit<ControlSite, "conditions">): boolean {
  const { context, node } = given;
  const { model, plan, values, conditions } = context;
  const { guards, binds } = present(context.roles.get(node));
  const lowering = LOWERINGS.get(opName(node.op));
  if (!lowering || !plan.capabilities.supportsCall("repeat")) return false;
  if (guards.length < node.requirements.length || !node.sources().every(values.fitsBuffer)) return false;
  const site: ControlSite = { ...given, conditions: [] };
  const outputs = attempt(lowering, site);
  if (!outputs) return false;
  for (const condition of site.conditions) conditions.push(condition);
  // Analysis gives a state a new symbol where it cannot prove that the state keeps its size.
  for (const { symbol, outlet, axis } of binds.filter(({ symbol }) => !values.areBound([symbol]))) {
    const dim = present(model.fact(outlet).shape)[axis];
    const { valueAt } = present(revealedBy(dim, (key) => values.isBound(key)));
    values.bind([{ symbol, equals: valueAt(outputs[outlet.slot].shape[axis]) }]);
  }
  for (const { id, fact } of node.outputs) {
    // A fact and a view may write the same size as different dims. Readers compare dims by their form, so use the fact's.
    const shape = fact.shape && values.areBound(fact.shape) ? fact.shape : outputs[id.slot].shape;
    values.define(id, { ...outputs[id.slot], shape });
  }
  return true;
}
