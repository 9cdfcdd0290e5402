import { Command } from "commander";

const collect = (value: string, earlier: string[] = []) => [...earlier, value];

/** A command that reads one model, with the options that mean the same everywhere. `openModel` applies them. */
export function modelCommand(
  name: string,
  description: string,
  examples: readonly string[],
  operand = "<model>",
): Command {
  return new Command(name)
    .description(description)
    .usage("<model> [options]")
    .argument(operand, "an .onnx file or a JSON graph")
    .optionsGroup("Model options:")
    .option("--set <symbol=size>", "fix a symbolic size, as in batch=1, or an input that is one integer", collect)
    .option("--input-fact <name=fact>", "set an input's shape and type, as in x=1,3,H,W,f32", collect)
    .option("--inputs <names>", "start the graph at these tensors or nodes", collect)
    .option("--outputs <names>", "end the graph at these tensors or nodes", collect)
    .option("--freeze-initializers", "treat the inputs that have a default as constants")
    .optionsGroup("Options:")
    .option("--json", "print the result as JSON")
    .addHelpText("after", ["\nExamples:", ...examples.map((example) => `  tgc ${name} ${example}`)].join("\n"));
}

/** Parses an option that takes names with commas between them, and may be repeated. */
export const collectNames = (text: string, earlier: string[] = []) => [
  ...earlier,
  ...text.split(",").map((name) => name.trim()),
];
