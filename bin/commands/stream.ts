import { requireUnprotected } from "../../src/host/node-protection.ts";
import { formatWritten } from "../../src/report/optimization.ts";
import { formatStreamed } from "../../src/report/stream.ts";
import { stream } from "../../src/surgery/stream/stream.ts";
import { modelCommand } from "../define.ts";
import { sourceOf, write } from "../files.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { parseCount, parseOnce } from "../specs.ts";
import { note, report } from "../terminal.ts";

interface StreamFlags extends OpenModelOptions {
  readonly along: string;
  readonly chunk: number;
  readonly output: string;
}

export const command = modelCommand("stream", "write a model that takes a signal one chunk at a time", [
  "model.onnx --along T --chunk 32 -o step.onnx",
  "vocoder.onnx --set batch=1 --along frames --chunk 8 -o step.onnx",
])
  .requiredOption("--along <symbol>", "the symbolic size of the inputs that is time", parseOnce)
  .requiredOption("--chunk <size>", "how much of that axis each step takes", parseCount)
  .requiredOption("-o, --output <file>", "an .onnx or .json file")
  .action(async (path: string, options: StreamFlags) => {
    const { along, chunk } = options;
    const source = await openModel(path, options);
    // The result does not stand in for its source, which cannot be had back from it.
    requireUnprotected(options.output);
    const input = sourceOf(source, path);
    const streamed = stream(source, { along, chunk });
    const { model, outputs, states, notes } = streamed;
    const output = await write(model, options.output);
    notes.forEach(note);
    report(
      options,
      () => ({ input, output, outputs, states, notes }),
      () => `${formatStreamed(streamed, along, chunk)}\n${formatWritten(output)}`,
    );
  });
