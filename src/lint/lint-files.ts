/** Lints the models of a repository: each under its config, against its old version, and past the baseline. */
import { host } from "#host";
import { InputError, quote, TgcError } from "../errors.ts";
import { sameBytes } from "../formats/bytes.ts";
import { isJson } from "../formats/json/document.ts";
import type { FileProperties } from "../formats/onnx/notes.ts";
import { checkOptions, type OptionTable } from "../options.ts";
import { progress } from "../progress.ts";
import { choices } from "../suggest.ts";
import { Baseline } from "./baseline.ts";
import { check, findingsOf, type RuleResult, severityOf } from "./check.ts";
import { type ConfigScope, configFor, type FileConfig, ignoresWholeFile, scopesOf, unmatchedGlobs } from "./configs.ts";
import { fixFile } from "./fix.ts";
import { namePattern } from "./glob.ts";
import { isJsonGraph } from "./json-graphs.ts";
import { examineOld, filesOfCommit, filesOfFolder, type OldFiles } from "./old-models.ts";
import { pathFrom } from "./paths.ts";
import { type Policy, TARGETS } from "./policy.ts";
import type { Finding, LintRule } from "./rule.ts";
import { LINT_RULES } from "./rules/index.ts";
import { removedModel, uncomparedModel, unmatchedOverride } from "./rules/repository.ts";
import { isJsonFile, isOnnx, modelsOf, Selection } from "./selection.ts";
import { attempt, examine, type Subject } from "./subject.ts";

export interface LintFilesOptions extends Pick<Policy, "target"> {
  /** The path of a config, or what one would hold. By default, each model has the nearest tgc.config.json. */
  readonly config?: string | object;
  /** The path of the model that each is to replace, or of a folder with their old versions. */
  readonly against?: string;
  /** The git commit that has their old versions. */
  readonly againstRef?: string;
  /** The path of the file of accepted findings. */
  readonly baseline?: string;
  /** Accepts the findings, by writing them to the baseline. */
  readonly updateBaseline?: boolean;
  /** Repairs what can be repaired without changing a model's results, in place. */
  readonly fix?: boolean;
  /** Reports and repairs only errors. Warnings still count towards `maxWarnings`. */
  readonly quiet?: boolean;
  readonly maxWarnings?: number;
}

export const LINT_FILES_OPTIONS: OptionTable<LintFilesOptions> = {
  config: "other",
  against: "string",
  againstRef: "string",
  baseline: "string",
  updateBaseline: "boolean",
  fix: "boolean",
  quiet: "boolean",
  maxWarnings: "number",
  target: "string",
};

export interface LintReport {
  /** Whether there is no error, and no more warnings than are allowed. */
  readonly passed: boolean;
  /** The models that were checked. */
  readonly files: readonly string[];
  /** The models that the config leaves out altogether. */
  readonly ignored: readonly string[];
  readonly findings: readonly Finding[];
  /** How many more the baseline holds back. */
  readonly accepted: number;
  /** The files that were rewritten, each with the rules whose findings were repaired. */
  readonly fixed: readonly { readonly file: string; readonly rules: readonly string[] }[];
  /** With a folder or a commit to compare with: how many models had an old version, and which had none. */
  readonly comparison?: { readonly paired: number; readonly added: readonly string[] };
  /** What the user should know about the run, such as a file that was passed over. */
  readonly remarks: readonly string[];
}

function checkChoices({
  against,
  againstRef,
  baseline,
  updateBaseline,
  target,
  maxWarnings = 0,
}: LintFilesOptions): void {
  if (against !== undefined && againstRef !== undefined)
    throw new InputError("give --against or --against-ref, not both");
  if (updateBaseline && baseline === undefined) throw new InputError("--update-baseline needs --baseline FILE");
  if (target !== undefined && !TARGETS.includes(target)) {
    throw new InputError(`there is no target ${quote(target)}${choices(target, TARGETS)}`);
  }
  if (!(maxWarnings >= 0)) throw new InputError(`maxWarnings must be 0 or more, not ${maxWarnings}`);
}

/** The verdict of a rule about files, unless the config turns it off. */
function verdictsOf(rule: LintRule, config: FileConfig, messages: readonly string[]): RuleResult[] {
  const severity = severityOf(rule, config);
  const breaches = messages.map((message) => ({ message, isUnchecked: true }));
  return severity ? [{ rule, severity, breaches }] : [];
}

/** What a model is compared with. */
interface ComparisonBase {
  readonly against?: Subject;
  /** The model's own file has not changed. */
  readonly isUnchanged?: boolean;
}

const warningsIn = (findings: readonly Finding[]) => findings.filter(({ severity }) => severity === "warning").length;

/** One call of `lintFiles`. */
class LintRun {
  private readonly remarks = new Set<string>();
  private readonly remark = (text: string) => void this.remarks.add(text);
  private readonly fixed: { file: string; rules: readonly string[] }[] = [];
  private readonly comparison = { paired: 0, added: [] as string[] };
  /** For each name with a wildcard in `dynamicAxes` and `staticAxes`, whether it has matched an input. */
  private readonly wildcards = new Map<string, boolean>();
  private baseline?: Baseline;
  private oldModel?: Subject;
  private oldFiles?: OldFiles;

  constructor(private readonly options: LintFilesOptions) {}

  async lint(selections: readonly Selection[]): Promise<LintReport> {
    const { baseline, updateBaseline = false, quiet } = this.options;
    const selected = modelsOf(selections, this.remark);
    const scopes = await scopesOf(selected, this.options.config, this.remark);
    const scopeOf = new Map(scopes.flatMap((scope) => scope.files.map((file) => [file, scope] as const)));
    const configOf = (file: string) => this.withOptions(configFor((scopeOf.get(file) ?? scopes[0]).config, file));
    const ignored = new Set(selected.filter((file) => ignoresWholeFile(configOf(file))));
    const files = selected.filter((file) => !ignored.has(file));
    if (files.length === 0) this.remark("the config ignores every model that was named, so nothing was checked");
    if (baseline !== undefined) this.baseline = await Baseline.open(baseline, updateBaseline, this.remark);
    await this.openOldVersions(selections, selected);

    const perFile = scopes.map((scope) => this.lintConfig(scope));
    for (const [index, file] of files.entries()) {
      progress(`linting ${host.baseName(file)}`, index / files.length);
      perFile.push(await this.lintModel(file, configOf(file)).finally(() => this.oldFiles?.closeFiles()));
    }
    for (const file of await this.removedModels(selections, selected)) {
      const message = `the model is gone, but is there ${this.oldFiles?.place}`;
      perFile.push(findingsOf(file, verdictsOf(removedModel, configOf(file), [message])));
    }
    if (updateBaseline) await this.baseline?.write();
    for (const [name] of [...this.wildcards].filter(([, isMatched]) => !isMatched)) {
      this.remark(`the policy names the axes of ${quote(name)}, which matches no input of the models that were linted`);
    }

    const findings = perFile.flat();
    const errors = findings.filter(({ severity }) => severity === "error");
    const passed = this.isWithinLimits(findings, scopes) && errors.length === 0;
    return {
      passed,
      files,
      ignored: [...ignored],
      findings: quiet ? errors : findings,
      accepted: this.baseline?.count ?? 0,
      fixed: this.fixed,
      comparison: this.oldFiles && this.comparison,
      remarks: [...this.remarks],
    };
  }

  private withOptions(config: FileConfig): FileConfig {
    const { target = config.policy.target, quiet } = this.options;
    // Notes decide nothing, and one of them takes most of the time, so they are not looked for only to be hidden.
    const hidden = LINT_RULES.filter((rule) => quiet && rule.repair !== "tidy" && severityOf(rule, config) === "note");
    const rules = { ...config.rules, ...Object.fromEntries(hidden.map(({ id }) => [id, "off" as const])) };
    return { ...config, rules, policy: { ...config.policy, target } };
  }

  private async openOldVersions(selections: readonly Selection[], files: readonly string[]): Promise<void> {
    const { against, againstRef } = this.options;
    if (againstRef !== undefined) this.oldFiles = filesOfCommit(againstRef, files);
    if (against === undefined) return;
    if (host.stat(against) === "folder") this.oldFiles = filesOfFolder(against, selections, files);
    else this.oldModel = await examineOld(against);
  }

  private lintConfig({ path = "", config, files }: ConfigScope): Finding[] {
    const messages = unmatchedGlobs(config, files).map((glob) => `${quote(glob)} in overrides matches no model`);
    return findingsOf(path, verdictsOf(unmatchedOverride, configFor(config, ""), messages));
  }

  private async lintModel(file: string, config: FileConfig): Promise<Finding[]> {
    let subject = await examine(file);
    if (this.options.fix && (await this.fix(file, subject, config))) subject = await examine(file);
    this.noteWildcards(subject, config.policy);
    const pairing = await attempt(() => this.pair(file, subject));
    const { against, isUnchanged }: ComparisonBase = pairing instanceof TgcError ? {} : pairing;
    const verdicts = [
      ...check(subject, config, against).filter(({ rule }) => !(isUnchanged && rule.id === "comparison")),
      ...verdictsOf(uncomparedModel, config, pairing instanceof TgcError ? [pairing.message] : []),
    ];
    return findingsOf(file, this.baseline?.filter(file, subject, verdicts) ?? verdicts);
  }

  private async pair(file: string, { model }: Subject): Promise<ComparisonBase> {
    if (!this.oldFiles) return { against: this.oldModel };
    const old = await this.oldFiles.open(file);
    if (!old) {
      this.comparison.added.push(file);
      return {};
    }
    const bytes = host.peek(file);
    const isUnchanged = bytes !== undefined && sameBytes(bytes, old.bytes);
    const { origin }: FileProperties = model.properties;
    const against = isUnchanged && !origin?.dataFiles.length ? undefined : await old.examine();
    this.comparison.paired++;
    return { against, isUnchanged };
  }

  /** Returns whether the file was rewritten. */
  private async fix(file: string, subject: Subject, config: FileConfig): Promise<boolean> {
    const { against, quiet } = this.options;
    if (against !== undefined && host.realPath(against) === host.realPath(file)) return false;
    const outcome = await fixFile(file, subject, config, quiet ? "errors" : "all");
    if (outcome instanceof TgcError) this.remark(`${quote(file)} was not fixed: ${outcome.message}`);
    if (!outcome || outcome instanceof TgcError) return false;
    this.fixed.push({ file, rules: outcome.rules });
    for (const data of outcome.unneeded) {
      this.remark(
        `${quote(file)} no longer needs ${quote(data)}: delete that file, unless a backup or another model uses it`,
      );
    }
    return true;
  }

  private noteWildcards({ model }: Subject, { dynamicAxes = [], staticAxes = [] }: Policy): void {
    for (const [key] of [...dynamicAxes, ...staticAxes].filter(([key]) => key.includes("*"))) {
      const pattern = namePattern(key);
      this.wildcards.set(key, this.wildcards.get(key) || model.inputs.some(({ name }) => pattern.test(name)));
    }
  }

  /** The old models that the selections would take in, if they were still there. */
  private async removedModels(selections: readonly Selection[], selected: readonly string[]): Promise<string[]> {
    const { oldFiles } = this;
    if (!oldFiles) return [];
    const present = new Set(selected.map((file) => host.resolve(file)));
    const removed: string[] = [];
    for (const path of oldFiles.paths().filter((path) => isOnnx(path) || isJsonFile(path))) {
      if (present.has(host.resolve(path)) || !selections.some((selection) => selection.includes(path))) continue;
      // A JSON graph is gone as well if something else has its name, such as an empty file.
      const isModel = isOnnx(path) ? !host.stat(path) : await wasJsonGraph(oldFiles, path);
      if (isModel) removed.push(pathFrom(".", path));
    }
    return removed;
  }

  /** The option, or else the first config, limits all the warnings. Another config limits those of its own models. */
  private isWithinLimits(findings: readonly Finding[], [main, ...others]: readonly ConfigScope[]): boolean {
    const { maxWarnings } = this.options;
    const limits = [{ warnings: warningsIn(findings), limit: maxWarnings ?? main.config.maxWarnings, of: "" }];
    for (const { path = "", config, files } of maxWarnings === undefined ? others : []) {
      const own = new Set(files);
      const warnings = warningsIn(findings.filter(({ file }) => own.has(file)));
      limits.push({ warnings, limit: config.maxWarnings, of: ` in ${quote(path)}` });
    }
    const broken = limits.filter(({ warnings, limit = warnings }) => warnings > limit);
    for (const { warnings, limit, of } of broken) {
      this.remark(`${warnings} warning${warnings === 1 ? "" : "s"}, over the limit of ${limit}${of}`);
    }
    return broken.length === 0;
  }
}

/** Enough of a file to see whether it is JSON. */
const JSON_START = 256;

async function wasJsonGraph(oldFiles: OldFiles, path: string): Promise<boolean> {
  // Most JSON files are other tools', and reading each one's old version would be slow.
  if (isJson(host.peek(path, JSON_START) ?? new Uint8Array())) return false;
  const isGraph = await attempt(async () => isJsonGraph((await oldFiles.open(path))?.bytes ?? new Uint8Array()));
  oldFiles.closeFiles();
  return isGraph === true;
}

/** What `tgc lint` does. `paths` are files, folders and globs. */
export async function lintFiles(
  paths: string | readonly string[],
  options: LintFilesOptions = {},
): Promise<LintReport> {
  checkOptions("lintFiles", options, LINT_FILES_OPTIONS);
  checkChoices(options);
  const operands = [paths].flat();
  if (operands.length === 0 || operands.some((path) => typeof path !== "string" || path === "")) {
    throw new InputError("name the models to check, as in `tgc lint models/`");
  }
  return new LintRun(options).lint(operands.map((operand) => new Selection(operand)));
}
