import { Command, Option } from "commander";
import { host } from "#host";
import { InputError, quote } from "../../src/errors.ts";
import { CONFIG_NAME, startingConfig } from "../../src/lint/config.ts";
import { LINT_FILES_OPTIONS, type LintFilesOptions, lintFiles } from "../../src/lint/lint-files.ts";
import { TARGETS } from "../../src/lint/policy.ts";
import { pickOptions } from "../../src/options.ts";
import { FINDING_FORMATS } from "../../src/report/findings.ts";
import { writeText } from "../files.ts";
import { clearProgress } from "../progress.ts";
import { parseCount } from "../specs.ts";
import { answerNo, note, print } from "../terminal.ts";

interface LintFlags extends LintFilesOptions {
  readonly config?: string;
  readonly format: keyof typeof FINDING_FORMATS;
  readonly init?: boolean;
}

async function writeStartingConfig(path: string): Promise<void> {
  if (host.stat(path)) throw new InputError(`${quote(path)} exists already; edit it, or delete it first`);
  await writeText(path, startingConfig());
  note(`wrote ${quote(path)}`);
}

async function run(operands: string[], options: LintFlags): Promise<void> {
  const { format, init } = options;
  if (init) await writeStartingConfig(options.config ?? CONFIG_NAME);
  if (init && operands.length === 0) return;
  const report = await lintFiles(operands, pickOptions<LintFilesOptions>(options, LINT_FILES_OPTIONS));
  clearProgress();
  print((style) => FINDING_FORMATS[format](report, style));
  for (const remark of report.remarks) note(remark);
  if (!report.passed) answerNo();
}

export const command = new Command("lint")
  .description("check models for faults, hazards and breaches of policy, without running them")
  .usage("<model...> [options]")
  .argument("[model...]", "files, folders or globs")
  .addOption(
    new Option("--format <format>", "how to print findings").choices(Object.keys(FINDING_FORMATS)).default("text"),
  )
  .addOption(new Option("--json", "the same as --format json").implies({ format: "json" }))
  .option("--max-warnings <count>", "fail if there are more warnings than this", parseCount)
  .addOption(new Option("--target <engine>", "report what this engine cannot run, or runs slowly").choices(TARGETS))
  .option("--against <path>", "report the changes that break callers of this model, or of this folder's models")
  .option("--against-ref <ref>", "the same, for each model's version at this git commit")
  .option("--fix", "apply the fixes that keep a model's results, verify them, and rewrite the model in place")
  .option("--quiet", "report only errors")
  .option("--config <file>", `the config for every model (default: the ${CONFIG_NAME} nearest to each)`)
  .option("--init", "write a starting config")
  .option("--baseline <file>", "leave out the findings that this file accepts")
  .option("--update-baseline", "accept today's findings, by writing them to the baseline")
  .addHelpText(
    "after",
    '\nExamples:\n  tgc lint models/\n  tgc lint "**/*.onnx" --format github --max-warnings 0\n  tgc lint new.onnx --against old.onnx\n  tgc lint models/ --against-ref origin/main',
  )
  .action(run);
