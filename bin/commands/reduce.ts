import { InvalidArgumentError } from "commander";
import { formatReduction, reductionData } from "../../src/report/reduction.ts";
import { type ReduceOptions, reduce } from "../../src/surgery/reduce/reduce.ts";
import { modelCommand } from "../define.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { inputOption } from "../running.ts";
import { parseCount, parseOnce } from "../specs.ts";
import { note, report } from "../terminal.ts";

interface ReduceFlags extends OpenModelOptions, ReduceOptions {
  readonly output: string;
}

/** The exit status by which a shell knows each. */
const SIGNALS = { SIGHUP: 129, SIGINT: 130, SIGTERM: 143 };

function parseSeconds(text: string): number {
  if (Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("Give a number of seconds above 0.");
}

/** Ctrl-C then ends the search, and not the process, so that the best model so far is written. */
function signalOfInterrupts(): AbortSignal {
  const controller = new AbortController();
  for (const [name, status] of Object.entries(SIGNALS)) {
    process.on(name, () => {
      process.exitCode = status;
      controller.abort();
    });
  }
  return controller.signal;
}

export const command = modelCommand("reduce", "shrink a model for as long as a command still fails on it", [
  "model.onnx -o small -- python check.py {} {inputs}",
  "model.onnx -o small -- tgc verify {} --input {inputs} --engine onnxruntime",
  'model.onnx -o small --match "Segmentation fault" -- ./convert.sh',
])
  .usage("<model> -o <folder> [options] -- <command...>")
  .argument("<command...>", "{} is the model's path, added at the end if absent; {inputs} is its folder of input_K.pb")
  .requiredOption("-o, --output <folder>", "where to write the test case, or an .onnx file")
  .addOption(inputOption("an .npy, .npz or .pb file, or a test_data_set_N folder (default: made up)"))
  .option("--seed <number>", "the seed of the made-up inputs (default: 0)", parseCount)
  .option("--match <regex>", "count only the failures whose output matches", parseOnce)
  .option("--timeout <seconds>", "stop each run after this time", parseSeconds)
  .action(async (path: string, words: string[], options: ReduceFlags) => {
    const { output, input, seed, match, timeout } = options;
    const model = await openModel(path, options);
    const signal = signalOfInterrupts();
    try {
      const reduction = await reduce(model, words, { output, input, seed, match, timeout, signal });
      reduction.notes.forEach(note);
      report(
        options,
        () => reductionData(reduction),
        (style) => formatReduction(reduction, output, style),
      );
    } catch (error) {
      if (!signal.aborted || error !== signal.reason) throw error;
      note("interrupted before the command had failed once, so nothing was written");
    }
  });
