import { InvalidArgumentError, Option } from "commander";
import { host } from "#host";
import { printable } from "../../src/errors.ts";
import { lengthOf } from "../../src/formats/bytes.ts";
import { formatBytes, table } from "../../src/report/text.ts";
import { buildStandalone, TARGETS } from "../../src/standalone/build.ts";
import { modelCommand } from "../define.ts";
import { besideModel, sourceOf } from "../files.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { STANDARD_INPUT } from "../standard-input.ts";
import { report } from "../terminal.ts";

interface CompileFlags extends OpenModelOptions {
  readonly target: (typeof TARGETS)[number];
  readonly output?: string;
  readonly name: string;
}

function parseName(text: string): string {
  if (/^[a-z]\w*$/i.test(text)) return text;
  throw new InvalidArgumentError("It must be a letter, then letters, digits or underscores.");
}

export const command = modelCommand("compile", "write a model as code that needs no runtime", [
  "model.onnx --target wasm -o public/digits",
  "model.onnx --target c --name vad --set sr=16000",
])
  .addOption(
    new Option("--target <name>", "a WebAssembly module with JavaScript, or C").choices(TARGETS).default("wasm"),
  )
  .option("-o, --output <folder>", "where to write (default: NAME-TARGET beside the model)")
  .option("--name <identifier>", "names the files, and what the C file exports", parseName, "model")
  .action(async (path: string, options: CompileFlags) => {
    const { target, name } = options;
    const model = await openModel(path, options);
    const output = options.output ?? besideModel(path, `-${target}`);
    const sources = path === STANDARD_INPUT ? [] : [path, ...sourceOf(model, path).dataFiles];
    const built = buildStandalone(model, target, name).map((file) => ({ ...file, path: host.join(output, file.name) }));
    await host.writeFiles(built.map(({ path, chunks }) => ({ path, chunks, sources })));
    const files = built.map(({ path, role, chunks }) => ({ path, role, bytes: lengthOf(chunks) }));
    report(
      options,
      () => ({ target, files }),
      () =>
        table(
          files.map(({ path, bytes }) => [printable(path), formatBytes(bytes)]),
          "lr",
        ).join("\n"),
    );
  });
