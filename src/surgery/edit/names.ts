/** Lists and changes the names of a model's tensors and axes, in place and in every body. */
import * as D from "../../dims/index.ts";
import { quote, UnsupportedError } from "../../errors.ts";
import type { FileNotes } from "../../formats/onnx/notes.ts";
import { annotationsOf, withLiveAnnotations } from "../../formats/onnx/references.ts";
import { type Declaration, type DeclaredType, dimName } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import { allGraphs, graphsOf, isStructural } from "../../graph/op.ts";

export type Renaming = ReadonlyMap<string, string>;

export const portNames = (model: Model): string[] => [...model.inputs, ...model.outputs].map(({ name }) => name);

/** Those of functions are left out, as each function has a scope of its own. */
export const tensorNames = (model: Model): string[] =>
  graphsOf(model).flatMap((graph) => [
    ...portNames(graph),
    ...graph.nodes.flatMap(({ outputs }) => outputs.flatMap(({ name }) => name ?? [])),
  ]);

/** The names that a file holds as text where tgc does not interpret it: in training steps, and in Gradient nodes. */
function pinnedNames(model: Model): string[] {
  const { reads = [], assigns = [] } = model.properties.notes?.training ?? {};
  const gradients = graphsOf(model).flatMap(({ nodes }) => nodes.filter(({ op }) => op.type === "Gradient"));
  const texts = gradients.flatMap(({ op }) => [...op.attributes.values()].flatMap(({ value }): unknown => value));
  return [...reads, ...assigns, ...texts.filter((text) => typeof text === "string")];
}

/** No two tensors may end up with one name. */
export function renameTensors(model: Model, renaming: Renaming): void {
  const renamed = (name: string) => renaming.get(name) ?? name;
  const pinned = pinnedNames(model).find((name) => renamed(name) !== name);
  if (pinned !== undefined) {
    throw new UnsupportedError(`${quote(pinned)} cannot be renamed, as the model's training steps refer to it by name`);
  }
  for (const graph of graphsOf(model)) {
    graph.inputs = graph.inputs.map((port) => ({ ...port, name: renamed(port.name) }));
    graph.outputs = graph.outputs.map((port) => ({ ...port, name: renamed(port.name) }));
    for (const node of graph.nodes) {
      if (isStructural(node.op)) node.name = renamed(node.name);
      for (const outlet of node.outputs) outlet.name &&= renamed(outlet.name);
    }
    const notes = graph.notes?.annotations && withLiveAnnotations(graph.notes, renamed);
    if (notes) graph.notes = { ...notes, annotations: annotationsOf({ unread: notes.unread }) };
  }
}

/** A name within a formula, unless it is that of a function, such as `floor`. */
const OPERAND = /`[^`]*`|(?<!\p{ID_Continue})[\p{ID_Start}_]\p{ID_Continue}*(?!\p{ID_Continue}|\s*\()/gu;

/** Whether an axis is declared as a formula, such as `past + 1`, and not as free text, such as `batch size`. */
export function isFormula(text: string): boolean {
  const shape = text
    .replace(OPERAND, "0")
    .replace(/\w+\s*\(|[()]/g, "")
    .replace(/\d+(\.\d+)?/g, "0");
  return /[-+*/%(]/.test(text) && /^-?0([-+*/%,]+0)*$/.test(shape.replace(/\s/g, ""));
}

const unquoted = (operand: string) => (operand.startsWith("`") ? operand.slice(1, -1) : operand);

function namesInType(type: DeclaredType | undefined): string[] {
  if (!type) return [];
  const texts = (type.shape ?? []).flatMap((dim) => dimName(dim) ?? []);
  const operands = texts.filter(isFormula).flatMap((text) => Array.from(text.match(OPERAND) ?? [], unquoted));
  return [...texts, ...operands, ...namesInType(type.element)];
}

/** The names of the axes in these declarations, and those within their formulas. */
export const axisNamesIn = (declarations: readonly (Declaration | undefined)[]): string[] =>
  declarations.flatMap((declaration) => namesInType(declaration?.type));

export const axisNames = (model: Model): string[] =>
  allGraphs(model).flatMap(({ inputs, outputs, nodes }) =>
    axisNamesIn([...inputs, ...outputs, ...nodes.flatMap((node) => node.outputs.map(({ declared }) => declared))]),
  );

/** A copy whose functions can be changed too. */
export function deepCopy(model: Model): Model {
  const copy = model.clone();
  copy.functions = model.functions.map((local) => ({ ...local, body: local.body.clone() }));
  return copy;
}

export function renameAxes(model: Model, renaming: Renaming): void {
  const inFormula = (operand: string) => {
    const name = renaming.get(unquoted(operand));
    if (name === undefined) return operand;
    return isFormula(name) ? `(${name})` : D.format(D.symbol(name));
  };
  const renamed = (text: string) => renaming.get(text) ?? (isFormula(text) ? text.replace(OPERAND, inFormula) : text);
  const inType = (type: DeclaredType): DeclaredType => ({
    ...type,
    shape: type.shape?.map((dim) => (typeof dim.value === "string" ? { ...dim, value: renamed(dim.value) } : dim)),
    element: type.element && inType(type.element),
  });
  const inDeclaration = <T extends Declaration>(declaration: T): T => ({
    ...declaration,
    type: declaration.type && inType(declaration.type),
  });
  const inDim = (dim: D.Dim) =>
    D.substitute(dim, ({ kind, name }) => (kind === "input" ? D.symbol(renamed(name)) : undefined));
  for (const graph of allGraphs(model)) {
    graph.inputs = graph.inputs.map(inDeclaration);
    graph.outputs = graph.outputs.map(inDeclaration);
    for (const outlet of graph.nodes.flatMap(({ outputs }) => outputs)) {
      if (outlet.fact !== Fact.unknown) outlet.fact = Fact.mapDims(outlet.fact, inDim);
      outlet.given &&= Fact.mapDims(outlet.given, inDim);
      outlet.declared &&= inDeclaration(outlet.declared);
    }
    const notes: FileNotes | undefined = graph.notes;
    if (notes?.strays) graph.notes = { ...notes, strays: notes.strays.map(inDeclaration) } as FileNotes;
  }
}
