/** Values as `.pb` files. The bytes do not say which message they are, so the declared type decides. */
import { InputError } from "../../errors.ts";
import type { DeclaredType } from "../../graph/declared.ts";
import { DTYPES, dtypeOfCode } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Dictionary, Optional, Sequence, Value } from "../../tensor/value.ts";
import { Weight } from "../../tensor/weight.ts";
import { fromUtf8, joinBytes, toUtf8 } from "../bytes.ts";
import { inlineFields, readContents } from "../onnx/contents.ts";
import type { Proto } from "../onnx/messages.ts";
import { exportTensor } from "../onnx/tensors.ts";
import { decode, encode } from "../onnx/wire.ts";

/** SequenceProto's DataType for each kind of item. */
const ITEM_CODES = { tensor: 1, sparse: 2, sequence: 3, map: 4, optional: 5 };

const readTensor = (proto: Proto<"Tensor">): Tensor => readContents(proto).weight.tensor();

function readItems(proto: Proto<"Sequence">, item: DeclaredType | undefined): Value[] {
  if (proto.unread || (proto.elemType ?? 0) > ITEM_CODES.optional) {
    throw new InputError("it does not hold a sequence or optional of dense values");
  }
  return [
    ...(proto.tensorValues ?? []).map(readTensor),
    ...(proto.sequenceValues ?? []).map((inner) => readSequence(inner, item)),
    ...(proto.mapValues ?? []).map((inner) => readMap(inner, item)),
    ...(proto.optionalValues ?? []).map((inner) => readOptional(inner, item)),
  ];
}

function readSequence(proto: Proto<"Sequence">, type: DeclaredType | undefined): Sequence {
  const items = readItems(proto, type?.element);
  const declared = type?.element?.kind === "tensor" ? type.element.dtype : undefined;
  return { kind: "sequence", dtype: items[0] instanceof Tensor ? items[0].dtype : declared, items };
}

function readOptional(proto: Proto<"Sequence">, type: DeclaredType | undefined): Optional {
  const items = readItems(proto, type?.element);
  if (items.length > 1) throw new InputError(`it holds ${items.length} values, and an optional has at most one`);
  return { kind: "optional", value: items[0] };
}

function readMap(proto: Proto<"Map">, type: DeclaredType | undefined): Dictionary {
  const keyType = dtypeOfCode(proto.keyType ?? 0);
  const keys = (keyType === "string" ? proto.stringKeys?.map(fromUtf8) : proto.keys) ?? [];
  const values = (proto.values?.tensorValues ?? []).map(readTensor);
  if (!keyType || keys.length !== values.length || values.some(({ size }) => size !== 1)) {
    throw new InputError("it does not hold a map with one scalar for each key");
  }
  const scalars = values.map((value) => value.get());
  return {
    kind: "map",
    keys: Tensor.from(keys, undefined, keyType),
    values: Tensor.from(scalars, undefined, values[0]?.dtype ?? type?.element?.dtype),
  };
}

/** The name that a `.pb` stores, if any. A tensor has it in field 8, and the other messages in field 1. */
export function nameInPb(bytes: Uint8Array): string | undefined {
  const startsWithText = bytes[0] === 0x0a;
  for (const type of startsWithText ? (["Tensor", "Entry"] as const) : (["Tensor"] as const)) {
    try {
      const name = type === "Tensor" ? decode(type, bytes).name : decode(type, bytes).key;
      if (name) return name;
    } catch {
      // It is another message, or a damaged one, which reading its value reports.
    }
  }
  return undefined;
}

export function readPb(bytes: Uint8Array, type?: DeclaredType): Value {
  if (type?.kind === "sequence") return readSequence(decode("Sequence", bytes), type);
  if (type?.kind === "optional") return readOptional(decode("Sequence", bytes), type);
  return type?.kind === "map" ? readMap(decode("Map", bytes), type) : readTensor(decode("Tensor", bytes));
}

function writeTensor(tensor: Tensor): Proto<"Tensor"> {
  const stored = { weight: Weight.of(tensor) };
  return { ...exportTensor(stored), ...inlineFields(stored) };
}

function writeItems(container: Sequence | Optional, type?: DeclaredType): Proto<"Sequence"> {
  const items = container.kind === "sequence" ? container.items : container.value ? [container.value] : [];
  const others = items.flatMap((item) => (item instanceof Tensor ? [] : [item]));
  const nested = (kind: "sequence" | "optional") =>
    others.flatMap((item) => (item.kind === kind ? [writeItems(item, type?.element)] : []));
  // An empty optional says so by having no type.
  const emptyKind = container.kind === "sequence" ? (type?.element?.kind ?? "tensor") : undefined;
  const kind = items.length > 0 ? (others[0]?.kind ?? "tensor") : emptyKind;
  return {
    elemType: kind ? ITEM_CODES[kind] : 0,
    tensorValues: items.filter((item) => item instanceof Tensor).map(writeTensor),
    sequenceValues: nested("sequence"),
    mapValues: others.filter((item) => item.kind === "map").map(writeMap),
    optionalValues: nested("optional"),
  };
}

function writeMap({ keys, values }: Dictionary): Proto<"Map"> {
  const { data } = keys;
  const items = Array.from({ length: values.size }, (_, i) => Tensor.scalar(values.get(i), values.dtype));
  return {
    keyType: DTYPES[keys.dtype].code,
    ...(Array.isArray(data) ? { stringKeys: data.map(toUtf8) } : { keys: [...data] }),
    values: writeItems({ kind: "sequence", items }),
  };
}

export function writePb(name: string, value: Value, type?: DeclaredType): Uint8Array {
  const isBare = type?.kind === "optional" && (value instanceof Tensor || value.kind !== "optional");
  if (isBare) return writePb(name, { kind: "optional", value }, type);
  if (value instanceof Tensor) return joinBytes(encode("Tensor", { ...writeTensor(value), name }));
  if (value.kind === "map") return joinBytes(encode("Map", { ...writeMap(value), name }));
  return joinBytes(encode("Sequence", { ...writeItems(value, type), name }));
}
