/** A whole model in another opset, with its functions and its IR version. */
import { calledFunction } from "../../src/analysis/functions.ts";
import { Analysis, analyseForRewriting } from "../../src/analysis/index.ts";
import { InputError, InvalidModelError, quote, TgcError, UnsupportedError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import { type LocalFunction, type Model, requireModel } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { bodiesOf, captureSlot, graphsOf, isStructural } from "../../src/graph/op.ts";
import { pruneCaptures } from "../../src/graph/order.ts";
import { NEWEST_OPSET } from "../../src/ops/spell.ts";
import { irVersionFor, irVersionOfFunction, leastIrVersion } from "./ir-version.ts";
import { inferIfSound, moveOpsets, removeUnread } from "./move.ts";
import { inlineCalls } from "./unify.ts";

/** Older opsets broadcast in another way. */
export const OLDEST_OPSET = 7;

type Opsets = ReadonlyMap<string, number>;

/**
 * Infers what can be inferred of the nodes that an analysis does not reach: those of a function, of the body of an
 * unknown op, or behind a contradiction in a body.
 */
function inferRemaining(graph: Model, analysis: Analysis, captures: readonly Fact[] = []): void {
  for (const node of graph.order("all")) {
    const slot = captureSlot(node.op);
    const isUnknown = node.outputs.every(({ fact }) => fact.kind === undefined);
    if (isUnknown && slot !== undefined) node.outputs[0].fact = captures[slot] ?? Fact.unknown;
    else if (isUnknown) inferIfSound(analysis, node, (outlet) => graph.fact(outlet));
    const captured = node.captures.map((outlet) => graph.fact(outlet));
    for (const body of bodiesOf(node.op)) inferRemaining(body, analysis, captured);
  }
}

/** Moves a graph, and removes what only the old nodes read, such as constants that are now attributes. */
function moveGraph(root: Model, opsets: Opsets): void {
  inferRemaining(root, new Analysis(root.functions));
  const graphs = graphsOf(root);
  const isUnread = (graph: Model, { outputs }: Node) => !outputs.some(({ id }) => graph.isRead(id));
  const unreadBefore = new Set(graphs.flatMap((graph) => graph.nodes.filter((node) => isUnread(graph, node))));
  moveOpsets(root, opsets, "all");
  for (const graph of graphs.toReversed()) {
    for (const node of graph.nodes) pruneCaptures(graph, node);
    const removable = graph.order("all").filter((node) => !unreadBefore.has(node) && !isStructural(node.op, "Input"));
    removeUnread(graph, removable);
  }
}

const nodesOf = (root: Model) => graphsOf(root).flatMap(({ nodes }) => nodes);

/** The function in the new opsets, if one body serves every call there. */
function movedFunction(local: LocalFunction, opsets: Opsets): LocalFunction | undefined {
  const body = local.body.clone();
  const used = new Set([...body.opsets.keys(), ...nodesOf(body).map(({ op }) => op.domain)]);
  try {
    moveGraph(body, new Map([...opsets].filter(([domain]) => used.has(domain))));
  } catch (error) {
    if (error instanceof TgcError) return undefined;
    throw error;
  }
  return { ...local, body };
}

/** Each function that can stay one, with its new form. It calls no function that cannot. */
function movedFunctions(model: Model, opsets: Opsets, irVersion: number): Map<LocalFunction, LocalFunction> {
  const { functions } = model;
  const moved = new Map<LocalFunction, LocalFunction>();
  for (const local of functions) {
    const result = irVersionOfFunction(local) <= irVersion ? movedFunction(local, opsets) : undefined;
    if (result) moved.set(local, result);
  }
  const callers = new Map(functions.map((local) => [local, [] as LocalFunction[]]));
  for (const caller of [undefined, ...functions]) {
    for (const { op, inputs } of nodesOf(caller?.body ?? model)) {
      const callee = calledFunction(functions, op);
      if (!callee) continue;
      if (caller) callers.get(callee)?.push(caller);
      // The body was rewritten for all its inputs. A function of an opset's own domain may meet an operator there.
      if (inputs.filter(Boolean).length < callee.body.inputs.length || opsets.has(op.domain)) moved.delete(callee);
    }
  }
  const inlined = new Set(functions.filter((local) => !moved.has(local)));
  for (const local of inlined) {
    moved.delete(local);
    for (const caller of callers.get(local) ?? []) inlined.add(caller);
  }
  return moved;
}

function moved(source: Model, opsets: Opsets, kept: ReadonlyMap<LocalFunction, LocalFunction>): Model {
  const model = source.clone();
  analyseForRewriting(model);
  const inlined = source.functions.filter((local) => !kept.has(local));
  if (inlined.length > 0) {
    inlineCalls(model, new Set(inlined));
    analyseForRewriting(model);
  }
  model.functions = [...kept.values()];
  const domains = new Set([...nodesOf(model).map(({ op }) => op), ...model.functions].map(({ domain }) => domain));
  for (const { domain } of inlined) if (!domains.has(domain)) model.opsets.delete(domain);
  for (const { op } of nodesOf(model)) {
    if (!isStructural(op) && !model.opsets.has(op.domain)) model.opsets.set(op.domain, op.version);
  }
  moveGraph(model, opsets);
  analyseForRewriting(model);
  return model;
}

/**
 * A copy of a model with these domains in these opsets. A function is inlined if it cannot be rewritten without knowing
 * its inputs, or is of a kind that `irVersion` lacks.
 */
export function withOpsets(model: Model, opsets: Opsets, irVersion: number): Model {
  const kept = movedFunctions(model, opsets, irVersion);
  try {
    return moved(model, opsets, kept);
  } catch (error) {
    // A call may give a function a type that its nodes no longer take. Inlined, they can be rewritten for that type.
    if (kept.size === 0 || !(error instanceof InvalidModelError || error instanceof UnsupportedError)) throw error;
    return moved(model, opsets, new Map());
  }
}

/** A copy of a model that computes the same in another opset of the standard domain. */
export function withOpset(model: Model, opset: number): Model {
  requireModel(model);
  if (!Number.isInteger(opset) || opset < OLDEST_OPSET || opset > NEWEST_OPSET) {
    const given = typeof opset === "number" ? opset : quote(String(opset));
    throw new InputError(`the opset must be a whole number from ${OLDEST_OPSET} to ${NEWEST_OPSET}, not ${given}`);
  }
  const own = model.opsets.get("") ?? 0;
  if (own > NEWEST_OPSET) {
    throw new UnsupportedError(`the model is in opset ${own}, and tgc knows what changed only up to ${NEWEST_OPSET}`);
  }
  // On the way up, whatever ran the model has its IR version.
  const irVersion = Math.max(irVersionFor(opset), opset > own ? model.irVersion : 0);
  const result = withOpsets(model, new Map([["", opset]]), irVersion);
  result.irVersion = Math.max(irVersion, leastIrVersion(result));
  return result;
}
