/** Turns an analysed graph into a plan. It changes nothing, reads no large weight, and needs no device. */
import { Analysis } from "../analysis/index.ts";
import { Sensitivities } from "../analysis/sensitivity.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp } from "../graph/op.ts";
import { kernelAccesses } from "../plan/accesses.ts";
import type { Capabilities } from "../plan/backend.ts";
import { distinct } from "../plan/guards.ts";
import { withoutDeadCalls } from "../plan/liveness.ts";
import type { BodyPlan, KernelCall, NodeCall, Plan } from "../plan/plan.ts";
import { findCaches } from "./caches.ts";
import type { LoweringContext } from "./context.ts";
import { lowerControl } from "./control/index.ts";
import type { LowerInner } from "./control/inline.ts";
import { findFusions } from "./fuse/fusions.ts";
import { lastOf } from "./fuse/groups.ts";
import { withMasksInlined } from "./inline-masks.ts";
import { withTermsInlined } from "./inline-terms.ts";
import { lowerLate } from "./late-sizes.ts";
import { lowerGroup } from "./lower-group.ts";
import { decline } from "./lowering.ts";
import { takesEpilogue } from "./ops/index.ts";
import { Placement } from "./placement.ts";
import { PlanBuilder } from "./plan-builder.ts";
import { survey } from "./survey.ts";
import { ValueTracker } from "./values.ts";

/** Gives the plan of a body, if one can be made before a run. */
export type LowerBody = (body: Model) => BodyPlan | undefined;

/** `outer` has the keys of the symbols that are bound before the graph begins. */
function contextFor(model: Model, plan: PlanBuilder, outer?: ReadonlySet<string>): LoweringContext {
  const { roles, binds } = survey(model, outer);
  const isReady = (node: Node) =>
    roles.get(node)?.role === "planned" &&
    [...node.sources(), node.output()].every((outlet) => values.areBound(model.fact(outlet).shape ?? []));
  const placement = new Placement(model, roles, plan, isReady);
  const values: ValueTracker = new ValueTracker(model, plan, placement, binds, outer);
  const fusions = findFusions(model, roles, plan.capabilities, takesEpilogue);
  const sensitivities = new Sensitivities(model, new Analysis(model.functions));
  return { model, roles, fusions, sensitivities, plan, placement, values, conditions: [] };
}

/** A group is lowered in the place of its last node. */
function lowerPlanned(context: LoweringContext, node: Node): void {
  const { groups, absorbed } = context.fusions;
  const group = groups.get(node) ?? { head: node, members: [] };
  if (!absorbed.has(node) && lastOf(group) === node) lowerGroup(context, group);
}

function kindOfCall({ op }: Node): NodeCall["kind"] {
  if (isOp(op, "If")) return "branch";
  return isOp(op, "Loop", "Scan") ? "loop" : "interpret";
}

/** Lowers a body into the plan of the graph around it. */
const lowerInner: LowerInner = (outer, graph, inputs) => {
  const context = contextFor(graph, outer.plan, outer.values.boundSymbols);
  for (const [slot, { outlet }] of graph.inputs.entries()) context.values.define(outlet, inputs[slot]);
  for (const [node, { role, guards }] of context.roles) {
    context.values.guard(guards);
    if (role === "planned") lowerPlanned(context, node);
    else if (role === "open" && !lowerControl({ context, node, lowerInner, isNested: true })) {
      decline("its body needs the host");
    }
  }
  return context;
};

/**
 * The model should have been rewritten for running, or much of it will be interpreted. The plan relies on the model's
 * facts, so whoever analysed it adds the conditions under which they hold. The conditions that it has already are those
 * of the bodies that run on the device, and there are none unless `inlinesBodies` is true.
 */
export function lower(model: Model, capabilities: Capabilities, lowerBody?: LowerBody, inlinesBodies = true): Plan {
  const context = contextFor(model, new PlanBuilder(capabilities));
  const { roles, fusions, values, plan } = context;
  const caches = findCaches(context);
  for (const cache of caches.values()) values.openCache(cache);
  // The upload of a cache does the work of a Cast before its Concat.
  const uploaded = new Set(Array.from(caches.values(), ({ concat }) => model.node(concat.input().node)));
  for (const [node, { role, reason, isLate, guards, binds }] of roles) {
    values.guard(guards);
    if (fusions.absorbed.has(node) || uploaded.has(node)) continue;
    if (role === "open") {
      if (inlinesBodies && lowerControl({ context, node, lowerInner, isNested: false })) continue;
      const whyNot = isLate ? lowerLate(context, node, reason) : reason;
      if (whyNot === undefined) continue;
      const kind = kindOfCall(node);
      const bodies = bodiesOf(node.op).map((body) => lowerBody?.(body));
      values.interpret(node, { kind, reason: kind === "interpret" ? whyNot : undefined, bodies });
    } else if (role === "planned") {
      lowerPlanned(context, node);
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
  const segments = withTermsInlined(withMasksInlined(values.segments, plan));
  const outline = { inputs, outputs, conditions: distinct(context.conditions), capacities, segments };
  return withoutDeadCalls<KernelCall>(outline, kernelAccesses, plan.sourceOf);
}
