/** A run's tensors, held against saved ones. */
import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import { fitValue } from "../formats/values/fit.ts";
import { isNpy, readNpy } from "../formats/values/npy.ts";
import { isNpz, readNpz } from "../formats/values/npz.ts";
import { placed, within } from "../formats/within.ts";
import type { Model } from "../graph/model.ts";
import { isOp, isStructural } from "../graph/op.ts";
import { didYouMean, listNames } from "../suggest.ts";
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

/** A copy of a model that gives these tensors too, after its own outputs. The model itself, if it gives them already. */
export function exposing(source: Model, names: Iterable<string>): Model {
  const wanted = new Set(names);
  for (const { name } of source.outputs) wanted.delete(name);
  if (wanted.size === 0) return source;
  const model = source.clone();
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

export type ExpectedArrays = Readonly<Record<string, Tensor>> | ReadonlyMap<string, Tensor>;

function givenArrays(arrays: ExpectedArrays): Map<string, () => Tensor> {
  const entries: [string, unknown][] = arrays instanceof Map ? [...arrays] : Object.entries(arrays ?? {});
  return new Map(
    entries.map(([name, array]) => {
      if (!(array instanceof Tensor)) throw new InputError("expect takes the path of a file, or tensors by name");
      return [name, () => array];
    }),
  );
}

/** Arrays that have been matched to a model's tensors. */
export interface Expectation {
  /** The tensors that have an array, in evaluation order. */
  readonly names: string[];
  /** Also has an `unproved` entry for each output without an array, and for each array without a tensor. */
  compare(results: Readonly<Record<string, Value>>, tolerance: Tolerance): OutputComparison[];
}

const unproved = (name: string, mismatch: string): OutputComparison => ({ name, status: "unproved", mismatch });

/**
 * Matches each array to the tensor of its name, and `arr_K` to output K. An array that is named after an input, or is in
 * `ignore`, needs no tensor, so that one file may hold both sides of a run.
 */
export async function readExpectation(
  model: Model,
  source: string | ExpectedArrays,
  ignore: readonly string[] = [],
): Promise<Expectation> {
  const arrays = typeof source === "string" ? await readArrays(source) : givenArrays(source);
  const place = typeof source === "string" ? quote(source) : "expect";
  const outputs = model.outputs.map(({ name }) => name);
  const expected = new Map<string, Tensor>();
  const used = new Set([...ignore, ...model.inputs.map(({ name }) => name)]);
  for (const name of computedNames(model)) {
    const key = arrays.has(name) ? name : `arr_${outputs.indexOf(name)}`;
    const read = arrays.get(key);
    if (!read) continue;
    expected.set(
      name,
      within(() => place, read),
    );
    used.add(key);
  }
  if (expected.size === 0) {
    const found = listNames([...arrays.keys()]) || "no array";
    throw new InputError(`${place} has ${found}, but the outputs are ${listNames(outputs)}`);
  }
  const unchecked = outputs.filter((name) => !expected.has(name));
  const strays = [...arrays.keys()].filter((key) => !used.has(key));
  const gaps = [
    ...unchecked.map((name) => unproved(name, "no array is expected: save one, or name the others with --outputs")),
    ...strays.map((key) => unproved(key, `the model computes no such tensor${didYouMean(key, unchecked)}`)),
  ];
  return {
    names: [...expected.keys()],
    compare: (results, tolerance) =>
      [...expected]
        .map(([name, saved]) =>
          results[name]
            ? compareWithExpected(name, saved, results[name], tolerance)
            : unproved(name, "an inner tensor is compared only if the first sample expects it too"),
        )
        .concat(gaps),
  };
}

/** A saved array of another numeric type is cast to the result's, as NumPy lacks some types and defaults to others. */
function compareWithExpected(name: string, saved: Tensor, actual: Value, given: Tolerance): OutputComparison {
  const type = actual instanceof Tensor ? ({ kind: "tensor", dtype: actual.dtype } as const) : undefined;
  const expected = within(
    () => `the expected ${quote(name)}`,
    () => fitValue(saved, type, () => {}),
  );
  const gap = compareValues(expected, actual, recordedTolerance(expected, given));
  return { name, status: gap.agrees ? "same" : "different", ...gap.figures };
}
