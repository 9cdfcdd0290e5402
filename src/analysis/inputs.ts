import * as D from "../dims/index.ts";
import { InputError, quote } from "../errors.ts";
import { type Declaration, type DeclaredType, dimName, factOfType } from "../graph/declared.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { graphsOf, initializerOp, storedValue } from "../graph/op.ts";
import { isInteger } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";

/** A name for a nameless axis that no other has. */
function axisName(taken: Set<string | undefined>, input: string, axis: number): string {
  let name = `${input}_${axis}`;
  while (taken.has(name)) name += "_";
  taken.add(name);
  return name;
}

/** Makes symbols for the axes of an input whose rank the model does not declare. */
export function inputSymbol(model: Model, input: string): (axis: number) => D.Dim {
  const taken = new Set(
    model.inputs.flatMap(({ outlet }) => Fact.symbolsOf(model.fact(outlet))).map(({ name }) => name),
  );
  return (axis) => D.symbol(axisName(taken, input, axis));
}

/** Gives the name of the symbol for an axis that the file names. `unique` makes a name that no other axis has. */
type NameAxis = (name: string, unique: () => string) => string;

function factsOfInputs(model: Model, nameAxis: NameAxis): Fact[] {
  const taken = new Set(model.inputs.flatMap(({ type }) => type?.shape?.map(dimName) ?? []));
  return model.inputs.map(({ name: input, outlet, type }) => {
    const { given } = model.outlet(outlet);
    if (given) return given;
    const fact = factOfType(type, (name, axis) => {
      const unique = () => axisName(taken, input, axis);
      return D.symbol(name === undefined ? unique() : nameAxis(name, unique));
    });
    const fallback = storedValue(model.node(outlet.node).op)?.weight;
    return fact.kind || !fallback ? fact : { kind: "tensor", dtype: fallback.dtype };
  });
}

/** The facts of a model's inputs: as set, else as declared, with a symbol of its own for each nameless axis. */
export const inputFacts = (model: Model): Fact[] => factsOfInputs(model, (name) => name);

/**
 * As `inputFacts`, but only the first axis that the file gives a name keeps it, and each other gets a symbol of its own.
 * Names in facts that the user has set stay as they are. `fileNames` tells the file's name for each symbol.
 */
export function separateAxes(model: Model): { facts: Fact[]; fileNames: Map<string, string> } {
  const set = model.inputs.flatMap(({ outlet }) => Fact.symbolsOf(model.outlet(outlet).given ?? Fact.unknown));
  const fileNames = new Map(set.map(({ name }) => [name, name]));
  const facts = factsOfInputs(model, (name, unique) => {
    const symbol = fileNames.has(name) ? unique() : name;
    fileNames.set(symbol, name);
    return symbol;
  });
  return { facts, fileNames };
}

/** States that axes of the inputs with one name always have one size, so that rewrites may rely on it. */
export function tieAxes(model: Model): void {
  for (const [slot, fact] of inputFacts(model).entries()) {
    if (fact.shape) model.outlet(model.inputs[slot].outlet).given = fact;
  }
}

function checkSizes(facts: readonly Fact[], sizes: ReadonlyMap<string, number>): void {
  const names = new Set(facts.flatMap(Fact.symbolsOf).flatMap(({ kind, name }) => (kind === "input" ? [name] : [])));
  for (const [name, size] of sizes) {
    if (!names.has(name)) {
      const known = names.size > 0 ? `they have ${[...names].map(quote).join(", ")}` : "they have none";
      throw new InputError(`the model's inputs have no symbol ${quote(name)}; ${known}`);
    }
    if (!Number.isInteger(size) || size < 0 || size > D.MAX_SIZE) {
      throw new InputError(`${quote(name)} cannot be ${size}: a size is a whole number from 0 to ${D.MAX_SIZE}`);
    }
  }
}

/** Fixes symbols of the inputs at these sizes, in facts and in all that the model declares. Analyse afterwards. */
export function setSymbols(model: Model, sizes: ReadonlyMap<string, number>): void {
  const facts = inputFacts(model);
  checkSizes(facts, sizes);
  const sizeOf = (name: string | undefined) => (name === undefined ? undefined : sizes.get(name));
  const fixDim = (dim: D.Dim) => D.substitute(dim, ({ kind, name }) => (kind === "input" ? sizeOf(name) : undefined));
  /** `dims` has the symbols of axes that are declared without a name. */
  const fixType = (type: DeclaredType, dims?: readonly D.Dim[]): DeclaredType => ({
    ...type,
    shape: type.shape?.map((dim, axis) => ({
      ...dim,
      value: sizeOf(dims ? D.asSymbol(dims[axis])?.name : dimName(dim)) ?? dim.value,
    })),
    element: type.element && fixType(type.element),
  });
  const fix = <T extends Declaration>(declaration: T, dims?: readonly D.Dim[]): T => ({
    ...declaration,
    type: declaration.type && fixType(declaration.type, dims),
  });
  for (const graph of graphsOf(model)) {
    graph.inputs = graph.inputs.map((port, index) => fix(port, graph === model ? facts[index].shape : undefined));
    graph.outputs = graph.outputs.map((port) => fix(port));
    for (const outlet of graph.nodes.flatMap(({ outputs }) => outputs)) {
      outlet.fact = Fact.mapDims(outlet.fact, fixDim);
      outlet.given &&= Fact.mapDims(outlet.given, fixDim);
      outlet.declared &&= fix(outlet.declared);
    }
  }
}

/** Makes each input that has a default a constant, which callers can no longer override. */
export function freezeInitializers(model: Model): void {
  model.inputs = model.inputs.filter(({ outlet }) => {
    const node = model.node(outlet.node);
    const fallback = storedValue(node.op);
    if (!fallback) return true;
    node.op = initializerOp(fallback);
    Object.assign(model.outlet(outlet), { fact: Fact.constant(fallback.weight), given: undefined });
    return false;
  });
}

/** Makes a constant of the input of this name, if it is one integer or flag. Says whether it was. */
export function setSwitch(model: Model, name: string, value: number): boolean {
  const slot = model.inputs.findIndex((port) => port.name === name);
  const { dtype, shape } = inputFacts(model)[slot] ?? {};
  if (!dtype || !(dtype === "bool" || isInteger(dtype)) || !shape?.every((dim) => dim === 1)) return false;
  const tensor = Tensor.from([value], shape as number[], dtype);
  if (Number(tensor.get()) !== value)
    throw new InputError(`the input ${quote(name)} is ${dtype}, which cannot hold ${value}`);
  const node = model.node(model.inputs[slot].outlet.node);
  node.op = initializerOp({ weight: Weight.of(tensor) });
  node.outputs[0].given = undefined;
  model.inputs = model.inputs.toSpliced(slot, 1);
  return true;
}
