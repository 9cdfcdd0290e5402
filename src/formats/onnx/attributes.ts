/** AttributeProto to and from attributes. The caller deals with graphs, as only it knows their scope. */
import { InvalidModelError, quote, UnsupportedError } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { Attribute } from "../../graph/op.ts";
import { exactText, toUtf8 } from "../bytes.ts";
import type { DataFiles } from "../data-files.ts";
import { placed } from "../within.ts";
import { ATTRIBUTE_FIELDS, type Proto } from "./messages.ts";
import { notesOf, withNotes } from "./notes.ts";
import { exportSparse, exportTensor, importSparse, importTensor } from "./tensors.ts";
import { exportType, importType } from "./types.ts";

type OnnxAttributeField = (typeof ATTRIBUTE_FIELDS)[number];
type ImportBody = (graph: Proto<"Graph">) => Model;

/** How one item of each kind is converted. A kind that is not listed is the same on both sides. */
type Converters = Partial<Record<OnnxAttributeField["kind"], (item: never) => unknown>>;

function convert({ kind }: OnnxAttributeField, value: unknown, converters: Converters): unknown {
  const isList = kind.endsWith("s");
  const one = converters[(isList ? kind.slice(0, -1) : kind) as OnnxAttributeField["kind"]];
  if (!one) return value;
  return isList ? (value as never[]).map((item) => one(item)) : one(value as never);
}

/** Writers of proto3 leave these out. */
const ZEROS: Partial<Record<OnnxAttributeField["kind"], unknown>> = { int: 0, float: 0, string: new Uint8Array() };

function importAttribute(proto: Proto<"Attribute">, files: DataFiles, graph: ImportBody): Attribute {
  const notes = notesOf("Attribute", proto);
  const row = ATTRIBUTE_FIELDS.find(({ code, field }) =>
    proto.type ? code === proto.type : proto[field] !== undefined,
  );
  if (proto.refAttrName) return { kind: "reference", value: { name: proto.refAttrName, kind: row?.kind }, notes };
  if (!row && proto.type) throw new UnsupportedError(`tgc does not know its type, number ${proto.type}`);
  const other = ATTRIBUTE_FIELDS.find(({ field }) => proto[field] !== undefined);
  if (row && other && proto[row.field] === undefined) {
    throw new InvalidModelError(`its type is ${row.kind}, but its value is of type ${other.kind}`);
  }
  const given = row && (proto[row.field] ?? (row.kind.endsWith("s") ? [] : ZEROS[row.kind]));
  if (!row || given === undefined) throw new InvalidModelError("it has no value");
  const value = convert(row, given, {
    string: exactText,
    tensor: (tensor) => importTensor(tensor, files),
    sparse_tensor: (tensor) => importSparse(tensor, files),
    graph,
    type_proto: importType,
  });
  if (row.kind.startsWith("string") && [value].flat().includes(undefined)) {
    return { kind: "bytes", value: { list: row.kind === "strings", items: [given].flat() as Uint8Array[] }, notes };
  }
  return { kind: row.kind, value, notes } as Attribute;
}

export function importAttributes(
  protos: readonly Proto<"Attribute">[] | undefined,
  files: DataFiles,
  importBody: ImportBody,
): Map<string, Attribute> {
  const attributes = new Map<string, Attribute>();
  for (const proto of protos ?? []) {
    const { name = "" } = proto;
    try {
      if (attributes.has(name)) throw new InvalidModelError("it is given twice");
      attributes.set(name, importAttribute(proto, files, importBody));
    } catch (error) {
      throw placed(error, `attribute ${quote(name)}`);
    }
  }
  return attributes;
}

const ROWS = Object.fromEntries(ATTRIBUTE_FIELDS.map((row) => [row.kind, row]));

export function exportAttribute(
  name: string,
  attribute: Attribute,
  graph: (body: Model) => Proto<"Graph">,
): Proto<"Attribute"> {
  const { kind, value, notes } = attribute;
  if (kind === "reference") {
    return withNotes({ name, refAttrName: value.name, type: value.kind && ROWS[value.kind].code }, notes);
  }
  const row = ROWS[kind !== "bytes" ? kind : value.list ? "strings" : "string"];
  const converters = {
    string: toUtf8,
    tensor: exportTensor,
    sparse_tensor: exportSparse,
    graph,
    type_proto: exportType,
  };
  const written = kind !== "bytes" ? convert(row, value, converters) : value.list ? value.items : value.items[0];
  return withNotes({ name, type: row.code, [row.field]: written }, notes);
}
