import { host } from "#host";
import { InputError, quote } from "../../src/errors.ts";
import { writeNpz } from "../../src/formats/values/npz.ts";
import { outputFormat, writeOutputs } from "../../src/formats/values/outputs.ts";
import { formatValues, valuesData } from "../../src/report/values.ts";
import { comparisonData, comparisonTable } from "../../src/report/verification.ts";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { describeValue, type Value } from "../../src/tensor/value.ts";
import type { Tolerance } from "../../src/verify/compare.ts";
import { compareWithExpected, computedNames, exposing, readExpected } from "../../src/verify/expected.ts";
import { modelCommand } from "../define.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { engineOption, inputOption, type RunOptions, runFirst, threadsOption } from "../running.ts";
import { parseCount, parseTolerance } from "../specs.ts";
import { answerNo, note, report } from "../terminal.ts";

interface Options extends ModelOptions, RunOptions, Tolerance {
  readonly output?: string;
  readonly expect?: string;
  readonly dumpAll?: string;
}

function checkOptions({ seed, random, atol, rtol, expect, dumpAll, output }: Options): void {
  if (seed !== undefined && !random) throw new InputError("--seed has no effect without --random");
  if ((atol ?? rtol) !== undefined && expect === undefined)
    throw new InputError("--atol and --rtol have no effect without --expect");
  if (dumpAll !== undefined && !/\.npz$/i.test(dumpAll))
    throw new InputError("--dump-all writes an archive: end its name in .npz");
  if (dumpAll && output && host.resolve(dumpAll) === host.resolve(output))
    throw new InputError("-o and --dump-all name one file; the dump has the outputs too");
}

async function dump(path: string, values: ReadonlyMap<string, Value>): Promise<void> {
  const arrays = new Map<string, Tensor>();
  for (const [name, value] of values) {
    if (value instanceof Tensor) arrays.set(name, value);
    else note(`${quote(name)} is left out of the dump: NumPy has no array for a ${describeValue(value)}`);
  }
  await host.writeFiles([{ path, chunks: [await writeNpz(arrays)] }]);
}

export const command = modelCommand("run", "run a model, and print or save its outputs", [
  "model.onnx --input image=seven.npy",
  "model.onnx --input test_data_set_0 -o outputs/",
  "model.onnx --input x.npy --expect reference.npz",
  "model.onnx --random --set batch=4",
])
  .addOption(inputOption())
  .option("-o, --output <path>", "save the outputs in an .npy or .npz file, or as output_K.pb in FOLDER/")
  .addOption(engineOption())
  .addOption(threadsOption())
  .option("--random", "make up the inputs that are not given")
  .option("--seed <number>", "the seed of --random (default: 0)", parseCount)
  .option("--expect <path>", "compare with the arrays of an .npz or .npy file, and exit with 1 if they differ")
  .option("--atol <number>", "the absolute tolerance of --expect (default: 1e-4)", parseTolerance)
  .option("--rtol <number>", "the relative tolerance of --expect (default: 1e-3)", parseTolerance)
  .option("--dump-all <path>", "save the inputs and every computed tensor in an .npz file")
  .action(async (path: string, options: Options) => {
    const { output, expect, dumpAll } = options;
    checkOptions(options);
    const model = await openModel(path, options);
    if (output !== undefined) outputFormat(output, model);
    const { expected, strays = [], notes = [] } = expect === undefined ? {} : await readExpected(model, expect);
    notes.forEach(note);
    const shown = dumpAll === undefined ? [...(expected?.keys() ?? [])] : computedNames(model);
    const session = await compile(shown.length > 0 ? exposing(model, shown) : model, {
      engine: options.engine,
      threads: options.threads,
    });
    const { feeds, results } = await runFirst(model, session, options);
    const named = (names: readonly string[]) => new Map(names.map((name) => [name, results[name]]));
    const outputs = named(model.outputs.map(({ name }) => name));
    if (output !== undefined) await writeOutputs(output, model, outputs);
    if (dumpAll !== undefined) await dump(dumpAll, new Map([...feeds, ...named(shown)]));
    const compared =
      expected &&
      [...expected].map(([name, saved]) => compareWithExpected(name, saved, results[name], options)).concat(strays);
    const same = compared?.every(({ status }) => status === "same");
    report(
      options,
      () => ({ outputs: valuesData(outputs), same, compared: compared?.map(comparisonData) }),
      (style) =>
        [formatValues(outputs, style), ...(compared ? ["", ...comparisonTable(compared, style)] : [])].join("\n"),
    );
    if (same === false) answerNo();
  });
