/** Finds an op's definition and signature. */
import { type Attribute, type Op, opName } from "../graph/op.ts";
import type { Definition } from "./definition.ts";
import { FAMILIES } from "./families.ts";
import { parseSignature, type Signature, type SignatureRow, standardRows } from "./signature.ts";

type Named = Pick<Op, "domain" | "type">;

const nameOf = ({ domain = "", type }: Definition) => opName({ domain, type });

export const DEFINITIONS: ReadonlyMap<string, Definition> = new Map(
  FAMILIES.flat().map((definition) => [nameOf(definition), definition]),
);

export const definitionOf = (op: Named): Definition | undefined => DEFINITIONS.get(opName(op));

/** Every version of an operator, oldest first. Empty for one that tgc has never heard of. */
export const signatureRows = (op: Named): readonly SignatureRow[] =>
  definitionOf(op)?.signatures ?? standardRows(opName(op)) ?? [];

export function signatureOf(op: Named & Pick<Op, "version">): Signature | undefined {
  const row = signatureRows(op).findLast(([since]) => since <= op.version);
  return row && parseSignature(row);
}

export interface OpSpelling extends Named, Pick<Op, "version" | "overload"> {
  readonly attributes: ReadonlyMap<string, Attribute>;
}

/** The one way to make an op, as only the definitions know which are deterministic. */
export function createOp({ domain, type, version, overload, attributes }: OpSpelling): Op {
  const definition = definitionOf({ domain, type });
  // What a body does may change, so an op with one is never taken to be deterministic.
  const hasBody = [...attributes.values()].some(({ kind }) => kind === "graph" || kind === "graphs");
  const deterministic = definition !== undefined && !definition.random && !hasBody;
  return { domain, type, version, overload, attributes, deterministic };
}
