/** Attributes in a JSON graph: a plain value where the signature or the value shows its kind, else `{kind, value}`. */
import { quote } from "../../errors.ts";
import type { AttributeKind, Int } from "../../graph/op.ts";
import { signatureRows } from "../../ops/registry.ts";
import { parseSignature, TYPE_ATTRIBUTES } from "../../ops/signature.ts";
import { choices } from "../../suggest.ts";
import { DTYPES, isDType } from "../../tensor/dtype.ts";
import type { DataFileWriter } from "../data-files.ts";
import { ATTRIBUTE_FIELDS, type Proto } from "../onnx/messages.ts";
import { plainDomain } from "../onnx/opsets.ts";
import { type Codec, type Deferred, deferred, entriesAt, hasKey, listOf, named, record } from "./codec.ts";
import { type Located, Numeral } from "./parse.ts";
import type { Json } from "./print.ts";
import { byteString, floatOf, long, NOTES, oneOf, text } from "./scalars.ts";
import { sparseTensor, tensor, type } from "./tensors.ts";

type JsonAttributeField = (typeof ATTRIBUTE_FIELDS)[number];
type AttributeOwner = Pick<Proto<"Node">, "domain" | "opType">;

interface Spelled extends Pick<Proto<"Attribute">, "refAttrName" | "docString" | "unread"> {
  kind?: JsonAttributeField["kind"];
  value?: Deferred;
}

const rowOf = (kind: AttributeKind | undefined) => ATTRIBUTE_FIELDS.find((row) => row.kind === kind);

/** The kind that the operator's newest signature with this attribute gives it. */
function signedKind({ domain, opType = "" }: AttributeOwner, name: string): AttributeKind | undefined {
  const row = signatureRows({ domain: plainDomain(domain), type: opType }).findLast((row) =>
    Object.hasOwn(row[3], name),
  );
  return row && parseSignature(row).attributes.get(name)?.kind;
}

/** The kind that a value looks like. */
function apparentKind(at: Located): AttributeKind | undefined {
  const { value } = at;
  if (typeof value === "string") return "string";
  if (value instanceof Numeral) return /^-?\d+$/.test(value.text) ? "int" : "float";
  if (value instanceof Map) return value.has("outputs") ? "graph" : value.has("type") ? "tensor" : undefined;
  if (!Array.isArray(value)) return value === null ? undefined : "int";
  const kinds = value.map(apparentKind);
  const kind = kinds.includes("float") ? "float" : kinds[0];
  return kind && (`${kind}s` as AttributeKind);
}

/** Whether a written value looks like its kind, even after a tool has turned 1.0 into 1. */
function speaksForItself(kind: AttributeKind, json: Json): boolean {
  const items = [json].flat();
  if (kind === "int" || kind === "ints") return items.length > 0 && items.every((item) => typeof item === "number");
  if (kind === "float" || kind === "floats") {
    return items.every((item) => typeof item === "number") && items.some((item) => !Number.isInteger(item));
  }
  return kind.startsWith("string") && items.length > 0 && items.every((item) => typeof item === "string");
}

/** An element type, by its name or by ONNX's number. It is written as the number, which every tgc reads. */
const typeCode = named<Int>("elementType", () => ({
  ...long,
  read(at) {
    const { value } = at;
    if (typeof value !== "string" || /^-?\d+$/.test(value)) return long.read(at);
    if (isDType(value)) return DTYPES[value].code;
    return at.fail(`${quote(value)} is not an element type${choices(value, Object.keys(DTYPES))}`);
  },
  schema: () => ({ enum: Object.keys(DTYPES) }),
}));

export class AttributeCodec {
  private readonly values: Record<string, Codec<unknown>>;
  private readonly spelled: Codec<Spelled>;
  /** The object of attributes, for the record that holds it. */
  readonly field: Codec<Deferred>;

  constructor(graph: Codec<Proto<"Graph">>) {
    const items = {
      int: long,
      float: floatOf("float32"),
      string: byteString,
      tensor,
      graph,
      sparse_tensor: sparseTensor,
      type_proto: type,
    };
    this.values = Object.fromEntries(
      Object.entries<Codec<unknown>>(items).flatMap(([kind, codec]) => [
        [kind, codec],
        [`${kind}s`, listOf(codec)],
      ]),
    );
    const value = named("attributeValue", () =>
      deferred((definitions) => ({
        anyOf: [{ type: "boolean" }, ...Object.values(this.values).map((codec) => codec.schema(definitions))],
      })),
    );
    this.spelled = named("spelledAttribute", () =>
      record<Spelled>({
        kind: ["kind", oneOf(ATTRIBUTE_FIELDS.map(({ kind }) => kind))],
        value: ["value", value],
        refAttrName: ["ref", text],
        docString: NOTES.docString,
        unread: NOTES.unread,
      }),
    );
    this.field = deferred((definitions) => {
      const anyValue = [value.schema(definitions), this.spelled.schema(definitions)];
      // An unknown operator may use these names for anything, so the types only serve an editor's completion.
      const typeOrAny = { anyOf: [typeCode.schema(definitions), ...anyValue] };
      return {
        type: "object",
        patternProperties: { [`^(${TYPE_ATTRIBUTES.join("|")})$`]: typeOrAny },
        additionalProperties: { anyOf: anyValue },
      };
    });
  }

  read(attributes: Deferred | undefined, owner: AttributeOwner): Proto<"Attribute">[] {
    const entries = attributes?.at ? [...entriesAt(attributes.at)] : [];
    return entries.map(([name, at]) => {
      const isSpelled = ["kind", "value", "ref"].some((key) => hasKey(at, key));
      const { kind, value, ...rest }: Spelled = isSpelled ? this.spelled.read(at) : { value: { at } };
      if (!value === !rest.refAttrName) at.fail('an attribute needs either "value" or "ref"');
      const row = rowOf(kind ?? signedKind(owner, name) ?? (value?.at && apparentKind(value.at)));
      if (!value?.at) return { name, type: row?.code, ...rest };
      if (!row) return at.fail('its kind is not clear: write it as in {"kind": "ints", "value": []}');
      const codec = row.kind === "int" && TYPE_ATTRIBUTES.includes(name) ? typeCode : this.values[row.kind];
      return { name, type: row.code, [row.field]: codec.read(value.at), ...rest };
    });
  }

  write(
    protos: readonly Proto<"Attribute">[] | undefined,
    owner: AttributeOwner,
    dataFile: DataFileWriter,
  ): Deferred | undefined {
    const entries = (protos ?? []).map((proto): [string, Json] => {
      const { name = "", refAttrName, docString, unread } = proto;
      const row = ATTRIBUTE_FIELDS.find(({ code }) => code === proto.type);
      if (!row || refAttrName) return [name, this.spelled.write({ ...proto, kind: row?.kind }, dataFile)];
      const json = this.values[row.kind].write(proto[row.field], dataFile);
      const signed = signedKind(owner, name);
      const isClear = signed ? signed === row.kind : speaksForItself(row.kind, json);
      const isPlain = isClear && (docString ?? unread ?? refAttrName) === undefined;
      return [name, isPlain ? json : this.spelled.write({ ...proto, kind: row.kind, value: { json } }, dataFile)];
    });
    return entries.length > 0 ? { json: new Map(entries) } : undefined;
  }
}
