/** Reverse-mode differentiation, as a transformation of the graph. */

import { moveOpsets } from "../../passes/upgrade/move.ts";
import { type Analysis, analyseForRewriting, applicationOf } from "../analysis/analysis.ts";
import { InputError, quote, UnsupportedError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { ifDetermined, OpContext } from "../ops/context.ts";
import type { Flow } from "../ops/definition.ts";
import { definitionOf } from "../ops/registry.ts";
import { isFloat } from "../tensor/dtype.ts";
import { BackwardBuilder } from "./backward.ts";
import { shortFormGradients } from "./short-forms.ts";

/** Gradients are written in this opset or a later one. It has the scatters that add, and axes as inputs. */
const LEAST_OPSET = 18;

/** An outlet, and one term of its gradient. */
type Share = readonly [OutletId, OutletId];

/** Integers have no gradient. What is not known to be one stays on the path, so that nothing is lost silently. */
const mayVary = ({ dtype }: Fact) => dtype === undefined || isFloat(dtype);

/** The outlets that floats lead to from `wrt`, through nodes that are in evaluation order. */
export function varyingWith(nodes: readonly Node[], wrt: readonly OutletId[]): Set<OutletId> {
  const varying = new Set(wrt);
  for (const node of nodes) {
    if (!node.sources().some((source) => varying.has(source))) continue;
    for (const { id, fact } of node.outputs) if (mayVary(fact)) varying.add(id);
  }
  return varying;
}

function refuse(node: Node, reason: string): never {
  throw new UnsupportedError(`cannot differentiate ${node}: ${reason}`);
}

/** Returns true if the opset had to be raised. */
export function requireLeastOpset(model: Model): boolean {
  if ((model.opsets.get("") ?? 0) >= LEAST_OPSET) return false;
  // Inlining a call would void the ids of its outlets.
  if (model.functions.length > 0) {
    throw new UnsupportedError(`a model with functions needs opset ${LEAST_OPSET} for gradients; optimise it first`);
  }
  moveOpsets(model, new Map([["", LEAST_OPSET]]), "all");
  model.irVersion = Math.max(model.irVersion, 8);
  return true;
}

class Differentiation {
  private readonly analysis: Analysis;
  readonly graph: BackwardBuilder;

  constructor(model: Model) {
    this.analysis = analyseForRewriting(model);
    this.graph = new BackwardBuilder(model, this.analysis);
  }

  /** Takes the seeds back through `nodes`, which are in evaluation order. Gives each of `wrt` that they reach. */
  pullBack(nodes: readonly Node[], seeds: readonly Share[], wrt: readonly OutletId[]): Map<OutletId, OutletId> {
    const varying = varyingWith(nodes, wrt);
    const totals = new Map<OutletId, OutletId>();
    const collect = ([outlet, term]: Share) => {
      const earlier = totals.get(outlet);
      if (varying.has(outlet)) totals.set(outlet, earlier ? this.graph.op("Add", [earlier, term]) : term);
    };
    seeds.forEach(collect);
    for (const node of nodes.toReversed()) {
      const dys = node.outputs.map(({ id }) => totals.get(id));
      const wanted = node.sources().filter((source) => varying.has(source));
      if (wanted.length === 0 || !dys.some(Boolean)) continue;
      const shares = ifDetermined(() => this.through(node, dys, wanted));
      (shares ?? refuse(node, "a type, a rank or a setting of it is not known before it runs")).forEach(collect);
    }
    return new Map([...totals].filter(([outlet]) => wrt.includes(outlet)));
  }

  private through(node: Node, dys: readonly (OutletId | undefined)[], wanted: readonly OutletId[]): Share[] {
    const { graph } = this;
    if (node.unsupported) refuse(node, node.unsupported);
    const gradientOf = (slot: number) => dys[slot] ?? graph.filled(node.output(slot), 0);
    const flow: Flow = {
      inputs: node.inputs as OutletId[],
      outputs: node.outputs.map(({ id }) => id),
      get dy() {
        return gradientOf(0);
      },
      gradientOf,
    };
    graph.current = node;
    const [definition, applied] = [definitionOf(node.op), applicationOf(node, (outlet) => graph.fact(outlet))];
    if (!definition || !applied) return this.throughExpansion(node, dys, wanted);
    const op = new OpContext(applied);
    const [own, implied] = [definition.gradient?.(op, graph, flow), shortFormGradients(definition, op, graph, flow)];
    if (!own && !implied) return this.throughExpansion(node, dys, wanted);
    return node.inputs.flatMap((input, slot): Share[] => {
      if (!input || !wanted.includes(input)) return [];
      const build = own?.[slot] ?? implied?.[slot] ?? refuse(node, `it has no gradient for input ${slot}`);
      return [[input, graph.reshape(build(), graph.shape(input))]];
    });
  }

  private throughExpansion(node: Node, dys: readonly (OutletId | undefined)[], wanted: readonly OutletId[]): Share[] {
    const { graph } = this;
    const { body } =
      this.analysis.expand(node, (outlet) => graph.fact(outlet)) ??
      refuse(node, "tgc has no gradient for this op, or for these settings of it");
    try {
      const results = graph.inline(body, node.inputs);
      const produced = node.outputs.filter(({ name }) => name !== undefined).map(({ id }) => dys[id.slot]);
      const seeds = produced.flatMap((dy, index): Share[] => (dy ? [[results[index], dy]] : []));
      return [...this.pullBack(graph.copies.splice(0), seeds, wanted)];
    } catch (error) {
      if (error instanceof UnsupportedError) refuse(node, error.message);
      throw error;
    }
  }
}

/**
 * Adds to an analysed model the nodes that compute the gradient of Σ `of`·`seed` with respect to each of `wrt`.
 * Existing nodes and ids stay valid. An opset below 18 is raised to it.
 */
export function differentiate(model: Model, of: OutletId, wrt: readonly OutletId[], seed: OutletId): OutletId[] {
  for (const outlet of [of, ...wrt]) {
    const { name = "", fact } = model.outlet(outlet);
    if (fact.kind !== "tensor" || !fact.dtype || !isFloat(fact.dtype)) {
      throw new InputError(`${quote(name)} is ${Fact.format(fact)}, but only a tensor of floats has a gradient`);
    }
  }
  requireLeastOpset(model);
  const pass = new Differentiation(model);
  const totals = pass.pullBack(model.order("all"), [[of, pass.graph.shapedLike(seed, of)]], wrt);
  const gradients = wrt.map((outlet) => totals.get(outlet) ?? pass.graph.filled(outlet, 0));
  pass.graph.commit();
  return gradients;
}
