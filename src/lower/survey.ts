/** Decides, from the facts alone, which nodes kernels may run, and where sizes become known. */
import * as D from "../dims/index.ts";
import type { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node, Outlet } from "../graph/node.ts";
import { bodiesOf, isStructural } from "../graph/op.ts";
import { DTYPES } from "../tensor/dtype.ts";
import { guardsOf, isBoundBy } from "../runtime/sizes.ts";
import type { Guard, SymbolSource } from "../runtime/steps.ts";

export interface Surveyed {
  /**
   * `given`: an input. `known`: its facts give its contents, so it need not run. `planned`: all its sizes are known
   * before it runs. `open`: only running it tells.
   */
  readonly role: "given" | "known" | "planned" | "open";
  readonly guards: readonly Guard[];
  /** The symbols whose values its outputs reveal. */
  readonly binds: readonly SymbolSource[];
}

/** The lone symbols in these shapes that have no value yet. They are added to `bound`. */
function bind(outlets: readonly Outlet[], bound: Set<string>): SymbolSource[] {
  return outlets.flatMap(({ id, name, fact }) =>
    (name === undefined ? [] : (fact.shape ?? [])).flatMap((dim, axis) => {
      const symbol = D.asSymbol(dim)?.key;
      return symbol === undefined || bound.has(symbol) || !bound.add(symbol) ? [] : [{ symbol, outlet: id, axis }];
    }),
  );
}

/** The needed nodes in evaluation order, and the symbols that the inputs bind. */
export function survey(model: Model): { nodes: Map<Node, Surveyed>; binds: SymbolSource[] } {
  const bound = new Set<string>();
  const binds = bind(
    model.inputs.map(({ outlet }) => model.outlet(outlet)),
    bound,
  );
  const areBound = (dims: readonly D.Dim[] | undefined) => dims?.every((dim) => isBoundBy(bound, dim)) === true;
  const fits = ({ dtype, shape }: Fact) =>
    dtype !== undefined && DTYPES[dtype].storage !== undefined && areBound(shape);
  const nodes = new Map<Node, Surveyed>();
  for (const node of model.order()) {
    const outputs = node.outputs.filter(({ name }) => name !== undefined).map(({ fact }) => fact);
    const guards = guardsOf(node, bound);
    const isKnown = outputs.every((fact) => fact.constant || (fits(fact) && areBound(fact.values)));
    const isPlanned =
      guards.length === node.requirements.length &&
      bodiesOf(node.op).length === 0 &&
      outputs.every(fits) &&
      node.sources().every((source) => fits(model.fact(source)));
    const role = isStructural(node.op, "Input") ? "given" : isKnown ? "known" : isPlanned ? "planned" : "open";
    nodes.set(node, { role, guards, binds: role === "open" ? bind(node.outputs, bound) : [] });
  }
  return { nodes, binds };
}
