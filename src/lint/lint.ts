/** Holds a model against every rule. */
import { InputError, printable, quote } from "../errors.ts";
import { LOAD_OPTIONS, type LoadOptions, type ModelSource } from "../formats/load.ts";
import type { Model } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import type { Baseline } from "./baseline.ts";
import { type Config, configOf, type Ignore } from "./config.ts";
import { namePattern, pathPattern } from "./glob.ts";
import { pathFrom } from "./paths.ts";
import { type Breach, type Finding, type LintRule, SEVERITIES } from "./rule.ts";
import { LINT_RULES } from "./rules/index.ts";
import { examine, type Subject } from "./subject.ts";

const MAX_NAMED = 3;

/** The first breach of each origin, which tells of the others. */
function byOrigin(breaches: readonly Breach[]): Breach[] {
  const groups = new Map<string | Breach, Breach[]>();
  for (const breach of breaches) {
    const group = groups.get(breach.origin ?? breach) ?? [];
    groups.set(breach.origin ?? breach, group);
    group.push(breach);
  }
  const nameOf = ({ node, tensor }: Breach) => quote(node ?? tensor ?? "");
  return [...groups.values()].map(([first, ...rest]) => {
    const others = [...new Set(rest.map(nameOf))].filter((name) => name !== nameOf(first));
    const more = others.length > MAX_NAMED ? ` and ${others.length - MAX_NAMED} more` : "";
    const also = others.length > 0 ? ` (likewise ${others.slice(0, MAX_NAMED).join(", ")}${more})` : "";
    return { ...first, message: first.message + also };
  });
}

function nameFilter(patterns?: readonly string[]): (name?: string) => boolean {
  const matchers = patterns?.map(namePattern);
  return (name) => !matchers || (name !== undefined && matchers.some((matcher) => matcher.test(name)));
}

const isBlanket = ({ nodes, tensors }: Ignore) => !nodes && !tensors;

export class Linter {
  constructor(
    private readonly config: Config,
    private readonly against?: Subject,
    private readonly baseline?: Baseline,
  ) {}

  async lint(source: ModelSource | Model, options: LoadOptions = {}): Promise<Finding[]> {
    const file = typeof source === "string" || source instanceof URL ? String(source) : "";
    const ignores = this.ignoresFor(file);
    if (ignores.some((ignore) => isBlanket(ignore) && !ignore.rules)) return [];
    const subject = await examine(source, options);
    const findings = LINT_RULES.flatMap((rule) => this.apply(rule, subject, file, ignores));
    return findings.sort((a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity));
  }

  private ignoresFor(file: string): Ignore[] {
    const { ignore = [], folder = "." } = this.config;
    const isNamed = (glob: string) => file !== "" && pathPattern(glob, true).test(pathFrom(folder, file));
    return ignore.filter(({ files }) => !files || files.some(isNamed));
  }

  private apply(rule: LintRule, subject: Subject, file: string, ignores: readonly Ignore[]): Finding[] {
    const { id, needs, fix } = rule;
    const { rules, policy = {} } = this.config;
    const severity = rules?.[id] ?? rule.severity;
    const own = ignores.filter((ignore) => ignore.rules?.includes(id) ?? true);
    const mustWait = needs === "all" ? subject.faults.length > 0 : needs === "structure" && !subject.hasStructure;
    if (severity === "off" || mustWait || own.some(isBlanket)) return [];
    const filters = own.map(({ nodes, tensors }) => [nameFilter(nodes), nameFilter(tensors)]);
    const breaches = [...rule.check(subject, { policy, against: this.against })]
      .filter(({ node, tensor }) => !filters.some(([isNode, isTensor]) => isNode(node) && isTensor(tensor)))
      .filter((breach) => severity === "note" || !this.baseline?.accepts({ ...breach, file, rule: id }));
    const ownName = `${quote(file)}: `;
    return byOrigin(breaches).map(({ message, node = null, tensor = null }) => {
      const text = printable(message.startsWith(ownName) ? message.slice(ownName.length) : message);
      return { file, rule: id, severity, message: text, fix, node, tensor };
    });
  }
}

/** The model that callers use today. Nothing can be compared with one that cannot be read. */
export async function examineOld(source: ModelSource | Model): Promise<Subject> {
  const subject = await examine(source);
  if (subject.hasStructure) return subject;
  throw new InputError(`cannot compare with the old model: ${subject.faults[0].message}`);
}

export interface LintOptions extends LoadOptions {
  /** What tgc.config.json would hold. */
  readonly config?: object;
  /** The model that this one is to replace. */
  readonly against?: ModelSource | Model;
}

/** Every finding in a model, errors first. A file that is no model is a finding too. */
export async function lint(source: ModelSource | Model, options: LintOptions = {}): Promise<Finding[]> {
  checkOptions("lint", options, { ...LOAD_OPTIONS, config: "other", against: "other" });
  const against = options.against === undefined ? undefined : await examineOld(options.against);
  return new Linter(configOf(options.config ?? {}), against).lint(source, options);
}
