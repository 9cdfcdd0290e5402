import { Command, Option } from "commander";
import { host } from "#host";
import { InputError, quote } from "../../src/errors.ts";
import { toUtf8 } from "../../src/formats/bytes.ts";
import { Baseline } from "../../src/lint/baseline.ts";
import { CONFIG_NAME, type Config, findConfig, readConfig, startingConfig } from "../../src/lint/config.ts";
import { examineOld, Linter } from "../../src/lint/lint.ts";
import { type Policy, TARGETS } from "../../src/lint/policy.ts";
import type { Finding } from "../../src/lint/rule.ts";
import { countOf, FINDING_FORMATS } from "../../src/report/findings.ts";
import { plural } from "../../src/report/text.ts";
import { findModels } from "../find-models.ts";
import { parseCount } from "../specs.ts";
import { answerNo, note, print } from "../terminal.ts";

interface Options extends Pick<Policy, "target">, Pick<Config, "maxWarnings"> {
  readonly format: keyof typeof FINDING_FORMATS;
  readonly config?: string;
  readonly against?: string;
  readonly baseline?: string;
  readonly updateBaseline?: boolean;
  readonly init?: boolean;
}

async function writeStartingConfig(path: string): Promise<void> {
  if (host.stat(path)) throw new InputError(`${quote(path)} exists already; edit it, or delete it first`);
  await host.writeFiles([{ path, chunks: [toUtf8(startingConfig())] }]);
  note(`wrote ${quote(path)}`);
}

async function configFor({ config: path = findConfig(), target, maxWarnings }: Options): Promise<Config> {
  const config = path === undefined ? {} : await readConfig(path);
  const policy = { ...config.policy, target: target ?? config.policy?.target };
  return { ...config, policy, maxWarnings: maxWarnings ?? config.maxWarnings };
}

async function baselineFor({ baseline: path, updateBaseline = false }: Options): Promise<Baseline | undefined> {
  if (path === undefined && updateBaseline) throw new InputError("--update-baseline needs --baseline FILE");
  if (path === undefined) return undefined;
  if (updateBaseline || host.stat(path)) return Baseline.open(path, updateBaseline);
  throw new InputError(`there is no baseline ${quote(path)}; add --update-baseline to write it from today's findings`);
}

async function run(operands: string[], options: Options): Promise<void> {
  if (options.init) await writeStartingConfig(options.config ?? CONFIG_NAME);
  if (operands.length === 0 && options.init) return;
  if (operands.length === 0) throw new InputError("name the models to check, as in `tgc lint models/`");
  const [config, baseline, files] = [await configFor(options), await baselineFor(options), findModels(operands)];
  const against = options.against === undefined ? undefined : await examineOld(options.against);
  const linter = new Linter(config, against, baseline);
  const perFile: Finding[][] = [];
  for (const file of files) perFile.push(await linter.lint(file));
  const findings = perFile.flat();
  if (options.updateBaseline) await baseline?.write(files);
  print((style) => FINDING_FORMATS[options.format]({ files, findings, accepted: baseline?.count ?? 0 }, style));

  const warnings = countOf(findings, "warning");
  const isOver = warnings > (config.maxWarnings ?? warnings);
  if (isOver) note(`${plural(warnings, "warning")}, over the limit of ${config.maxWarnings}`);
  if (isOver || countOf(findings, "error") > 0) answerNo();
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
  .option("--against <model>", "report the changes from this model that break callers")
  .option("--config <file>", `the config (default: the nearest ${CONFIG_NAME}, from here upwards)`)
  .option("--init", "write a starting config")
  .option("--baseline <file>", "leave out the findings that this file accepts")
  .option("--update-baseline", "accept today's findings, by writing them to the baseline")
  .addHelpText(
    "after",
    '\nExamples:\n  tgc lint models/\n  tgc lint "**/*.onnx" --format github --max-warnings 0\n  tgc lint new.onnx --against old.onnx',
  )
  .action(run);
