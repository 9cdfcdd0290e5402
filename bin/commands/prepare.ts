import { Command } from "commander";
import { quote } from "../../src/errors.ts";
import { formatBytes, plural } from "../../src/report/text.ts";
import { type PrepareOptions, prepare } from "../../src/tasks/prepare.ts";
import { collectNames } from "../define.ts";
import { inputOption } from "../running.ts";
import { parseCount } from "../specs.ts";
import { report } from "../terminal.ts";

interface PrepareFlags extends PrepareOptions {
  readonly output: string;
  readonly json?: boolean;
}

export const command = new Command("prepare")
  .description("build a model's kernels ahead of time, into a folder that runs with no C compiler")
  .argument("<model>", "an .onnx file, a JSON graph, or a prepared folder")
  .requiredOption("-o, --output <folder>", "the folder to write")
  .option("--isa <names>", "instruction sets, such as avx2, and wasm (default: this CPU's, avx2, wasm)", collectNames)
  .addOption(inputOption("inputs, or a folder of samples, whose variants of the model are built too"))
  .option("--threads <count>", "build only for this number of threads (default: for one, and for several)", parseCount)
  .option("--json", "print the result as JSON")
  .addHelpText(
    "after",
    "\nExamples:\n  tgc prepare model.onnx -o prepared\n  tgc prepare model.onnx -o prepared --isa avx2,avx512vnni",
  )
  .action(async (path: string, options: PrepareFlags) => {
    const { output, isa, input, threads } = options;
    const result = await prepare(path, output, { isa, input, threads });
    const contents = `${plural(result.variants, "variant")} for ${result.isa.join(", ")}`;
    report(
      options,
      () => ({ folder: output, ...result }),
      () => `Wrote ${quote(output)} (${formatBytes(result.bytes)}): ${contents}.`,
    );
  });
