import { openings } from "../../src/analysis/open.ts";
import { InputError, printable, quote } from "../../src/errors.ts";
import type { Model } from "../../src/graph/model.ts";
import { costData, formatCost } from "../../src/report/cost.ts";
import { factsByName, formatFacts } from "../../src/report/facts.ts";
import { formatOpenings, openingData } from "../../src/report/open.ts";
import { formatSummary, summarise, summaryData } from "../../src/report/summary.ts";
import { modelCommand } from "../define.ts";
import { writeText } from "../files.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { report } from "../terminal.ts";

interface Options extends ModelOptions {
  readonly facts?: boolean;
  readonly unknown?: boolean;
  readonly graph?: string;
  readonly around?: string;
}

function checkPicture({ graph, around }: Options): void {
  if (graph === undefined && around !== undefined) throw new InputError("--around has no effect without --graph");
  if (graph === undefined || /\.(svg|dot)$/i.test(graph)) return;
  throw new InputError(`--graph: cannot tell what format ${quote(graph)} is to have: end it in .svg or .dot`);
}

async function draw(model: Model, path: string, { around }: Options): Promise<void> {
  const { toDot, toSvg } = await import("../../src/report/picture.ts");
  await writeText(path, await (/\.dot$/i.test(path) ? toDot : toSvg)(model, { around }));
}

export const command = modelCommand("analyse", "infer types and shapes, and summarise a model", [
  "model.onnx",
  "model.onnx --set batch=1 --facts",
  "model.onnx --graph model.svg",
])
  .alias("analyze")
  .option("--facts", "list each node with the types and shapes of its tensors")
  .option("--unknown", "list the tensors whose type or shape is open, by the node at which each became so")
  .option("--graph <file>", "draw the graph, with facts on its edges, as .svg or .dot")
  .option("--around <node>", "draw only what is near this node or tensor")
  .action(async (path: string, options: Options) => {
    checkPicture(options);
    const model = (await openModel(path, options)).analyse();
    const summary = summarise(model);
    const cost = costData(model);
    const open = options.unknown ? openings(model) : undefined;
    if (options.graph) await draw(model, options.graph, options);
    report(
      options,
      () => ({
        ...summaryData(summary),
        ...cost,
        unknown: open?.map(openingData),
        facts: options.facts ? factsByName(model) : undefined,
        graph: options.graph,
      }),
      (style) =>
        [
          ...(options.facts ? [formatFacts(model, style)] : []),
          formatSummary(summary, style),
          formatCost(cost, style),
          ...(open ? [formatOpenings(open, style)] : []),
          ...(options.graph ? [`Wrote ${printable(options.graph)}`] : []),
        ].join("\n\n"),
    );
  });
