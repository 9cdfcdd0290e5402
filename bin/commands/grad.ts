import { quote } from "../../src/errors.ts";
import { grad } from "../../src/grad/grad.ts";
import { formatWritten } from "../../src/report/optimization.ts";
import { listNames } from "../../src/suggest.ts";
import { collectNames, modelCommand } from "../define.ts";
import { sourceOf, write } from "../files.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { parseOnce } from "../specs.ts";
import { note, report } from "../terminal.ts";

interface GradFlags extends OpenModelOptions {
  readonly of?: string;
  readonly wrt: string[];
  readonly output: string;
}

export const command = modelCommand("grad", "write a model that also gives gradients", [
  "model.onnx --of logits --wrt image -o saliency.onnx",
  "model.onnx --of loss --wrt fc.weight,fc.bias -o step.onnx",
])
  .option("--of <tensor>", "what to differentiate (default: the only output)", parseOnce)
  .requiredOption("--wrt <names>", "the inputs and weights to differentiate by", collectNames)
  .requiredOption("-o, --output <file>", "an .onnx or .json file")
  .action(async (path: string, options: GradFlags) => {
    const source = await openModel(path, options);
    const input = sourceOf(source, path);
    const { model, notes } = grad(source, { of: options.of, wrt: options.wrt });
    const output = await write(model, options.output);
    const [seed] = model.inputs.slice(-1).map(({ name }) => name);
    const gradients = model.outputs.slice(source.outputs.length).map(({ name }) => name);
    notes.forEach(note);
    report(
      options,
      () => ({ input, output, seed, gradients }),
      () => `Added the input ${quote(seed)}, which gives ${listNames(gradients)}.\n${formatWritten(output)}`,
    );
  });
