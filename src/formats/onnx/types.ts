/** TypeProto and ValueInfoProto to and from declarations. */

import type { Declaration, DeclaredDim, DeclaredType } from "../../graph/declared.ts";
import { checkLimit, MAX_RANK } from "../../limits.ts";
import { DTYPES, dtypeOfCode } from "../../tensor/dtype.ts";
import { joinBytes } from "../bytes.ts";
import type { Proto } from "./messages.ts";
import { notesOf, withNotes } from "./notes.ts";
import { encode } from "./wire.ts";

const TYPE_FIELDS = {
  tensor: "tensorType",
  sparse: "sparseTensorType",
  sequence: "sequenceType",
  optional: "optionalType",
  map: "mapType",
} as const;

const KINDS = Object.keys(TYPE_FIELDS) as (keyof typeof TYPE_FIELDS)[];

const carried = (type: Proto<"Type">) => ({ unread: joinBytes(encode("Type", type)) });

function importDim({ dimValue, dimParam, denotation, unread }: Proto<"Dimension">): DeclaredDim {
  // No axis has a size beyond 2^53: exporters mean "any size" by it.
  if (typeof dimValue !== "bigint") return { value: dimValue ?? dimParam, denotation, notes: unread && { unread } };
  return { denotation, notes: { unread: joinBytes(encode("Dimension", { dimValue, unread })) } };
}

export function importType(type: Proto<"Type">): DeclaredType {
  const { tensorType, sparseTensorType, sequenceType, optionalType, mapType, denotation, unread } = type;
  const [tensor, container] = [tensorType ?? sparseTensorType, sequenceType ?? optionalType];
  const code = tensor?.elemType ?? mapType?.keyType;
  const dtype = code === undefined ? undefined : dtypeOfCode(code);
  if (code && !dtype) return { notes: carried(type) };
  const rank = tensor?.shape?.dim?.length ?? 0;
  checkLimit(rank, MAX_RANK, `a declared rank of ${rank}`);
  const element = container?.elemType ?? mapType?.valueType;
  const kind = KINDS.find((kind) => type[TYPE_FIELDS[kind]]);
  // Unread fields of the inner messages ride on the outer one: protobuf merges a message that is given twice.
  const inner = {
    unread: (tensor ?? container ?? mapType)?.unread,
    shape: tensor?.shape && { unread: tensor.shape.unread },
  };
  const nested = kind && (inner.unread || inner.shape?.unread);
  return {
    kind,
    dtype,
    shape: tensor?.shape && (tensor.shape.dim ?? []).map(importDim),
    element: element && importType(element),
    denotation,
    notes: nested ? carried({ unread, [TYPE_FIELDS[kind]]: inner }) : unread && { unread },
  };
}

const exportDim = ({ value, denotation, notes }: DeclaredDim): Proto<"Dimension"> => ({
  ...(typeof value === "number" ? { dimValue: value } : { dimParam: value }),
  denotation,
  unread: notes?.unread,
});

export function exportType({ kind, dtype, shape, element, denotation, notes }: DeclaredType): Proto<"Type"> {
  const type: Proto<"Type"> = { denotation, unread: notes?.unread };
  const [code, inner] = [dtype && DTYPES[dtype].code, element && exportType(element)];
  if (kind === "map") type.mapType = { keyType: code, valueType: inner };
  else if (kind === "sequence" || kind === "optional") type[TYPE_FIELDS[kind]] = { elemType: inner };
  else if (kind) type[TYPE_FIELDS[kind]] = { elemType: code, shape: shape && { dim: shape.map(exportDim) } };
  return type;
}

export const importDeclaration = (info: Proto<"ValueInfo">): Declaration => ({
  type: info.type && importType(info.type),
  notes: notesOf("ValueInfo", info),
});

export const exportDeclaration = (name: string, { type, notes }: Declaration): Proto<"ValueInfo"> =>
  withNotes({ name, type: type && exportType(type) }, notes);
