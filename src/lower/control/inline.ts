/** Lowers a body into the plan of the graph around it, as kernel calls on that plan's buffers. */
import { analyseForRunning, rewriteForRunning } from "../../../passes/runtime/pipeline.ts";
import type { CheckedPremises } from "../../analysis/premises.ts";
import * as D from "../../dims/index.ts";
import { present } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { initializerOp } from "../../graph/op.ts";
import { kernelAccesses, type Location } from "../../plan/accesses.ts";
import type { View } from "../../plan/buffers.ts";
import { assumptionGuard, type Guard } from "../../plan/guards.ts";
import { neededCalls } from "../../plan/liveness.ts";
import { isHostCall, isMeasured, type KernelCall, type KnownCall, type ValueId } from "../../plan/plan.ts";
import { Weight } from "../../tensor/weight.ts";
import { withCapturesAsInputs } from "../bodies.ts";
import type { LoweringContext } from "../context.ts";
import { forksOf, withBranches } from "../forks.ts";
import { decline } from "../lowering.ts";
import { guardsOf } from "../survey.ts";
import { originOf } from "../values.ts";

/** Lowers the nodes of a graph whose inputs lie in these views. It declines if one of them has to be interpreted. */
export type LowerInner = (outer: LoweringContext, graph: Model, inputs: readonly View[]) => LoweringContext;

/** An If, a Loop or a Scan while it is lowered. */
export interface ControlSite {
  readonly context: LoweringContext;
  readonly node: Node;
  readonly lowerInner: LowerInner;
  /** Whether the node is itself in a body that runs on the device, and so cannot start a segment. */
  readonly isNested: boolean;
  /** Collects what must hold of the sizes for the node's bodies to run. */
  readonly conditions: Guard[];
}

/** Adds the calls of a node and gives its outputs, or declines. */
export type ControlLowering = (site: ControlSite) => View[];

export interface InlinedBody {
  readonly calls: readonly KernelCall[];
  readonly outputs: readonly View[];
  /** The views that are filled from the sizes, once, before any of the calls. */
  readonly filled: readonly View[];
}

/** The calls that some work adds for the node itself. */
export function callsFor({ context, node }: ControlSite, work: () => void): KernelCall[] {
  work();
  return context.plan.takeCalls([originOf(node)]);
}

/**
 * A body that is not entered need not be able to run, so a run that breaks one of its requirements is not refused. It
 * takes another plan, which only the sizes of the inputs can choose.
 */
export function requireOfSizes({ conditions }: ControlSite, guard: Guard): void {
  const symbols = [guard.left, guard.right].flatMap(D.symbolsOf);
  if (symbols.some(({ kind }) => kind !== "input")) decline("its body has to check a size that depends on data");
  conditions.push(guard);
}

/** What a body may know of an outer value. */
function visibleFact({ model, values }: LoweringContext, outlet: OutletId): Fact {
  const fact = model.fact(outlet);
  const isFromSizes = fact.values !== undefined && values.areBound(fact.values);
  return { ...Fact.tensor(fact.dtype, fact.shape), values: isFromSizes ? fact.values : undefined };
}

/** A copy of the body whose inputs are all views, with their facts in terms of the outer graph's symbols. */
function graphFor({ context, node }: ControlSite, body: Model, given: readonly (View | Weight)[]) {
  const { graph, captures } = withCapturesAsInputs(body, context.model.functions);
  const sources = captures.map((slot) => node.captures[slot]);
  const inputs = [...given, ...sources.map((source) => context.values.view(source))];
  for (const [slot, { outlet }] of graph.inputs.entries()) {
    const input = inputs[slot];
    if (input instanceof Weight) graph.node(outlet.node).op = initializerOp({ weight: input });
    else if (slot < given.length) graph.outlet(outlet).given = Fact.tensor(input.dtype, input.shape);
    else graph.outlet(outlet).given = visibleFact(context, sources[slot - given.length]);
  }
  graph.inputs = graph.inputs.filter((_, slot) => !(inputs[slot] instanceof Weight));
  return { graph: graph.compact(), views: inputs.filter((input): input is View => !(input instanceof Weight)) };
}

/** Rewrites an analysed body for running. An If whose condition is a constant gives way to its branch. */
function rewritten(site: ControlSite, graph: Model, premises: CheckedPremises): Model {
  // Rewriting may remove a node that would have refused the sizes.
  const symbols = site.context.values.boundSymbols;
  for (const guard of graph.order().flatMap((node) => guardsOf(node, symbols))) requireOfSizes(site, guard);
  const decidedIfs = () => forksOf(graph, new Set());
  if (decidedIfs().length === 0) rewriteForRunning(graph, premises);
  // Inlining a function may have exposed another If.
  const forks = decidedIfs();
  if (forks.length === 0) return graph;
  const taken = forks.map(({ condition }) => Number(condition));
  return rewritten(site, withBranches(graph, forks, taken, premises), premises);
}

/** An error in a body names the node that holds the body too. */
function within(owner: Node, call: KernelCall): KernelCall {
  const nodes = call.nodes.map((origin) => ({ ...origin, described: `${owner}: ${origin.described}` }));
  if (call.kind !== "repeat") return { ...call, nodes };
  return { ...call, nodes, calls: call.calls.map((inner) => within(owner, inner)) };
}

/** `given` has a view or a constant for each of the body's own inputs. It declines a body that needs the host. */
export function inlineBody(site: ControlSite, body: Model, given: readonly (View | Weight)[]): InlinedBody {
  const { context, node } = site;
  if (body.contradiction !== undefined) decline("its body cannot run");
  const { graph, views } = graphFor(site, body, given);
  const premises = analyseForRunning(graph);
  const inner = site.lowerInner(context, rewritten(site, graph, premises), views);
  const outputs = inner.model.outputs.map(({ outlet }) => {
    if (!inner.values.fitsBuffer(outlet)) decline("its body gives a value that no buffer can hold");
    return inner.values.view(outlet);
  });
  const [segment, ...later] = inner.values.segments;
  if (later.length > 0 || segment.binds.some(isMeasured)) decline("a size in its body depends on data");
  context.values.bind(segment.binds);
  const assumptions = premises.assumed.map((condition) => assumptionGuard(condition));
  for (const guard of [...assumptions, ...segment.guards, ...inner.conditions]) requireOfSizes(site, guard);

  const calls: KernelCall[] = [];
  const filled: View[] = [];
  const fromSizes = new Map<ValueId, KnownCall>();
  const needed = new Set<Location>(outputs.map(({ buffer }) => buffer));
  for (const call of neededCalls(segment.calls, needed, kernelAccesses)) {
    if (!isHostCall(call)) calls.push(within(node, call));
    else if (call.kind === "known") fromSizes.set(call.value, call);
    else if (call.kind !== "upload") decline("its body has a node without a kernel");
    else {
      context.values.fill(call.view, present(fromSizes.get(call.value)).contents);
      filled.push(call.view);
    }
  }
  return { calls, outputs, filled };
}

/** Declines, before any body has been lowered in vain, where analysis has shown that two values differ in shape. */
export function requireNoConflict(facts: readonly Fact[], others: readonly Fact[]): void {
  if (facts.some((fact, slot) => Fact.conflicts(fact, others[slot]))) decline("a value changes its shape");
}

/** A view of one element, as a scalar. */
export function asScalar(view: View, dtype: View["dtype"]): View {
  if (view.dtype !== dtype || view.shape.some((extent) => extent !== 1)) decline(`it needs one ${dtype}`);
  return { ...view, shape: [], strides: [] };
}
