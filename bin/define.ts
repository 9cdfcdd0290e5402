import { Command } from "commander";

export const collect = (value: string, earlier: string[] = []) => [...earlier, value];

export const MODEL_FIRST = "--input takes every path after it, so name the model first";

/** What to add to a message of Commander's about the operands. */
function adviceOn(message: string, command: Command, examples: readonly string[]): string {
  if (message.includes("missing required argument") && command.opts().input) return `  ${MODEL_FIRST}\n`;
  if (!/too many arguments|required option/.test(message)) return "";
  return `${exampleText(command.name(), examples)}\n`;
}

export const exampleText = (name: string, examples: readonly string[]) =>
  ["\nExamples:", ...examples.map((example) => `  tgc ${name} ${example}`)].join("\n");

/** A command that reads one model, with the options that mean the same everywhere. `openModel` applies them. */
export function modelCommand(
  name: string,
  description: string,
  examples: readonly string[],
  operand = "<model>",
): Command {
  const command: Command = new Command(name);
  return command
    .description(description)
    .usage("<model> [options]")
    .argument(operand, "an .onnx file or a JSON graph")
    .optionsGroup("Model options:")
    .option("--set <symbol=size>", "fix a symbolic size, as in batch=1, or an input that is one integer", collect)
    .option("--input-fact <name=fact>", "set an input's shape and type, as in x=1,3,H,W,f32", collect)
    .option("--inputs <names>", "start the graph at these tensors or nodes", collect)
    .option("--outputs <names>", "end the graph at these tensors or nodes", collect)
    .option("--freeze-initializers", "treat the inputs that have a default as constants")
    .option("--tie-axes", "promise that axes of the inputs with one name always have one size")
    .optionsGroup("Options:")
    .option("--json", "print the result as JSON")
    .configureOutput({ outputError: (message, write) => write(message + adviceOn(message, command, examples)) })
    .addHelpText("after", exampleText(name, examples));
}

/** Parses an option that takes names with commas between them, and may be repeated. */
export const collectNames = (text: string, earlier: string[] = []) => [
  ...earlier,
  ...text.split(",").map((name) => name.trim()),
];
