/** A run's tensors, held against saved ones. */
import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import { fitValue } from "../formats/values/fit.ts";
import { isNpy, readNpy } from "../formats/values/npy.ts";
import { isNpz, readNpz } from "../formats/values/npz.ts";
import { placed, within } from "../formats/within.ts";
import type { Model } from "../graph/model.ts";
import { isOp, isStructural } from "../graph/op.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { compareValues, type Tolerance } from "./compare.ts";
import { recordedTolerance } from "./recorded.ts";
import type { OutputComparison } from "./result.ts";

/** The names of the tensors that the top-level graph computes, in evaluation order. */
export function computedNames(model: Model): string[] {
  const nodes = model.order().filter(({ op }) => !isStructural(op) && !isOp(op, "Constant"));
  const inner = nodes.flatMap(({ outputs }) => outputs.flatMap(({ name }) => name ?? []));
  return [...new Set([...inner, ...model.outputs.map(({ name }) => name)])];
}

/** A copy of a model that gives these tensors too, after its own outputs. */
export function exposing(source: Model, names: Iterable<string>): Model {
  const model = source.clone();
  const wanted = new Set(names);
  for (const { name } of model.outputs) wanted.delete(name);
  for (const { name, id } of model.nodes.flatMap(({ outputs }) => outputs)) {
    if (name !== undefined && wanted.delete(name)) model.addOutput(name, id);
  }
  return model;
}

async function readArrays(path: string): Promise<Map<string, () => Tensor>> {
  const bytes = await host.readFile(path);
  try {
    if (isNpy(bytes)) return new Map([["arr_0", () => readNpy(bytes)]]);
    if (isNpz(bytes)) return await readNpz(bytes);
    throw new InputError("not a .npz or .npy file");
  } catch (error) {
    throw placed(error, quote(path));
  }
}

/**
 * Saved arrays by the tensor that each is for: the one of its name, or for `arr_K`, output K. The `strays` are for no
 * tensor. Their author meant them to be compared, so they fail the comparison.
 */
export async function readExpected(
  model: Model,
  path: string,
): Promise<{ expected: Map<string, Tensor>; strays: OutputComparison[]; notes: string[] }> {
  const arrays = await readArrays(path);
  const [computed, outputs] = [computedNames(model), model.outputs.map(({ name }) => name)];
  const keyOf = (name: string) => [name, `arr_${outputs.indexOf(name)}`].find((key) => arrays.has(key));
  const matched = new Map(
    computed.flatMap((name) => (keyOf(name) === undefined ? [] : [[name, keyOf(name) as string]])),
  );
  const list = (names: readonly string[]) => names.slice(0, 8).map(quote).join(", ") + (names.length > 8 ? ", …" : "");
  if (matched.size === 0) {
    throw new InputError(
      `${quote(path)} has ${list([...arrays.keys()]) || "no array"}, but the outputs are ${list(outputs)}`,
    );
  }
  const used = new Set([...matched.values(), ...model.inputs.map(({ name }) => name)]);
  const strays = [...arrays.keys()]
    .filter((key) => !used.has(key))
    .map((name): OutputComparison => ({ name, status: "unproved", mismatch: "the model computes no such tensor" }));
  const unchecked = outputs.filter((name) => !matched.has(name));
  const notes = unchecked.length > 0 ? [`${quote(path)} has nothing to compare ${list(unchecked)} with`] : [];
  const read = (key: string) => within(() => quote(path), arrays.get(key) as () => Tensor);
  return { expected: new Map([...matched].map(([name, key]) => [name, read(key)])), strays, notes };
}

/** A saved array of another numeric type is cast to the result's, as NumPy lacks some types and defaults to others. */
export function compareWithExpected(name: string, saved: Tensor, actual: Value, given: Tolerance): OutputComparison {
  const type = actual instanceof Tensor ? ({ kind: "tensor", dtype: actual.dtype } as const) : undefined;
  const expected = within(
    () => `the expected ${quote(name)}`,
    () => fitValue(saved, type, () => {}),
  );
  const gap = compareValues(expected, actual, recordedTolerance(expected, given));
  return { name, status: gap.agrees ? "same" : "different", ...gap.figures };
}
