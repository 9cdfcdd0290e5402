/** tgc.config.json. Its reader and its schema come from one description. */
import { host } from "#host";
import { quote } from "../errors.ts";
import { toUtf8 } from "../formats/bytes.ts";
import { adapted, type Codec, either, entriesAt, listOf, mapOf, named, record } from "../formats/json/codec.ts";
import type { Located } from "../formats/json/parse.ts";
import { printJson } from "../formats/json/print.ts";
import { count, integerOf, oneOf, text } from "../formats/json/scalars.ts";
import { printSchema, versionOf } from "../formats/json/versioned.ts";
import { DEFINITIONS } from "../ops/registry.ts";
import { didYouMean } from "../suggest.ts";
import { readDocument } from "./documents.ts";
import { PREFIXES } from "./measures.ts";
import { foldersUpFrom } from "./paths.ts";
import { type Policy, TARGETS } from "./policy.ts";
import { SEVERITIES, type Severity } from "./rule.ts";
import { LINT_RULES } from "./rules/index.ts";

export const CONFIG_NAME = "tgc.config.json";
const TITLE = "tgc config";
const VERSION = 1;

/** Drops the findings that match every part that it gives. */
export interface Ignore {
  readonly files?: readonly string[];
  readonly rules?: readonly string[];
  readonly nodes?: readonly string[];
  readonly tensors?: readonly string[];
  readonly reason?: string;
}

/** Severities and policies for some of the files. */
export interface Override extends Pick<Config, "rules" | "policy"> {
  readonly files: readonly string[];
}

export interface Config {
  readonly rules?: Readonly<Record<string, Severity | "off">>;
  readonly policy?: Policy;
  readonly overrides?: readonly Override[];
  readonly ignore?: readonly Ignore[];
  readonly maxWarnings?: number;
  /** What the paths in it start from. */
  readonly folder?: string;
}

/** Plugins add to the rules after this module has loaded. */
const ruleIds = () => LINT_RULES.map(({ id }) => id);

/** The schema cannot list the rules of plugins, so it allows any id with a slash, such as "acme/wide-median". */
const PLUGIN_ID = "/";

function requireRule(id: string, at: Located): string {
  if (ruleIds().includes(id)) return id;
  const help = didYouMean(id, ruleIds()) || "; if it is a plugin's, load that with --plugin";
  return at.fail(`unknown rule ${quote(id)}${help}`);
}

const ruleId: Codec<string> = {
  ...adapted(text, requireRule, String),
  schema: () => ({ anyOf: [{ enum: ruleIds() }, { type: "string", pattern: PLUGIN_ID }] }),
};

/** A misspelt operator would forbid nothing. Any name with a domain or a wildcard may be a vendor's. */
const opPattern = adapted(
  text,
  (name, at) => {
    const types = [...DEFINITIONS.values()].map(({ type }) => type);
    const hint = /[.*]/.test(name) || types.includes(name) ? "" : didYouMean(name, types);
    return hint ? at.fail(`unknown operator ${quote(name)}${hint}`) : name;
  },
  String,
);

/** A count, which may be written as "50 MB", "1.5 GiB" or "2 GFLOP". */
function amount(unit: string): Codec<number> {
  const pattern = `^(\\d+(?:\\.\\d+)?)\\s?(?:([kKMGT])(i?))?(?:${unit}s?)?$`;
  const written: Codec<number> = {
    read(at) {
      const [, figure, prefix = "", binary] =
        text.read(at).match(pattern) ?? at.expected(`an amount such as "50 M${unit}"`);
      return Number(figure) * (binary ? 1024 : 1000) ** PREFIXES.indexOf(prefix.replace("K", "k"));
    },
    write: String,
    schema: () => ({ type: "string", pattern }),
  };
  return either(written, count, { read: ({ value }) => typeof value === "string", write: () => false });
}

const axes = mapOf(listOf({ ...adapted(integerOf("int8"), Number, Number), schema: () => ({ type: "integer" }) }));

const policy = named("policy", () =>
  record<Policy>({
    maxBytes: ["maxBytes", amount("B")],
    maxFlops: ["maxFlops", amount("FLOP")],
    sizes: ["sizes", mapOf(count)],
    maxOpset: ["maxOpset", count],
    forbiddenOps: ["forbiddenOps", listOf(opPattern)],
    dynamicAxes: ["dynamicAxes", axes],
    staticAxes: ["staticAxes", axes],
    target: ["target", oneOf(TARGETS)],
  }),
);

const ignore = adapted(
  record<Ignore>({
    files: ["files", listOf(text)],
    rules: ["rules", listOf(ruleId)],
    nodes: ["nodes", listOf(text)],
    tensors: ["tensors", listOf(text)],
    reason: ["reason", text],
  }),
  (entry, at) =>
    (entry.files ?? entry.rules ?? entry.nodes ?? entry.tensors)
      ? entry
      : at.fail("this would ignore everything: give files, rules, nodes or tensors"),
  (entry) => entry,
);

const level = oneOf([...SEVERITIES, "off"]);
const levelOfEach = () =>
  record<NonNullable<Config["rules"]>>(Object.fromEntries(ruleIds().map((id) => [id, [id, level] as const])));

const levels: Codec<NonNullable<Config["rules"]>> = {
  read(at) {
    for (const [id, entry] of entriesAt(at)) requireRule(id, entry);
    return levelOfEach().read(at);
  },
  write: (rules) => rules,
  schema: (definitions) => ({
    ...levelOfEach().schema(definitions),
    patternProperties: { [PLUGIN_ID]: level.schema(definitions) },
  }),
};
const severities = named("rules", () => levels);

const override = adapted(
  record<Override>({
    files: ["files", listOf(text), "required"],
    rules: ["rules", severities],
    policy: ["policy", policy],
  }),
  (entry, at) => (entry.files.length > 0 ? entry : at.fail("this would apply to no model: give a glob in files")),
  (entry) => entry,
);

const document = record<Config & { schema?: string; version?: number }>({
  schema: ["$schema", text],
  version: ["version", versionOf(VERSION), "required"],
  rules: ["rules", severities],
  policy: ["policy", policy],
  overrides: ["overrides", listOf(override)],
  ignore: ["ignore", listOf(ignore)],
  maxWarnings: ["maxWarnings", count],
});

export async function readConfig(path: string): Promise<Config> {
  return {
    ...readDocument(await host.readFile(path), document, TITLE, VERSION, quote(path)),
    folder: host.beside(path, "."),
  };
}

/** For a config that a program gives as an object, in the file's form. */
export const configOf = (json: object): Config =>
  readDocument(toUtf8(JSON.stringify({ version: VERSION, ...json }, null, 1)), document, TITLE, VERSION, "the config");

/** The path of the nearest config in a folder or above it. */
export const findConfig = (start: string): string | undefined =>
  foldersUpFrom(start)
    .map((folder) => host.join(folder, CONFIG_NAME))
    .find((path) => host.stat(path) === "file");

/** It changes nothing yet, and shows what there is to change. */
export function startingConfig(): string {
  const rules = new Map(
    LINT_RULES.filter(({ severity }) => severity !== "error").map(({ id, severity }) => [id, severity]),
  );
  const start = { $schema: "node_modules/tgc/schema/config.schema.json", version: VERSION, rules };
  return `${printJson({ ...start, policy: { forbiddenOps: [], dynamicAxes: {}, staticAxes: {} }, overrides: [], ignore: [] })}\n`;
}

/** The text of schema/config.schema.json. */
export const configSchema = (): string => printSchema(document, TITLE);
