import { Option } from "commander";
import { withOpset } from "../../passes/upgrade/with-opset.ts";
import { InputError, quote } from "../../src/errors.ts";
import { encoderFor } from "../../src/formats/save.ts";
import type { Model } from "../../src/graph/model.ts";
import { formatDynamicBatch } from "../../src/report/batch.ts";
import { formatWritten } from "../../src/report/optimization.ts";
import { listNames } from "../../src/suggest.ts";
import { type DynamicBatchReport, withDynamicBatch } from "../../src/surgery/batch/dynamic-batch.ts";
import type { BatchAxes } from "../../src/surgery/batch/inputs.ts";
import { rename, renameableNames } from "../../src/surgery/edit/rename.ts";
import { WEIGHT_PLACES, type WeightPlace, withWeights } from "../../src/surgery/edit/weights.ts";
import { collect, modelCommand } from "../define.ts";
import { sourceOf, write } from "../files.ts";
import { parsePairs } from "../name-pairs.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { parseCount } from "../specs.ts";
import { note, report } from "../terminal.ts";

interface ConvertFlags extends OpenModelOptions {
  readonly output: string;
  readonly dynamicBatch?: string;
  readonly batchAxis?: readonly string[];
  readonly opset?: number;
  readonly rename?: readonly string[];
  readonly weights?: WeightPlace;
}

function inOpset(model: Model, opset: number): Model {
  const result = withOpset(model, opset);
  const keyOf = ({ domain, name, overload }: Model["functions"][number]) => JSON.stringify([domain, name, overload]);
  const kept = new Set(result.functions.map(keyOf));
  const inlined = model.functions.filter((local) => !kept.has(keyOf(local))).map(({ name }) => name);
  if (inlined.length > 0) note(`these functions were inlined for opset ${opset}: ${listNames(inlined)}`);
  return result;
}

function newNames(model: Model, texts: readonly string[]): Map<string, string> {
  const syntax = { option: "--rename", form: "OLD=NEW, as in input.1=image", left: renameableNames(model) };
  const pairs = texts.flatMap((text) => parsePairs(text, syntax));
  const names = new Map(pairs);
  const twice = pairs.find(([old, name]) => names.get(old) !== name);
  if (twice) throw new InputError(`--rename gives ${quote(twice[0])} two new names; keep one`);
  return names;
}

function withNewNames(batch: DynamicBatchReport, names: ReadonlyMap<string, string> | undefined): DynamicBatchReport {
  const renamed = (axes: BatchAxes) =>
    Object.fromEntries(Object.entries(axes).map(([name, axis]) => [names?.get(name) ?? name, axis]));
  return { ...batch, inputs: renamed(batch.inputs), outputs: renamed(batch.outputs) };
}

function batchAxesOf(model: Model, texts: readonly string[] = []): BatchAxes {
  const left = new Set(model.inputs.map(({ name }) => name));
  const syntax = { option: "--batch-axis", form: "INPUT=AXIS or INPUT=none, as in state=1", left };
  const axisOf = ([name, axis]: [string, string]) => {
    if (axis === "none" || /^\d+$/.test(axis)) return [name, axis === "none" ? null : Number(axis)];
    throw new InputError(`--batch-axis ${quote(`${name}=${axis}`)}: write ${syntax.form}`);
  };
  return Object.fromEntries(texts.flatMap((text) => parsePairs(text, syntax)).map(axisOf));
}

export const command = modelCommand(
  "convert",
  "write a model in another format or opset, with other names, or with a dynamic batch",
  [
    "model.onnx -o model.json",
    "model.onnx --outputs features -o backbone.onnx",
    "model.onnx --dynamic-batch batch -o batched.onnx",
    "model.onnx --opset 13 --rename input.1=image --weights embedded -o old.onnx",
  ],
)
  .requiredOption("-o, --output <file>", "an .onnx or .json file")
  .option("--dynamic-batch <name>", "repair a model whose batch is baked in, and give the batch this name")
  .option("--batch-axis <input=axis>", "with --dynamic-batch: an input's batch axis, or none; may be repeated", collect)
  .option("--opset <number>", "write the model in this opset, older or newer", parseCount)
  .option("--rename <old=new>", "rename an input, an output or an axis; may be repeated", collect)
  .addOption(
    new Option("--weights <place>", "keep the weights in a data file, or inside the model").choices(WEIGHT_PLACES),
  )
  .action(async (path: string, options: ConvertFlags) => {
    encoderFor(options.output);
    if (options.weights === "embedded" && /\.json$/i.test(options.output)) {
      throw new InputError(
        `a JSON graph such as ${quote(options.output)} cannot hold large weights; write an .onnx file`,
      );
    }
    if (options.batchAxis && options.dynamicBatch === undefined)
      throw new InputError("--batch-axis needs --dynamic-batch");
    let model = await openModel(path, options);
    const input = sourceOf(model, path);
    const { dynamicBatch: name, batchAxis } = options;
    const batched =
      name === undefined ? undefined : await withDynamicBatch(model, name, { axes: batchAxesOf(model, batchAxis) });
    model = batched?.model ?? model;
    if (options.opset !== undefined) model = inOpset(model, options.opset);
    const names = options.rename && newNames(model, options.rename);
    if (names) model = rename(model, names);
    const batch = batched && withNewNames(batched.report, names);
    if (options.weights) model = withWeights(model, options.weights);
    const output = await write(model, options.output);
    if (options.weights === "external" && output.dataFiles.length === 0) {
      note("no data file was written, as no weight takes 1 KiB or more");
    }
    report(
      options,
      () => ({ input, output, batch }),
      () => [...(batch ? formatDynamicBatch(batch) : []), formatWritten(output)].join("\n"),
    );
  });
