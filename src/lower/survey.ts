/** Decides, from the facts alone, which nodes kernels may run, and where sizes become known. */
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node, Outlet } from "../graph/node.ts";
import { bodiesOf, isStructural } from "../graph/op.ts";
import { type Guard, guardOf, isBoundBy } from "../plan/guards.ts";
import { DTYPES } from "../tensor/dtype.ts";
import { revealedBy } from "./revealed-symbols.ts";
import { runningOrder } from "./running-order.ts";

/** A lone symbol, and the axis of a tensor whose size gives its value. That size may be a dim that holds the symbol. */
export interface SymbolOrigin {
  readonly symbol: D.Dim;
  readonly outlet: OutletId;
  readonly axis: number;
}

export interface NodeRole {
  /**
   * - `given`: an input.
   * - `known`: its facts give its contents, so it need not run.
   * - `planned`: all its sizes are known before it runs, so kernels can run it.
   * - `open`: it has a body, or a value or a size that kernels cannot be planned for in advance.
   */
  readonly role: "given" | "known" | "planned" | "open";
  /** Why the node is open. */
  readonly reason?: string;
  /** Of an open node: its inputs fit buffers, and only its sizes have to wait for the run. */
  readonly isLate?: boolean;
  readonly guards: readonly Guard[];
  /** The symbols whose values its outputs reveal. */
  readonly binds: readonly SymbolOrigin[];
}

export const LATE_SHAPE = "the shape of its result is not known until it has run";
export const LATE_CHECK = "it has to check a size that depends on data";

/** The needed nodes, in evaluation order. */
export type NodeRoles = ReadonlyMap<Node, NodeRole>;

/** A node's requirements that can be checked once these symbols have values. */
export const guardsOf = (node: Node, symbols: ReadonlySet<string>): Guard[] =>
  node.requirements
    .filter(({ left, right }) => isBoundBy(symbols, left) && isBoundBy(symbols, right))
    .map((requirement) => guardOf(requirement, String(node)));

export const isNumeric = ({ kind, dtype }: Fact): boolean =>
  kind !== "map" && dtype !== undefined && DTYPES[dtype].storage !== undefined;

/** The symbols that these shapes reveal. They are added to `bound`. */
function bind(outlets: readonly Outlet[], bound: Set<string>): SymbolOrigin[] {
  return outlets.flatMap(({ id, name, fact }) =>
    (name === undefined ? [] : (fact.shape ?? [])).flatMap((dim, axis) => {
      const symbol = revealedBy(dim, (key) => bound.has(key))?.symbol;
      if (symbol === undefined) return [];
      bound.add(present(D.asSymbol(symbol)).key);
      return [{ symbol, outlet: id, axis }];
    }),
  );
}

/** The role of each needed node, and the symbols that the inputs bind. Those with the keys `outer` are bound already. */
export function survey(model: Model, outer: Iterable<string> = []): { roles: NodeRoles; binds: SymbolOrigin[] } {
  const bound = new Set(outer);
  const inputs = model.inputs.map(({ outlet }) => model.outlet(outlet));
  const binds = bind(inputs, bound);
  const areBound = (dims: readonly D.Dim[] | undefined) => dims?.every((dim) => isBoundBy(bound, dim)) === true;
  const hasKnownContents = (fact: Fact) =>
    fact.constant !== undefined || (isNumeric(fact) && areBound(fact.shape) && areBound(fact.values));

  function whyOpen(node: Node, outputs: readonly Fact[], guards: readonly Guard[]): string | undefined {
    if (bodiesOf(node.op).length > 0) return "it has a body";
    const sources = node.sources().map((source) => model.fact(source));
    const other = [...sources, ...outputs].find((fact) => !isNumeric(fact));
    if (other) return `kernels take only tensors of numbers, and not ${Fact.format(other)}`;
    if (!sources.every(({ shape }) => areBound(shape))) return "the shape of an input is not known before the run";
    if (!outputs.every(({ shape }) => areBound(shape))) return LATE_SHAPE;
    return guards.length < node.requirements.length ? LATE_CHECK : undefined;
  }

  const roles = new Map<Node, NodeRole>();
  for (const node of runningOrder(model)) {
    const outputs = node.outputs.filter(({ name }) => name !== undefined).map(({ fact }) => fact);
    const guards = guardsOf(node, bound);
    if (isStructural(node.op, "Input")) roles.set(node, { role: "given", guards, binds: [] });
    else if (outputs.every(hasKnownContents)) roles.set(node, { role: "known", guards, binds: [] });
    else {
      const reason = whyOpen(node, outputs, guards);
      roles.set(node, {
        role: reason ? "open" : "planned",
        reason,
        isLate: reason === LATE_SHAPE || reason === LATE_CHECK,
        guards,
        binds: reason ? bind(node.outputs, bound) : [],
      });
    }
  }
  return { roles, binds };
}
