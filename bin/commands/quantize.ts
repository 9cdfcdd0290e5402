import { Option } from "commander";
import { encoderFor } from "../../src/formats/save.ts";
import { graphsOf } from "../../src/graph/op.ts";
import { pickOptions } from "../../src/options.ts";
import { FORM_NAMES, FORM_OPTIONS, formFor } from "../../src/quantize/forms.ts";
import { type QuantizeOptions, quantize } from "../../src/quantize/quantize.ts";
import { formatQuantization, quantizationData } from "../../src/report/quantization.ts";
import { collect, modelCommand } from "../define.ts";
import { defaultOutput, sourceOf, write } from "../files.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { parseCosine, parseCount } from "../specs.ts";
import { answerNo, note, report } from "../terminal.ts";

interface QuantizeFlags extends OpenModelOptions, QuantizeOptions {
  readonly output?: string;
}

async function quantizeFile(path: string, flags: QuantizeFlags): Promise<void> {
  const { to, input, seed, random, minCosine } = flags;
  // These refuse a mistake before the model is read, and long before anything is written.
  formFor(to, flags);
  if (flags.output !== undefined) encoderFor(flags.output);
  const source = await openModel(path, flags);
  const target = flags.output ?? defaultOutput(path, `.${to}.onnx`);
  const labels = new Set(graphsOf(source).flatMap(({ nodes }) => nodes.map(({ label }) => label)));
  const split = (texts?: readonly string[]) =>
    texts?.flatMap((text) => (labels.has(text) ? [text] : text.split(",").map((part) => part.trim())));
  const { model, report: outcome } = await quantize(source, {
    ...pickOptions(flags, FORM_OPTIONS),
    ...{ to, input, seed, random, minCosine },
    skip: split(flags.skip),
    only: split(flags.only),
  });
  const result = { input: sourceOf(source, path), output: model && (await write(model, target)), report: outcome };
  outcome.notes.forEach(note);
  report(
    flags,
    () => quantizationData(result),
    (style) => formatQuantization(result, style),
  );
  if (!model) answerNo();
}

export const command = modelCommand("quantize", "write a model at a lower precision, and measure what is lost", [
  "model.onnx --to int8-dynamic",
  "model.onnx --to int8 --input samples/ --min-cosine 0.99",
  "model.onnx --to float16 --skip '/head/*'",
  "model.onnx --to int4 --block-size 64 -o small.onnx",
])
  .addOption(new Option("--to <form>", "the precision to write").choices(FORM_NAMES).makeOptionMandatory())
  .option("-o, --output <file>", "where to write it (default: <name>.<form>.onnx beside the model)")
  .optionsGroup("Sample options:")
  .option("--input <[name=]path...>", "inputs as for run, or a folder of samples (default: made up)")
  .option("--random", "let int8 calibrate on made-up inputs")
  .option("--seed <number>", "the seed of the made-up inputs (default: 0)", parseCount)
  .optionsGroup("Layer options:")
  .option("--min-cosine <number>", "keep the layers that this cosine needs, or else write nothing", parseCosine)
  .option("--skip <nodes>", "leave these as they are: node names, globs or op types", collect)
  .option("--only <nodes>", "quantise only these", collect)
  .optionsGroup("Form options:")
  .option("--convert-io", "float16: convert the inputs and outputs too")
  .option("--block-size <number>", "int4: how many weights share a scale (default: 32)", parseCount)
  .option("--standard-ops", "int4: write standard operators, in place of onnxruntime's own")
  .optionsGroup("Options:")
  .action(quantizeFile);
