/** The facts of an analysed model, tensor by tensor. */
import * as D from "../dims/index.ts";
import { printable } from "../errors.ts";
import { Fact, formatFact, isOpen, type ValueKind } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, graphsOf, isStructural, opName } from "../graph/op.ts";
import type { DType } from "../tensor/dtype.ts";
import { type Style, type TableCell, table } from "./text.ts";

/** A fact in JSON. What is unknown is null. Only a value that is no tensor has a `kind` and an `element`. */
export interface FactData {
  readonly dtype: DType | null;
  readonly shape: readonly (number | string | null)[] | null;
  readonly kind?: ValueKind;
  readonly element?: FactData;
}

const MAX_SHOWN_VALUES = 8;

export function factData({ kind, dtype, shape, element }: Fact): FactData {
  const dimData = (dim: D.Dim) => (typeof dim === "number" ? dim : isOpen(dim) ? null : D.format(dim));
  const data = { dtype: dtype ?? null, shape: shape?.map(dimData) ?? null };
  return kind && kind !== "tensor" ? { ...data, kind, element: factData(element ?? Fact.unknown) } : data;
}

/** Which nodes are listed, and which are marked. */
export interface Listing {
  /** Only these nodes, and those whose bodies hold one. By default, all. */
  readonly nodes?: ReadonlySet<Node>;
  readonly faulty?: { has(node: Node): boolean };
}

const isListed = (node: Node, nodes: Listing["nodes"]): boolean =>
  !nodes || nodes.has(node) || bodiesOf(node.op).some((body) => body.nodes.some((inner) => isListed(inner, nodes)));

/** Every named tensor of the top-level graph, or with `nodes`, each one that those nodes read or give, in bodies too. */
export function factsByName(model: Model, nodes?: Listing["nodes"]): Map<string, FactData> {
  const facts = new Map<string, FactData>();
  const add = (name: string | undefined, fact: Fact) => name !== undefined && facts.set(name, factData(fact));
  if (!nodes) for (const { name, outlet } of model.inputs) add(name, model.fact(outlet));
  // A body may use a name of the top-level graph again, so that graph comes last.
  for (const graph of nodes ? graphsOf(model).toReversed() : [model]) {
    for (const node of graph.nodes.filter((own) => nodes?.has(own) ?? true)) {
      const read = nodes ? node.sources().map((source) => graph.outlet(source)) : [];
      for (const { name, fact } of [...read, ...node.outputs]) add(name, fact);
    }
  }
  for (const { name, outlet } of model.outputs) {
    if (nodes?.has(model.node(outlet.node)) ?? true) add(name, model.fact(outlet));
  }
  return facts;
}

/** The type and shape, then the contents of a few integers. */
export function describeFact(fact: Fact, formatDim = D.format): string {
  const type = formatFact(fact, formatDim);
  const values = Fact.valuesOf(fact);
  if (!values || values.length > MAX_SHOWN_VALUES || values.every(isOpen)) return type;
  const list = values.map((dim) => (isOpen(dim) ? "?" : formatDim(dim))).join(", ");
  return `${type} = ${fact.shape?.length === 0 ? list : `[${list}]`}`;
}

function nodeLines(model: Model, node: Node, style: Style, listing: Listing): string[] {
  const row = (role: string, id: OutletId): TableCell[] => {
    const { name = "", fact } = model.outlet(id);
    return [
      [`  ${role}`, style.dim],
      printable(name),
      [describeFact(fact), Fact.isComplete(fact) ? String : style.yellow],
    ];
  };
  const inputs = node.inputs.map((source): TableCell[] =>
    source ? row("in", source) : [["  in", style.dim], "(omitted)"],
  );
  const outputs = node.outputs.filter(({ name }) => name !== undefined).map(({ id }) => row("out", id));
  const bodies = bodiesOf(node.op).flatMap((body) => {
    const title = `  ${style.dim("body")} ${printable(body.name)}`;
    if (body.contradiction !== undefined) return `${title} cannot be taken with these inputs`;
    // Analysis does not enter the bodies of an op that it does not know.
    return node.unsupported ? title : [title, ...graphLines(body, style, listing).map((line) => `    ${line}`)];
  });
  const mark = listing.faulty?.has(node) ? `  ${style.red("(faulty)")}` : "";
  const title = `${style.bold(printable(opName(node.op)))} ${printable(node.label)}${mark}`;
  return [title, ...table([...inputs, ...outputs]), ...bodies];
}

function graphLines(model: Model, style: Style, listing: Listing): string[] {
  const nodes = model.order("all").filter((node) => !isStructural(node.op) && isListed(node, listing.nodes));
  return nodes.flatMap((node) => nodeLines(model, node, style, listing));
}

/** Each node in evaluation order, with what it reads and gives. */
export const formatFacts = (model: Model, style: Style, listing: Listing = {}): string =>
  graphLines(model, style, listing).join("\n");
