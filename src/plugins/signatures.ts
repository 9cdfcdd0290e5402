/** Checks the `signatures` of a plugin's operator. A slip in their text would otherwise drop a slot or a type in silence. */
import { quote } from "../errors.ts";
import type { SignatureRow } from "../ops/signature.ts";
import { choices, didYouMean } from "../suggest.ts";
import { DTYPES, isDType } from "../tensor/dtype.ts";
import { type Blame, describe, isRecord } from "./blame.ts";

const EXAMPLE = '[[1, "X:T", "Y:T", { alpha: ["float", 1] }, { T: "float32 float16" }]]';

const KINDS = ["int", "float", "string", "tensor", "graph", "sparse_tensor", "type_proto"].flatMap((kind) => [
  kind,
  `${kind}s`,
]);

/** For each kind of attribute that may have a default, whether a value is one. */
const DEFAULTS = new Map<string, (value: unknown) => boolean>([
  ["int", Number.isSafeInteger],
  ["float", (value) => typeof value === "number"],
  ["string", (value) => typeof value === "string"],
]);

function fitsKind(kind: string, value: unknown): boolean {
  const fits = DEFAULTS.get(kind.replace(/s$/, "")) ?? (() => false);
  return kind.endsWith("s") ? Array.isArray(value) && value.every(fits) : fits(value);
}

function checkAttribute(name: string, spec: unknown, blame: Blame): void {
  const [written, fallback] = Array.isArray(spec) ? spec : [spec];
  const kind = String(written).replace(/!$/, "");
  if (!KINDS.includes(kind))
    blame.fail(`the attribute ${name} has the kind ${describe(written)}${choices(kind, KINDS)}`);
  if (fallback !== undefined && !fitsKind(kind, fallback)) {
    blame.fail(`the default of the attribute ${name} must be of type ${kind}, but is ${describe(fallback)}`);
  }
}

/** `types` is such as "float32 seq(int64) map(string,float32)". */
function checkTypes(slot: string, types: unknown, blame: Blame): void {
  if (typeof types !== "string") blame.fail(`the types of ${slot} must be one string, as in "float32 float16"`);
  const words = types.replace(/\b(seq|optional|map)\(|\)/g, "").split(/[ ,]/);
  const unknown = words.find((word) => !isDType(word));
  if (unknown !== undefined || types.replace(/\(\S*\)/g, "").includes(",")) {
    const help = didYouMean(unknown ?? "", Object.keys(DTYPES)) || '; name its types as in { T: "float32 float16" }';
    blame.fail(`${slot} has the types ${quote(types)}, which are not types with a space between them${help}`);
  }
}

function checkSlots(slots: string, types: Record<string, unknown>, blame: Blame): void {
  const written = slots.split(/\s+/).filter(Boolean);
  for (const [position, slot] of written.entries()) {
    const [, name, variable, mark] =
      slot.match(/^([^:]+):([^?*]+)([?*]?)$/) ?? blame.fail(`${quote(slot)} must be a name and a type, as in "X:T"`);
    if (mark === "*" && position < written.length - 1) blame.fail(`${name} is variadic, so it must come last`);
    checkTypes(name, types[variable] ?? variable, blame);
  }
}

export function checkSignatures(rows: readonly SignatureRow[], blame: Blame): void {
  if (rows.length === 0) blame.fail(`it needs signatures, such as ${EXAMPLE}`);
  let previous = 0;
  for (const row of rows) {
    const [since, inputs, outputs, attributes, types] = Array.isArray(row) ? row : [];
    const hasSlots = typeof inputs === "string" && typeof outputs === "string" && outputs.trim() !== "";
    if (!hasSlots || !isRecord(attributes) || !isRecord(types)) {
      blame.fail(`signatures must be a list of [opset, inputs, outputs, attributes, types], such as ${EXAMPLE}`);
    }
    if (since === undefined || !Number.isSafeInteger(since) || since <= previous) {
      blame.fail(`the opsets of its signatures must be whole numbers that rise from 1, but one is ${describe(since)}`);
    }
    previous = since;
    checkSlots(inputs, types, blame);
    checkSlots(outputs, types, blame);
    for (const [name, spec] of Object.entries(attributes)) checkAttribute(name, spec, blame);
  }
}
