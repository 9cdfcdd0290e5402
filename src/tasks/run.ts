/** Runs a model once: feeds it, saves what it gives, and compares that with what is expected. */
import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import { writeNpz } from "../formats/values/npz.ts";
import { outputFormat, writeOutputs } from "../formats/values/outputs.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions, type OptionTable } from "../options.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import type { Tolerance } from "../verify/compare.ts";
import { computedNames, type ExpectedArrays, readExpectation } from "../verify/expected.ts";
import type { OutputComparison } from "../verify/result.ts";
import { Feeder } from "./feeding.ts";
import { SESSION_OPTIONS, type SessionOptions, sessionFor } from "./session.ts";

/** What `runModel` and `runSamples` have in common. */
export interface SharedRunOptions extends SessionOptions, Pick<Tolerance, "atol" | "rtol"> {
  /** Names of expected arrays that need no tensor, such as those of the tensors that a cut has removed. */
  readonly ignore?: readonly string[];
}

export const SHARED_RUN_OPTIONS: OptionTable<SharedRunOptions> = {
  ...SESSION_OPTIONS,
  atol: "number",
  rtol: "number",
  ignore: "list",
};

export interface RunOptions extends SharedRunOptions {
  /** Where to save the outputs: an .npy, .npz or .pb file, or a folder. */
  readonly output?: string;
  /** The arrays to compare with, or the path of their .npz or .npy file. */
  readonly expect?: string | ExpectedArrays;
  /** An .npz file in which to save the inputs and every computed tensor. */
  readonly dumpAll?: string;
}

export interface RunResult {
  readonly outputs: ReadonlyMap<string, Value>;
  /** With `expect`: whether every output had an array, every array had a tensor, and each such pair agrees. */
  readonly same?: boolean;
  readonly compared?: readonly OutputComparison[];
}

const pick = (results: Readonly<Record<string, Value>>, names: readonly string[]) =>
  new Map(names.map((name) => [name, results[name]]));

export function resultOf(
  model: Model,
  results: Readonly<Record<string, Value>>,
  compared: readonly OutputComparison[] | undefined,
): RunResult {
  const names = model.outputs.map(({ name }) => name);
  return { outputs: pick(results, names), same: compared?.every(({ status }) => status === "same"), compared };
}

function checkDestinations(model: Model, { output, dumpAll }: RunOptions): void {
  if (output !== undefined) outputFormat(output, model);
  if (dumpAll === undefined) return;
  if (!/\.npz$/i.test(dumpAll)) throw new InputError("--dump-all writes an archive: end its name in .npz");
  if (output !== undefined && host.resolve(dumpAll) === host.resolve(output)) {
    throw new InputError("-o and --dump-all name one file; the dump has the outputs too");
  }
}

async function dump(path: string, values: ReadonlyMap<string, Value>, { onNote }: RunOptions): Promise<void> {
  const arrays = new Map<string, Tensor>();
  for (const [name, value] of values) {
    if (value instanceof Tensor) arrays.set(name, value);
    else onNote?.(`${quote(name)} is left out of the dump: NumPy has no array for a ${describeValue(value)}`);
  }
  await host.writeFiles([{ path, chunks: [await writeNpz(arrays)] }]);
}

/** Compiles a model and runs it once. To run it again and again, use `compile`, or `runSamples` for a folder. */
export async function runModel(model: Model, options: RunOptions = {}): Promise<RunResult> {
  checkOptions("runModel", options, { ...SHARED_RUN_OPTIONS, output: "string", expect: "other", dumpAll: "string" });
  const { output, expect, dumpAll } = options;
  checkDestinations(requireModel(model), options);
  const expectation = expect === undefined ? undefined : await readExpectation(model, expect, options.ignore);
  const shown = dumpAll === undefined ? (expectation?.names ?? []) : computedNames(model);
  const session = await sessionFor(model, shown, options);
  try {
    const { feeds, results } = await new Feeder(model, session, options).run();
    const result = resultOf(model, results, expectation?.compare(results, options));
    if (output !== undefined) await writeOutputs(output, model, result.outputs);
    if (dumpAll !== undefined) await dump(dumpAll, new Map([...feeds, ...pick(results, shown)]), options);
    return result;
  } finally {
    session.release();
  }
}
