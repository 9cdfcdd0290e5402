import { InputError, InvalidModelError, printable, quote, type TgcError } from "../../src/errors.ts";
import { type AnalysisChoices, analysisReport, withFaultsMarked } from "../../src/report/analysis.ts";
import { type Diagnosis, diagnoseInPlace } from "../../src/tasks/diagnose.ts";
import { modelCommand } from "../define.ts";
import { writeText } from "../files.ts";
import { type OpenModelOptions, parseModelOptions, readModel } from "../open-model.ts";
import { fail, note, report } from "../terminal.ts";

interface AnalyseFlags extends OpenModelOptions, AnalysisChoices {
  readonly graph?: string;
}

/** The faults that are printed as errors. JSON has them all. */
const MAX_FAULTS = 10;

function checkOptions({ graph, facts, around }: AnalyseFlags): void {
  if (around !== undefined && graph === undefined && !facts) {
    throw new InputError("--around has no effect without --graph or --facts");
  }
  if (graph === undefined || /\.(svg|dot)$/i.test(graph)) return;
  throw new InputError(`--graph: cannot tell what format ${quote(graph)} is to have: end it in .svg or .dot`);
}

async function draw(diagnosis: Diagnosis, path: string, around: string | undefined): Promise<void> {
  const { drawAnalysed } = await import("../../src/report/picture.ts");
  await writeText(path, await drawAnalysed(withFaultsMarked(diagnosis), /\.dot$/i.test(path) ? "dot" : "svg", around));
}

function reportFaults({ faults, faultyNodes, lapses }: Diagnosis, { facts, json }: AnalyseFlags): void {
  for (const lapse of lapses.slice(0, MAX_FAULTS)) note(`${lapse}; onnxruntime and tgc let that pass`);
  for (const { message } of faults.slice(0, MAX_FAULTS)) process.exitCode = fail(new InvalidModelError(message));
  if (faults.length > MAX_FAULTS) note(`there are ${faults.length - MAX_FAULTS} more faults; --json lists them all`);
  const [first] = faultyNodes.keys();
  if (first && !facts && !json) note(`--facts --around ${quote(first.label)} shows the tensors near that node`);
}

export const command = modelCommand("analyse", "infer types and shapes, and summarise a model", [
  "model.onnx",
  "model.onnx --set batch=1 --facts",
  "model.onnx --facts --around conv3",
  "model.onnx --graph model.svg",
])
  .alias("analyze")
  .option("--facts", "list each node with the types and shapes of its tensors")
  .option("--unknown", "list the tensors whose type or shape is open, by the node at which each became so")
  .option("--graph <file>", "draw the graph, with facts on its edges, as .svg or .dot")
  .option("--around <node>", "list or draw only what is near this node or tensor")
  .action(async (path: string, options: AnalyseFlags) => {
    const { graph } = options;
    checkOptions(options);
    const readErrors: TgcError[] = [];
    const model = await readModel(path, (error) => readErrors.push(error));
    const diagnosis = diagnoseInPlace(model, readErrors, parseModelOptions(model, options));
    const { data, format } = analysisReport(diagnosis, options);
    if (graph) await draw(diagnosis, graph, options.around);
    report(
      options,
      () => ({ ...data(), graph }),
      (style) => format(style) + (graph ? `\n\nWrote ${printable(graph)}` : ""),
    );
    reportFaults(diagnosis, options);
  });
