/** Turns an analysed graph into a plan. It changes nothing, reads no large weight, and needs no device. */
import { Analysis } from "../analysis/index.ts";
import { Sensitivities } from "../analysis/sensitivity.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp } from "../graph/op.ts";
import { kernelAccesses } from "../plan/accesses.ts";
import type { Capabilities } from "../plan/backend.ts";
import { withoutDeadCalls } from "../plan/liveness.ts";
import type { BodyPlan, KernelCall, NodeCall, Plan } from "../plan/plan.ts";
import { findCaches } from "./caches.ts";
import type { LoweringContext } from "./context.ts";
import { findFusions } from "./fuse/fusions.ts";
import { lastOf } from "./fuse/groups.ts";
import { lowerLate } from "./late-sizes.ts";
import { lowerGroup } from "./lower-group.ts";
import { takesEpilogue } from "./ops/index.ts";
import { Placement } from "./placement.ts";
import { PlanBuilder } from "./plan-builder.ts";
import { survey } from "./survey.ts";
import { ValueTracker } from "./values.ts";

/** Gives the plan of a body, if one can be made before a run. */
export type LowerBody = (body: Model) => BodyPlan | undefined;

function contextFor(model: Model, capabilities: Capabilities): LoweringContext {
  const { roles, binds } = survey(model);
  const plan = new PlanBuilder(capabilities);
  const isReady = (node: Node) =>
    roles.get(node)?.role === "planned" &&
    [...node.sources(), node.output()].every((outlet) => values.areBound(model.fact(outlet).shape ?? []));
  const placement = new Placement(model, roles, plan, isReady);
  const values: ValueTracker = new ValueTracker(model, plan, placement, binds);
  const fusions = findFusions(model, roles, capabilities, takesEpilogue);
  const sensitivities = new Sensitivities(model, new Analysis(model.functions));
  return { model, roles, fusions, sensitivities, plan, placement, values };
}

function kindOfCall({ op }: Node): NodeCall["kind"] {
  if (isOp(op, "If")) return "branch";
  return isOp(op, "Loop", "Scan") ? "loop" : "interpret";
}

/**
 * The model should have been rewritten for running, or much of it will be interpreted. The plan relies on the model's
 * facts, so whoever analysed it adds the conditions under which they hold.
 */
export function lower(model: Model, capabilities: Capabilities, lowerBody?: LowerBody): Plan {
  const context = contextFor(model, capabilities);
  const { roles, fusions, values, plan } = context;
  const caches = findCaches(context);
  for (const cache of caches.values()) values.openCache(cache);
  for (const [node, { role, reason, isLate, guards, binds }] of roles) {
    values.guard(guards);
    if (fusions.absorbed.has(node)) continue;
    if (role === "open") {
      const whyNot = isLate ? lowerLate(context, node, reason) : reason;
      if (whyNot === undefined) continue;
      const kind = kindOfCall(node);
      const bodies = bodiesOf(node.op).map((body) => lowerBody?.(body));
      values.interpret(node, { kind, reason: kind === "interpret" ? whyNot : undefined, bodies });
    } else if (role === "planned") {
      const group = fusions.groups.get(node) ?? { head: node, members: [] };
      if (lastOf(group) === node) lowerGroup(context, group);
      // An output that is downloaded at once is still in the CPU's cache, and its memory can be reused for the next.
      for (const { id } of node.outputs) if (model.isOutput(id) && !caches.has(id)) values.onHost(id);
    }
    values.bindAxes(binds);
  }
  const inputs = model.inputs.map(({ outlet }) => ({ value: values.onHost(outlet), fact: model.fact(outlet) }));
  for (const { outlet } of model.outputs) if (!caches.has(outlet)) values.onHost(outlet);
  const presents = new Map(Array.from(caches, ([outlet, cache]) => [outlet, values.closeCache(cache)]));
  const outputs = model.outputs.map(({ outlet }) => presents.get(outlet) ?? values.onHost(outlet));
  const capacities = [...new Set(Array.from(caches.values(), ({ capacity }) => capacity))];
  const outline = { inputs, outputs, conditions: [], capacities, segments: values.segments };
  return withoutDeadCalls<KernelCall>(outline, kernelAccesses, plan.sourceOf);
}
