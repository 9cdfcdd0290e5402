/** Finds an op's definition and signature. */

import type { Fact } from "../graph/fact.ts";
import { type Attribute, type Op, opName } from "../graph/op.ts";
import { ifDetermined, type OpContext } from "./context.ts";
import type { Definition } from "./definition.ts";
import { FAMILIES } from "./families.ts";
import { OLD_FORMS } from "./old-forms.ts";
import { PLUGIN_OPERATORS } from "./plugged.ts";
import { parseSignature, type Signature, type SignatureRow, standardNames, standardRows } from "./signature.ts";

/** What decides which definition an op has. */
export type OpIdentity = Pick<Op, "domain" | "type" | "isOldForm">;

export const nameOf = ({ domain = "", type }: Definition) => opName({ domain, type });

/** "com.microsoft.Gelu" as its domain and type. */
export function splitName(name: string): { domain: string; type: string } {
  const dot = name.lastIndexOf(".");
  return { domain: name.slice(0, Math.max(dot, 0)), type: name.slice(dot + 1) };
}

const definitions = new Map(FAMILIES.flat().map((definition) => [nameOf(definition), definition]));
const operatorNames = new Set([...standardNames(), ...definitions.keys()]);

/** tgc's own definitions, and those that plugins have added so far. */
export const DEFINITIONS: ReadonlyMap<string, Definition> = definitions;

/** Every operator that tgc has a signature for. */
export const OPERATOR_NAMES: ReadonlySet<string> = operatorNames;

const selections: { test: (op: OpIdentity) => boolean; names: string[] }[] = [];

const passes = (name: string, test: (op: OpIdentity) => boolean) => test(splitName(name));

/** The names of the operators that pass a test, for the `on` of a rule. The list grows as plugins add such operators. */
export function operatorsWhere(test: (op: OpIdentity) => boolean): readonly string[] {
  const names = [...definitions.keys()].filter((name) => passes(name, test));
  selections.push({ test, names });
  return names;
}

/** Adds a plugin's operator, which `src/plugins` has checked. */
export function addDefinition(definition: Definition): void {
  const name = nameOf(definition);
  definitions.set(name, definition);
  operatorNames.add(name);
  PLUGIN_OPERATORS.add(name);
  for (const { test, names } of selections) if (passes(name, test)) names.push(name);
}

const oldForms = new Map(OLD_FORMS.map((form) => [form.type, form]));

export const definitionOf = (op: OpIdentity): Definition | undefined =>
  op.isOldForm ? oldForms.get(op.type) : DEFINITIONS.get(opName(op));

/** Whether ONNX's shape inference is known to misread a node, whose first output has this fact. */
export const misleadsInference = (op: OpContext, { shape }: Fact): boolean =>
  (shape && ifDetermined(() => definitionOf(op.applied.op)?.misleadsInference?.(op, shape))) ?? false;

/** Every version of an operator, oldest first. Empty for one that tgc has never heard of. */
export const signatureRows = (op: OpIdentity): readonly SignatureRow[] =>
  definitionOf(op)?.signatures ?? standardRows(nameOf(op)) ?? [];

export function signatureOf(op: OpIdentity & Pick<Op, "version">): Signature | undefined {
  const rows = signatureRows(op);
  let index = rows.length - 1;
  while (index >= 0 && rows[index][0] > op.version) index--;
  return index < 0 ? undefined : parseSignature(rows[index]);
}

/** Whether the ONNX standard has the op at this version. tgc also runs some that only onnxruntime defines. */
export const isStandard = (op: OpIdentity & Pick<Op, "version">): boolean =>
  standardRows(opName(op))?.some(([since]) => since <= op.version) ?? false;

export interface OpSpelling extends Pick<Op, "domain" | "type" | "version" | "overload"> {
  readonly attributes: ReadonlyMap<string, Attribute>;
}

/** The one way to make an op, as only the definitions know which are deterministic, and which are old forms. */
export function createOp({ domain, type, version, overload, attributes }: OpSpelling): Op {
  const isOldForm = domain === "" && oldForms.get(type)?.applies({ version, attributes });
  const definition = definitionOf({ domain, type, isOldForm });
  // What a body does may change, so an op with one is never taken to be deterministic.
  const hasBody =
    attributes.size > 0 && [...attributes.values()].some(({ kind }) => kind === "graph" || kind === "graphs");
  const deterministic = definition !== undefined && !definition.random && !hasBody;
  // A string from a file is compared character by character, and the same one from the source by its address.
  return {
    domain,
    type: definition?.type === type ? definition.type : type,
    version,
    overload,
    attributes,
    deterministic,
    isOldForm,
  };
}
