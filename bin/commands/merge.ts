import { Command } from "commander";
import { InputError } from "../../src/errors.ts";
import { encoderFor } from "../../src/formats/save.ts";
import type { Port } from "../../src/graph/model.ts";
import { requireUnprotected } from "../../src/host/node-protection.ts";
import { formatWritten } from "../../src/report/optimization.ts";
import { listNames } from "../../src/suggest.ts";
import { merge } from "../../src/surgery/merge/merge.ts";
import { collect, exampleText } from "../define.ts";
import { sourceOf, write } from "../files.ts";
import { parsePairs } from "../name-pairs.ts";
import { readModel } from "../open-model.ts";
import { STANDARD_INPUT } from "../standard-input.ts";
import { note, report } from "../terminal.ts";

interface MergeFlags {
  readonly connect?: readonly string[];
  readonly keepOutputs?: boolean;
  readonly output: string;
  readonly json?: boolean;
}

const namesOf = (ports: readonly Port[]) => ports.map(({ name }) => name);

export const command = new Command("merge")
  .description("join two models, so that outputs of the first feed inputs of the second")
  .usage("<first> <second> --connect <output=input> -o <file> [options]")
  .argument("<first>", "an .onnx file or a JSON graph")
  .argument("<second>", "the model that runs on its results")
  .option("--connect <output=input>", "feed an output of the first to an input of the second; may be repeated", collect)
  .option("--keep-outputs", "keep the connected outputs as outputs")
  .requiredOption("-o, --output <file>", "an .onnx or .json file")
  .option("--json", "print the result as JSON")
  .addHelpText("after", exampleText("merge", ["encoder.onnx head.onnx --connect features=input -o whole.onnx"]))
  .action(async (firstPath: string, secondPath: string, options: MergeFlags) => {
    encoderFor(options.output);
    if (firstPath === STANDARD_INPUT && secondPath === STANDARD_INPUT) {
      throw new InputError("only one of the models can come from standard input");
    }
    const first = await readModel(firstPath);
    const second = await readModel(secondPath);
    // Unlike an optimised model, the result does not stand in for either source.
    requireUnprotected(options.output);
    const [left, right] = [first.outputs, second.inputs].map((ports) => new Set(namesOf(ports)));
    const syntax = { option: "--connect", form: "OUTPUT=INPUT, as in features=input", left, right };
    const connect = (options.connect ?? []).flatMap((text) => parsePairs(text, syntax));
    const { model, notes } = merge(first, second, { connect, keepOutputs: options.keepOutputs });
    const sources = { first: sourceOf(first, firstPath), second: sourceOf(second, secondPath) };
    const output = await write(model, options.output);
    const [inputs, outputs] = [model.inputs, model.outputs].map(namesOf);
    notes.forEach(note);
    report(
      options,
      () => ({ ...sources, output, inputs, outputs, notes }),
      () =>
        `The model takes ${listNames(inputs) || "nothing"}, and gives ${listNames(outputs)}.\n${formatWritten(output)}`,
    );
  });
