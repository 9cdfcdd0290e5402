import { openings } from "../../src/analysis/open.ts";
import { costData, formatCost } from "../../src/report/cost.ts";
import { factsByName, formatFacts } from "../../src/report/facts.ts";
import { formatOpenings, openingData } from "../../src/report/open.ts";
import { formatSummary, summarise, summaryData } from "../../src/report/summary.ts";
import { modelCommand } from "../define.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { report } from "../terminal.ts";

interface Options extends ModelOptions {
  readonly facts?: boolean;
  readonly unknown?: boolean;
}

export const command = modelCommand("analyse", "infer types and shapes, and summarise a model", [
  "model.onnx",
  "model.onnx --set batch=1 --facts",
])
  .alias("analyze")
  .option("--facts", "list each node with the types and shapes of its tensors")
  .option("--unknown", "list the tensors whose type or shape is open, by the node at which each became so")
  .action(async (path: string, options: Options) => {
    const model = (await openModel(path, options)).analyse();
    const summary = summarise(model);
    const cost = costData(model);
    const open = options.unknown ? openings(model) : undefined;
    report(
      options,
      () => ({
        ...summaryData(summary),
        ...cost,
        unknown: open?.map(openingData),
        facts: options.facts ? factsByName(model) : undefined,
      }),
      (style) =>
        [
          ...(options.facts ? [formatFacts(model, style)] : []),
          formatSummary(summary, style),
          formatCost(cost, style),
          ...(open ? [formatOpenings(open, style)] : []),
        ].join("\n\n"),
    );
  });
