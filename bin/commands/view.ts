import { InputError, InvalidModelError, printable, quote, type TgcError } from "../../src/errors.ts";
import { onProgress } from "../../src/progress.ts";
import { savedPage } from "../../src/viewer/html.ts";
import { inspectorOf, type ReadModel } from "../../src/viewer/open.ts";
import { serve } from "../../src/viewer/serve.ts";
import { modelCommand } from "../define.ts";
import { writeText } from "../files.ts";
import { openBrowser } from "../open-browser.ts";
import { type OpenModelOptions, parseModelOptions, readModel } from "../open-model.ts";
import { fail, report } from "../terminal.ts";

interface ViewFlags extends OpenModelOptions {
  readonly output?: string;
  readonly port?: string;
  readonly open: boolean;
}

function checkOptions(path: string | undefined, flags: ViewFlags): void {
  const { output, port, set, inputFact, inputs, outputs, freezeInitializers, tieAxes } = flags;
  if (output !== undefined && !/\.html?$/i.test(output))
    throw new InputError(`-o writes a web page: end ${quote(output)} in .html`);
  if (output !== undefined && port !== undefined)
    throw new InputError("--port has no effect with -o, which starts no server");
  if (port !== undefined && !/^\d+$/.test(port))
    throw new InputError(`--port must be a whole number, not ${quote(port)}`);
  if (path === undefined && [set, inputFact, inputs, outputs, freezeInitializers, tieAxes].some(Boolean)) {
    throw new InputError("the model options need a model: name one");
  }
}

async function read(path: string, flags: ViewFlags): Promise<ReadModel> {
  const errors: TgcError[] = [];
  const model = await readModel(path, (error) => errors.push(error), true);
  return { model, errors, options: parseModelOptions(model, flags) };
}

export const command = modelCommand(
  "view",
  "explore a model, its facts and its costs in a browser",
  ["model.onnx", "old.onnx new.onnx", "model.onnx -o model.html"],
  "[model]",
)
  .usage("[model] [other] [options]")
  .argument("[other]", "a model to compare with it")
  .option("-o, --output <file>", "write the viewer as one .html file, without weights, and start no server")
  .option("--port <number>", "listen on this port; by default, on any that is free")
  .option("--no-open", "print the address, but do not open it")
  .action(async (path: string | undefined, otherPath: string | undefined, flags: ViewFlags) => {
    const { output, port, open } = flags;
    checkOptions(path, flags);
    const first = path === undefined ? undefined : await read(path, flags);
    const second = otherPath === undefined ? undefined : await read(otherPath, flags);
    const inspector = first && inspectorOf(first, second, output === undefined);
    const faulty = [inspector?.first, inspector?.second].flatMap((viewed) => (viewed?.faults.length ? [viewed] : []));
    const faults = faulty.flatMap(({ file, faults }) => faults.map((fault) => ({ file, ...fault })));

    if (output === undefined) {
      const { url } = await serve(inspector, Number(port ?? 0));
      onProgress(undefined);
      report(
        flags,
        () => ({ url, faults }),
        (style) => `${url}\n${style.dim("Press Ctrl-C to stop.")}`,
      );
      if (open) openBrowser(url);
      // The first answer is made while the browser starts.
      await inspector?.ask("graph", {});
    } else {
      await writeText(output, await savedPage(inspector));
      report(
        flags,
        () => ({ output, faults }),
        () => `Wrote ${printable(output)}`,
      );
    }
    // The page lists them all.
    for (const { file, faults } of faulty)
      process.exitCode = fail(new InvalidModelError(`${quote(file)}: ${faults[0].message}`));
  });
