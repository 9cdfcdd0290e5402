import { type Command, Option } from "commander";
import { InputError, quote, TgcError } from "../../src/errors.ts";
import { readInputs } from "../../src/formats/values/inputs.ts";
import { outputFormat, writeOutputs } from "../../src/formats/values/outputs.ts";
import { Fact } from "../../src/graph/fact.ts";
import { formatValues, valuesData } from "../../src/report/values.ts";
import { compile, ENGINES } from "../../src/runtime/session.ts";
import { describeValue } from "../../src/tensor/value.ts";
import { randomInputs } from "../../src/verify/inputs.ts";
import { modelCommand } from "../define.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { parseCount } from "../specs.ts";
import { note, report } from "../terminal.ts";

interface Options extends ModelOptions {
  readonly input?: readonly string[];
  readonly output?: string;
  readonly engine: (typeof ENGINES)[number];
  readonly random?: boolean;
  readonly seed?: number;
}

export const command: Command = modelCommand("run", "run a model, and print or save its outputs", [
  "model.onnx --input image=seven.npy",
  "model.onnx --input test_data_set_0 -o outputs/",
  "model.onnx --random --set batch=4",
])
  .option("--input <[name=]path...>", "an .npy, .npz or .pb file, or a test_data_set_N folder")
  .option("-o, --output <path>", "save the outputs in an .npy or .npz file, or as output_K.pb in FOLDER/")
  .addOption(new Option("--engine <name>", "what runs the model").choices(ENGINES).default("wasm"))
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
    const session = await compile(model, { engine: options.engine });
    const { feeds, notes } = await readInputs(model, options.input ?? []);
    notes.forEach(note);
    for (const [name, value] of options.random ? randomInputs(model.analyse(), feeds, options.seed) : []) {
      note(`made up the input ${quote(name)}: ${describeValue(value)}`);
      feeds.set(name, value);
    }
    const missing = session.inputs.filter(({ name, optional }) => !optional && !feeds.has(name));
    if (missing.length > 0) {
      const wanted = missing.map(({ name, fact }) => `${quote(name)} (${Fact.format(fact)})`).join(", ");
      throw new InputError(`no value for ${wanted}: give each with --input NAME=PATH, or make them up with --random`);
    }
    const results = await session.run(feeds).catch((error: unknown) => {
      if (options.random && error instanceof TgcError) {
        error.message +=
          "\n  made-up inputs may not suit the model: choose sizes with --set, or give values with --input";
      }
      throw error;
    });
    const outputs = new Map(session.outputNames.map((name) => [name, results[name]]));
    if (options.output !== undefined) await writeOutputs(options.output, model, outputs);
    report(
      options,
      () => ({ outputs: valuesData(outputs) }),
      (style) => formatValues(outputs, style),
    );
  });
