/** The findings that a team has accepted. They are known by their place, so new wording does not revive them. */
import { host } from "#host";
import { InputError, quote } from "../errors.ts";
import { toUtf8 } from "../formats/bytes.ts";
import { type Codec, listOf, record } from "../formats/json/codec.ts";
import { printJson } from "../formats/json/print.ts";
import { count, long, text } from "../formats/json/scalars.ts";
import { printSchema } from "../formats/json/versioned.ts";
import { type Breach, isUnreadable } from "./breach.ts";
import type { RuleResult } from "./check.ts";
import { readDocument } from "./documents.ts";
import { folderOf, pathFrom } from "./paths.ts";
import { type Place, Places } from "./places.ts";
import type { Subject } from "./subject.ts";

const TITLE = "tgc baseline";
const VERSION = 2;

/** One accepted breach. In format 1 it has only its file, rule, node and tensor. */
interface BaselineEntry extends Place, Pick<Breach, "detail" | "amount"> {
  readonly file: string;
  readonly rule: string;
}

const amount: Codec<number> = {
  read: (at) => Number(long.read(at)),
  write: (value) => value,
  schema: () => ({ type: "integer" }),
};

const entry = record<BaselineEntry>({
  file: ["file", text, "required"],
  rule: ["rule", text, "required"],
  node: ["node", text],
  op: ["op", text],
  tensor: ["tensor", text],
  type: ["type", text],
  detail: ["detail", text],
  amount: ["amount", amount],
});

const document = record<{ schema?: string; version: number; accepted: readonly BaselineEntry[] }>({
  schema: ["$schema", text],
  version: ["version", { ...count, schema: () => ({ enum: [1, VERSION] }) }, "required"],
  accepted: ["accepted", listOf(entry), "required"],
});

/** The text of schema/baseline.schema.json. */
export const baselineSchema = (): string => printSchema(document, TITLE);

function groupedBy(
  entries: Iterable<BaselineEntry>,
  keyOf: (entry: BaselineEntry) => string,
): Map<string, BaselineEntry[]> {
  const groups = new Map<string, BaselineEntry[]>();
  for (const entry of entries) groups.get(keyOf(entry))?.push(entry) ?? groups.set(keyOf(entry), [entry]);
  return groups;
}

const byNames = ({ rule, node, op, tensor, detail }: BaselineEntry) => JSON.stringify([rule, node, op, tensor, detail]);
const byNamesAlone = ({ rule, node, tensor }: BaselineEntry) => JSON.stringify([rule, node, tensor]);
const byDescription = ({ rule, node, op, tensor, type, detail }: BaselineEntry) =>
  JSON.stringify([rule, op ?? node, type ?? tensor, detail]);

/** Finds an entry for each breach that has one. No entry serves two breaches, and a match by name comes first. */
function pair(
  found: readonly BaselineEntry[],
  entries: readonly BaselineEntry[],
  places: Places,
): Map<BaselineEntry, BaselineEntry> {
  const pairs = new Map<BaselineEntry, BaselineEntry>();
  const unused = new Set(entries);
  const rounds: [keyOf: (entry: BaselineEntry) => string, isEligible: (entry: BaselineEntry) => boolean][] = [
    [byNames, () => true],
    [byNamesAlone, ({ op, detail }) => op === undefined && detail === undefined],
    [byDescription, (entry) => places.mayBeRenamed(entry)],
  ];
  for (const [keyOf, isEligible] of rounds) {
    const groups = groupedBy([...unused].filter(isEligible), keyOf);
    for (const breach of found.filter((one) => !pairs.has(one))) {
      const match = groups.get(keyOf(breach))?.pop();
      if (!match) continue;
      pairs.set(breach, match);
      unused.delete(match);
    }
  }
  return pairs;
}

export class Baseline {
  /** How many breaches it has accepted. */
  count = 0;
  private readonly byFile: Map<string, BaselineEntry[]>;

  private constructor(
    private readonly path: string,
    private readonly stored: ReturnType<typeof document.read>,
    /** It accepts whatever it can, for `write`. */
    private readonly isRecording: boolean,
    private readonly onNote: (note: string) => void,
  ) {
    this.byFile = groupedBy(stored.accepted, ({ file }) => file);
  }

  static async open(path: string, isRecording: boolean, onNote: (note: string) => void): Promise<Baseline> {
    if (host.stat(path)) {
      const stored = readDocument(await host.readFile(path), document, TITLE, VERSION, quote(path));
      return new Baseline(path, stored, isRecording, onNote);
    }
    if (isRecording) return new Baseline(path, { version: VERSION, accepted: [] }, true, onNote);
    throw new InputError(
      `there is no baseline ${quote(path)}; add --update-baseline to write it from today's findings`,
    );
  }

  /** The verdicts on a model, without the breaches that are accepted. */
  filter(path: string, subject: Subject, verdicts: readonly RuleResult[]): RuleResult[] {
    const file = pathFrom(folderOf(this.path), path);
    const places = new Places(subject);
    const found = new Map<Breach, BaselineEntry>();
    for (const { rule, breaches } of verdicts.filter(({ severity }) => severity !== "note")) {
      for (const breach of breaches.filter(({ isUnchecked }) => !isUnchecked)) {
        found.set(breach, { file, rule: rule.id, ...places.of(breach), detail: breach.detail, amount: breach.amount });
      }
    }
    // A checkout that lacks a model's contents must not wipe out what is accepted of that model.
    if (this.isRecording && !subject.faults.some(isUnreadable)) this.byFile.set(file, [...found.values()]);
    const pairs = pair([...found.values()], this.byFile.get(file) ?? [], places);
    return verdicts.map((verdict) => ({
      ...verdict,
      breaches: verdict.breaches.flatMap((breach) => {
        const key = found.get(breach);
        const match = key && pairs.get(key);
        return match ? this.excessOver(match, breach) : [breach];
      }),
    }));
  }

  /** The breach, if it has grown beyond its entry. */
  private excessOver(accepted: BaselineEntry, breach: Breach): Breach[] {
    const { amount, slack = 0, message } = breach;
    if (amount !== undefined && accepted.amount === undefined) {
      const lack = `${quote(this.path)} accepts ${accepted.rule} for ${quote(accepted.file)} at any amount`;
      this.onNote(`${lack}: run with --update-baseline to record today's`);
    } else if (amount !== undefined && accepted.amount !== undefined && amount > accepted.amount + slack) {
      const growth = Number(((100 * (amount - accepted.amount)) / Math.max(accepted.amount, 1)).toPrecision(3));
      return [{ ...breach, message: `${message}, and ${growth}% more than the baseline accepts` }];
    }
    this.count++;
    return [];
  }

  /** Writes the entries of the models that were linted, and keeps those of other models that still exist. */
  async write(): Promise<void> {
    const files = [...this.byFile.keys()].filter((file) => host.stat(host.beside(this.path, file))).sort();
    const accepted = files.flatMap((file) => this.byFile.get(file) ?? []).map((one) => ({ ...one }));
    const chunks = [toUtf8(`${printJson({ $schema: this.stored.schema, version: VERSION, accepted })}\n`)];
    await host.writeFiles([{ path: this.path, chunks, mayReplace: this.path }]);
  }
}
