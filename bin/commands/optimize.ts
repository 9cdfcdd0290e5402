import { Option } from "commander";
import { countWeights } from "../../passes/census.ts";
import { type OptimizeReport, optimizeInPlace } from "../../passes/optimize.ts";
import { listRules, type RuleSelection } from "../../passes/select.ts";
import { InputError, printable, quote } from "../../src/errors.ts";
import { encoderFor } from "../../src/formats/save.ts";
import type { Model } from "../../src/graph/model.ts";
import { formatOptimization, formatWritten, optimizationData } from "../../src/report/optimization.ts";
import { explanationData, formatExplanation, formatRules, ruleData } from "../../src/report/rules.ts";
import { formatVerification, verificationData } from "../../src/report/verification.ts";
import type { Verification } from "../../src/verify/verify.ts";
import { type ComparisonOptions, readComparison, withComparisonOptions } from "../comparison.ts";
import { collectNames, MODEL_FIRST, modelCommand } from "../define.ts";
import { defaultOutput, sourceOf, write, writeText } from "../files.ts";
import { type OpenModelOptions, openModel } from "../open-model.ts";
import { answerNo, note, report } from "../terminal.ts";

interface OptimizeFlags extends OpenModelOptions, ComparisonOptions, Omit<RuleSelection, "passes"> {
  readonly output?: string;
  readonly report?: string;
  readonly explain?: boolean;
  readonly listRules?: boolean;
  readonly check?: boolean;
  readonly verify?: boolean;
}

const selectionOf = ({ only, skip, exact, keepQuantization }: OptimizeFlags) => ({
  only,
  skip,
  exact,
  keepQuantization,
});

async function rewrite(
  source: Model,
  options: OptimizeFlags,
): Promise<{ model: Model; report: OptimizeReport; verification?: Verification }> {
  const selection = selectionOf(options);
  if (!options.verify) {
    // The report's page draws the model as it was.
    const model = options.report ? source.clone() : source;
    return { model, report: optimizeInPlace(model, selection) };
  }
  // The engines are loaded only when they are needed.
  const { optimizeAndVerify } = await import("../../src/verify/blame.ts");
  return optimizeAndVerify(source, { ...selection, ...(await readComparison(source, options)) });
}

async function optimizeFile(path: string, options: OptimizeFlags): Promise<void> {
  const idle = (["input", "atol", "rtol", "seed"] as const).find((name) => options[name] !== undefined);
  if (idle && !options.verify) throw new InputError(`--${idle} has no effect without --verify`);
  if (options.report !== undefined && !/\.html?$/i.test(options.report)) {
    throw new InputError(`--report writes a web page, so end ${quote(options.report)} in .html`);
  }
  if (options.output !== undefined) encoderFor(options.output);
  const source = await openModel(path, options);
  const input = sourceOf(source, path);
  const target = options.check ? undefined : (options.output ?? defaultOutput(path, ".opt.onnx"));
  const { model, report: outcome, verification } = await rewrite(source, options);
  const isWrong = verification?.same === false;
  const written = target === undefined || isWrong ? undefined : await write(model, target);
  const result = { input, output: written ?? { weightBytes: countWeights(model).bytes }, report: outcome };
  const answer = outcome.improved ? "The model could be improved." : "There is nothing to improve.";
  const verdict = written ? formatWritten(written) : isWrong ? "No file was written." : answer;
  if (options.report) {
    const { optimizationPage } = await import("../../src/report/optimization-page.ts");
    const page = await optimizationPage(result, source, model, { verdict, verification, samples: options.input });
    await writeText(options.report, page);
  }
  outcome.notes.forEach(note);
  report(
    options,
    () => ({
      ...optimizationData(result),
      ...(options.explain && explanationData(outcome)),
      verification: verification && verificationData(verification),
      report: options.report,
    }),
    (style) =>
      [
        options.explain && formatExplanation(outcome, style),
        formatOptimization(result, style),
        verification && formatVerification(verification, style),
        options.report && `The report is in ${printable(options.report)}`,
        verdict,
      ]
        .filter(Boolean)
        .join("\n\n"),
  );
  if (isWrong || (options.check && outcome.improved)) answerNo();
}

const EXAMPLES = [
  "model.onnx",
  "model.onnx --set batch=1 -o fixed.onnx",
  "model.onnx --verify --explain",
  "model.onnx --report report.html",
  "model.onnx --check",
  "--list-rules",
];

export const command = withComparisonOptions(
  modelCommand("optimize", "write a smaller model that computes the same", EXAMPLES, "[model]"),
)
  .option("-o, --output <file>", "where to write it (default: <name>.opt.onnx beside the model)")
  .option("--verify", "run both models, and write nothing if their outputs differ")
  .option("--report <file>", "write a web page on what changed, what it costs and what remains")
  .addOption(new Option("--check", "write nothing, and exit with 1 if the model could be improved").conflicts("output"))
  .optionsGroup("Rule options:")
  .option("--explain", "print each rule that fired, with its equation, count and nodes")
  .option("--skip <rules>", "leave out these rules", collectNames)
  .option("--only <rules>", "run only these rules", collectNames)
  .option("--exact", "use only the rules that keep every value")
  .option("--keep-quantization", "leave every QuantizeLinear and DequantizeLinear where it is")
  .addOption(
    new Option("--list-rules", "print the rules, and optimise nothing").conflicts([
      "output",
      "verify",
      "check",
      "report",
    ]),
  )
  .action(async (path: string | undefined, options: OptimizeFlags) => {
    // This refuses a mistyped name before any model is read.
    const rules = listRules(selectionOf(options));
    if (options.listRules) {
      return report(
        options,
        () => ({ rules: rules.map(ruleData) }),
        (style) => formatRules(rules, style),
      );
    }
    if (rules.length === 0) throw new InputError("the options leave no rule to run, so nothing could be improved");
    if (path === undefined)
      throw new InputError(`missing required argument 'model'${options.input ? `\n  ${MODEL_FIRST}` : ""}`);
    await optimizeFile(path, options);
  });
