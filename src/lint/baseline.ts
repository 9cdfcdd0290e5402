/** The findings that a team has accepted. They are known by their place, so new wording does not revive them. */
import { host } from "#host";
import { quote } from "../errors.ts";
import { toUtf8 } from "../formats/bytes.ts";
import { listOf, record } from "../formats/json/codec.ts";
import { printJson } from "../formats/json/print.ts";
import { text } from "../formats/json/scalars.ts";
import { versionOf } from "../formats/json/versioned.ts";
import { readDocument, VERSION } from "./documents.ts";
import { pathFrom } from "./paths.ts";

type Entry = {
  readonly file: string;
  readonly rule: string;
  readonly node?: string;
  readonly tensor?: string;
};

const entry = record<Entry>({
  file: ["file", text, "required"],
  rule: ["rule", text, "required"],
  node: ["node", text],
  tensor: ["tensor", text],
});

const document = record<{ version: number; accepted: readonly Entry[] }>({
  version: ["version", versionOf(VERSION), "required"],
  accepted: ["accepted", listOf(entry), "required"],
});

const keyOf = ({ file, rule, node, tensor }: Entry) => JSON.stringify([file, rule, node, tensor]);

export class Baseline {
  /** How often each entry may still be met. */
  private readonly left = new Map<string, number>();
  private readonly met: Entry[] = [];

  private constructor(
    private readonly path: string,
    private readonly entries: readonly Entry[],
    /** It accepts whatever it meets, for `write`. */
    private readonly isRecording: boolean,
  ) {
    for (const key of entries.map(keyOf)) this.left.set(key, (this.left.get(key) ?? 0) + 1);
  }

  static async open(path: string, isRecording: boolean): Promise<Baseline> {
    if (isRecording && !host.stat(path)) return new Baseline(path, [], true);
    const { accepted } = readDocument(await host.readFile(path), document, "tgc baseline", quote(path));
    return new Baseline(path, accepted, isRecording);
  }

  /** How many breaches it has accepted. */
  get count(): number {
    return this.met.length;
  }

  accepts({ file, rule, node, tensor }: Entry): boolean {
    const found = { file: this.nameOf(file), rule, node, tensor };
    const left = this.left.get(keyOf(found)) ?? 0;
    if (left === 0 && !this.isRecording) return false;
    this.left.set(keyOf(found), left - 1);
    this.met.push(found);
    return true;
  }

  /** Replaces the entries of the files that were linted, and keeps those of others. */
  async write(linted: readonly string[]): Promise<void> {
    const files = new Set(linted.map((file) => this.nameOf(file)));
    const accepted = [...this.entries.filter(({ file }) => !files.has(file)), ...this.met];
    accepted.sort((a, b) => Number(a.file > b.file) - Number(a.file < b.file));
    const chunks = [toUtf8(`${printJson({ version: VERSION, accepted })}\n`)];
    await host.writeFiles([{ path: this.path, chunks, mayReplace: this.path }]);
  }

  private nameOf(file: string): string {
    return pathFrom(host.beside(this.path, "."), file);
  }
}
