import { adaptInPlace } from "../../passes/adapt.ts";
import { InputError } from "../../src/errors.ts";
import { findSamples } from "../../src/formats/values/samples.ts";
import { formatRun, runData } from "../../src/report/runs.ts";
import { type RunOptions, runModel } from "../../src/tasks/run.ts";
import { runFolder } from "../../src/tasks/run-samples.ts";
import { computedNames } from "../../src/verify/expected.ts";
import { modelCommand } from "../define.ts";
import { type OpenModelOptions, parseModelOptions, preparedFolder, readModel } from "../open-model.ts";
import { engineOption, inputOption, subnormalsOption, threadsOption } from "../running.ts";
import { printSamples, sampleNotes } from "../sample-results.ts";
import { parseCount, parseOnce, parseTolerance } from "../specs.ts";
import { answerNo, note, report } from "../terminal.ts";

interface RunFlags extends OpenModelOptions, RunOptions {
  readonly expect?: string;
}

function checkOptions({ seed, random, atol, rtol, expect }: RunFlags): void {
  if (seed !== undefined && !random) throw new InputError("--seed has no effect without --random");
  if ((atol ?? rtol) !== undefined && expect === undefined) {
    throw new InputError("--atol and --rtol have no effect without --expect");
  }
}

export const command = modelCommand("run", "run a model, and print or save its outputs", [
  "model.onnx --input image=seven.npy",
  "model.onnx --input samples/ -o outputs/",
  "model.onnx --input x.npy --expect reference.npz",
  "model.onnx --random --set batch=4",
])
  .addOption(inputOption("an .npy, .npz or .pb file, a test_data_set_N folder, or a folder of samples"))
  .option("-o, --output <path>", "save the outputs in an .npy or .npz file, or in FOLDER/")
  .addOption(engineOption())
  .addOption(threadsOption())
  .addOption(subnormalsOption())
  .option("--random", "make up the inputs that are not given")
  .option("--seed <number>", "the seed of --random (default: 0)", parseCount)
  .option("--expect <path>", "compare with saved arrays, and exit with 1 unless all agree", parseOnce)
  .option("--atol <number>", "the absolute tolerance of --expect (default: 1e-4)", parseTolerance)
  .option("--rtol <number>", "the relative tolerance of --expect (default: 1e-3)", parseTolerance)
  .option("--dump-all <path>", "save the inputs and every computed tensor in an .npz file")
  .action(async (path: string, options: RunFlags) => {
    checkOptions(options);
    const { input = [], output, expect, dumpAll, engine, threads, flushSubnormals, random, seed, atol, rtol } = options;
    const model = await readModel(path);
    // An expected array is no stray if it is for a tensor that the user has cut away.
    const ignore = [...computedNames(model), ...model.inputs.map(({ name }) => name)];
    adaptInPlace(model, parseModelOptions(model, options));
    const running = { engine, threads, flushSubnormals, prepared: preparedFolder(path, options) };
    const shared = { ...running, input, output, expect, ignore, random, seed, atol, rtol };
    const folder = findSamples(model, input);
    if (folder) {
      if (dumpAll !== undefined) throw new InputError("--dump-all saves one run, so name one sample with --input");
      return printSamples(runFolder(model, folder, { ...shared, onNote: sampleNotes() }), options.json);
    }
    const result = await runModel(model, { ...shared, dumpAll, onNote: note });
    report(
      options,
      () => runData(result),
      (style) => formatRun(result, style),
    );
    if (result.same === false) answerNo();
  });
