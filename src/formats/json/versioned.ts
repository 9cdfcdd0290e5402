/** What tgc's JSON documents share: UTF-8 text, a version, and a schema. */
import { InvalidModelError, UnsupportedError } from "../../errors.ts";
import { checkSize } from "./census.ts";
import { type Codec, type Definitions, entriesAt } from "./codec.ts";
import { type Located, parseJson } from "./parse.ts";
import { printJson } from "./print.ts";
import { count } from "./scalars.ts";

export const versionOf = (version: number): Codec<number> => ({ ...count, schema: () => ({ const: version }) });

function textOf(bytes: Uint8Array): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new InvalidModelError("the text is not UTF-8: save the file as UTF-8", { cause });
  }
}

/** The root of a document, whose version is checked before any key that a later one may have brought. */
export function parseVersioned(bytes: Uint8Array, title: string, current: number): Located {
  checkSize(bytes);
  const root = parseJson(textOf(bytes));
  const stated = entriesAt(root).get("version") ?? root.fail(`not a ${title}: it has no "version": ${current}`);
  const version = count.read(stated);
  if (version > current) {
    throw new UnsupportedError(`${stated.place}: this tgc reads version ${current}, not ${version}: update tgc`);
  }
  if (version < 1) stated.expected(`${current}`);
  return root;
}

export function printSchema(document: Pick<Codec<unknown>, "schema">, title: string): string {
  const definitions: Definitions = new Map();
  const head = { $schema: "https://json-schema.org/draft/2020-12/schema", title };
  return `${printJson({ ...head, ...document.schema(definitions), $defs: definitions })}\n`;
}
