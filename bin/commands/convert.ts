import { formatWritten } from "../../src/report/optimization.ts";
import { modelCommand } from "../define.ts";
import { sourceOf, write } from "../files.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { report } from "../terminal.ts";

interface ConvertFlags extends OpenModelOptions {
  readonly output: string;
}

export const command = modelCommand("convert", "write a model as ONNX or as a JSON graph, losing nothing", [
  "model.onnx -o model.json",
  "model.onnx --outputs features -o backbone.onnx",
])
  .requiredOption("-o, --output <file>", "an .onnx or .json file")
  .action(async (path: string, options: ConvertFlags) => {
    const model = await openModel(path, options);
    const input = sourceOf(model, path);
    const output = await write(model, options.output);
    report(
      options,
      () => ({ input, output }),
      () => formatWritten(output),
    );
  });
