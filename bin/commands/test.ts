import { Command, InvalidArgumentError } from "commander";
import { InputError, quote } from "../../src/errors.ts";
import { casesData, formatCases } from "../../src/report/cases.ts";
import type { CompileOptions } from "../../src/runtime/options.ts";
import type { Tolerance } from "../../src/verify/compare.ts";
import { requireEngine } from "../../src/verify/engine.ts";
import { type CaseResult, findCases, runCase } from "../../src/verify/recorded.ts";
import { engineOption, threadsOption } from "../running.ts";
import { parseTolerance } from "../specs.ts";
import { answerNo, report } from "../terminal.ts";

interface TestFlags extends CompileOptions, Tolerance {
  readonly only?: readonly RegExp[];
  readonly skip?: readonly RegExp[];
  readonly json?: boolean;
}

function collectPattern(text: string, earlier: RegExp[] = []): RegExp[] {
  try {
    return [...earlier, new RegExp(text)];
  } catch (error) {
    throw new InvalidArgumentError(`${(error as Error).message}.`);
  }
}

const matches = (path: string, patterns: readonly RegExp[] = []) => patterns.some((pattern) => pattern.test(path));

export const command = new Command("test")
  .description("run models on recorded inputs, and compare with the recorded outputs")
  .usage("<folder...> [options]")
  .argument("<folder...>", "searched for folders that hold model.onnx and test_data_set_N")
  .addOption(engineOption("wasm"))
  .addOption(threadsOption())
  .option("--atol <number>", "the absolute tolerance (default: from data.json, else 1e-4)", parseTolerance)
  .option("--rtol <number>", "the relative tolerance (default: from data.json, else 1e-3)", parseTolerance)
  .option("--only <regex>", "take only the cases whose path matches", collectPattern)
  .option("--skip <regex>", "skip the cases whose path matches", collectPattern)
  .option("--json", "print the result as JSON")
  .addHelpText("after", "\nExamples:\n  tgc test cases/\n  tgc test cases/ --engine reference --only conv")
  .action(async (folders: string[], options: TestFlags) => {
    const paths = findCases(folders).filter((path) => !options.only || matches(path, options.only));
    if (paths.every((path) => matches(path, options.skip))) {
      throw new InputError("--only and --skip leave no case to run");
    }
    const idle = options.only?.find((pattern) => !paths.some((path) => pattern.test(path)));
    if (idle) throw new InputError(`--only ${quote(idle.source)} matches no case`);
    await requireEngine(options);
    const cases: CaseResult[] = [];
    for (const path of paths) {
      cases.push(matches(path, options.skip) ? { path, status: "skipped" } : await runCase(path, options));
    }
    report(
      options,
      () => casesData(cases),
      (style) => formatCases(cases, style),
    );
    if (cases.some(({ status }) => status === "failed")) answerNo();
  });
