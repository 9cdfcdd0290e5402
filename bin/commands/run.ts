import type { Command } from "commander";
import { InputError } from "../../src/errors.ts";
import { outputFormat, writeOutputs } from "../../src/formats/values/outputs.ts";
import { formatValues, valuesData } from "../../src/report/values.ts";
import { compile } from "../../src/runtime/compile.ts";
import { modelCommand } from "../define.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { engineOption, gatherFeeds, inputOption, type RunOptions, runOnce, threadsOption } from "../running.ts";
import { parseCount } from "../specs.ts";
import { report } from "../terminal.ts";

interface Options extends ModelOptions, RunOptions {
  readonly output?: string;
}

export const command: Command = modelCommand("run", "run a model, and print or save its outputs", [
  "model.onnx --input image=seven.npy",
  "model.onnx --input test_data_set_0 -o outputs/",
  "model.onnx --random --set batch=4",
])
  .addOption(inputOption())
  .option("-o, --output <path>", "save the outputs in an .npy or .npz file, or as output_K.pb in FOLDER/")
  .addOption(engineOption())
  .addOption(threadsOption())
  .option("--random", "make up the inputs that are not given")
  .option("--seed <number>", "the seed of --random (default: 0)", parseCount)
  .configureOutput({
    outputError(message, write) {
      const isSwallowed = message.includes("missing required argument") && command.opts<Options>().input;
      write(isSwallowed ? `${message}  --input takes every path after it, so name the model first\n` : message);
    },
  })
  .action(async (path: string, options: Options) => {
    if (options.seed !== undefined && !options.random) throw new InputError("--seed has no effect without --random");
    const model = await openModel(path, options);
    if (options.output !== undefined) outputFormat(options.output, model);
    const session = await compile(model, options);
    const results = await runOnce(session, await gatherFeeds(model, session, options), options);
    const outputs = new Map(session.outputNames.map((name) => [name, results[name]]));
    if (options.output !== undefined) await writeOutputs(options.output, model, outputs);
    report(
      options,
      () => ({ outputs: valuesData(outputs) }),
      (style) => formatValues(outputs, style),
    );
  });
