import { existsSync, realpathSync } from "node:fs";
import { format, parse } from "node:path";
import { optimize } from "../../passes/optimize.ts";
import { InputError, quote } from "../../src/errors.ts";
import { formatOptimization, optimizationData } from "../../src/report/optimization.ts";
import { modelCommand } from "../define.ts";
import { sourceOf, write } from "../files.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { note, report } from "../terminal.ts";

interface Options extends ModelOptions {
  readonly output?: string;
}

function defaultOutput(input: string): string {
  const { dir, name } = parse(input);
  const output = format({ dir, name, ext: ".opt.onnx" });
  if (existsSync(output) && realpathSync(output) === realpathSync(input)) {
    throw new InputError(`the default output ${quote(output)} is linked to the input; name the output with -o`);
  }
  return output;
}

export const command = modelCommand("optimize", "write a smaller model that computes the same", [
  "model.onnx",
  "model.onnx --set batch=1 -o fixed.onnx",
])
  .option("-o, --output <file>", "where to write it (default: <name>.opt.onnx beside the model)")
  .action(async (path: string, options: Options) => {
    const source = await openModel(path, options);
    const input = sourceOf(source, path);
    const target = options.output ?? defaultOutput(path);
    const { model, report: outcome } = optimize(source);
    const result = { input, output: await write(model, target), report: outcome };
    outcome.notes.forEach(note);
    report(
      options,
      () => optimizationData(result),
      (style) => formatOptimization(result, style),
    );
  });
