/** The facts of an analysed model, tensor by tensor. */
import * as D from "../dims/index.ts";
import { printable } from "../errors.ts";
import { Fact, isOpen, type ValueKind } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isStructural, opName } from "../graph/op.ts";
import type { DType } from "../tensor/dtype.ts";
import { type Cell, type Style, table } from "./text.ts";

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

/** Every named tensor of the top-level graph. */
export function factsByName(model: Model): Map<string, FactData> {
  const inner = model.nodes.flatMap(({ outputs }) => outputs.map(({ name, id }) => ({ name, outlet: id })));
  const facts = new Map<string, FactData>();
  for (const { name, outlet } of [...model.inputs, ...inner, ...model.outputs]) {
    if (name !== undefined) facts.set(name, factData(model.fact(outlet)));
  }
  return facts;
}

/** The type and shape, then the contents of a few integers. */
export function describeFact(fact: Fact): string {
  const values = Fact.valuesOf(fact);
  if (!values || values.length > MAX_SHOWN_VALUES || values.every(isOpen)) return Fact.format(fact);
  const list = values.map((dim) => (isOpen(dim) ? "?" : D.format(dim))).join(", ");
  return `${Fact.format(fact)} = ${fact.shape?.length === 0 ? list : `[${list}]`}`;
}

function nodeLines(model: Model, node: Node, style: Style): string[] {
  const row = (role: string, id: OutletId): Cell[] => {
    const { name = "", fact } = model.outlet(id);
    return [
      [`  ${role}`, style.dim],
      printable(name),
      [describeFact(fact), Fact.isComplete(fact) ? String : style.yellow],
    ];
  };
  const inputs = node.inputs.map((source): Cell[] => (source ? row("in", source) : [["  in", style.dim], "(omitted)"]));
  const outputs = node.outputs.filter(({ name }) => name !== undefined).map(({ id }) => row("out", id));
  const bodies = bodiesOf(node.op).flatMap((body) => {
    const title = `  ${style.dim("body")} ${printable(body.name)}`;
    if (body.contradiction !== undefined) return `${title} cannot be taken with these inputs`;
    // Analysis does not enter the bodies of an op that it does not know.
    return node.unsupported ? title : [title, ...graphLines(body, style).map((line) => `    ${line}`)];
  });
  const title = `${style.bold(printable(opName(node.op)))} ${printable(node.label)}`;
  return [title, ...table([...inputs, ...outputs]), ...bodies];
}

function graphLines(model: Model, style: Style): string[] {
  return model.order("all").flatMap((node) => (isStructural(node.op) ? [] : nodeLines(model, node, style)));
}

/** Each node in evaluation order, with what it reads and gives. */
export const formatFacts = (model: Model, style: Style): string => graphLines(model, style).join("\n");
