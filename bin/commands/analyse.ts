import { factsByName, formatFacts } from "../../src/report/facts.ts";
import { formatSummary, summarise, summaryData } from "../../src/report/summary.ts";
import { modelCommand } from "../define.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { report } from "../terminal.ts";

interface Options extends ModelOptions {
  readonly facts?: boolean;
}

export const command = modelCommand("analyse", "infer types and shapes, and summarise a model", [
  "model.onnx",
  "model.onnx --set batch=1 --facts",
])
  .alias("analyze")
  .option("--facts", "list each node with the types and shapes of its tensors")
  .action(async (path: string, options: Options) => {
    const model = (await openModel(path, options)).analyse();
    const summary = summarise(model);
    report(
      options,
      () => ({ ...summaryData(summary), facts: options.facts ? factsByName(model) : undefined }),
      (style) => [...(options.facts ? [formatFacts(model, style)] : []), formatSummary(summary, style)].join("\n\n"),
    );
  });
