/** A TensorProto's data fields to and from a weight. */

import { InvalidModelError, quote, UnsupportedError } from "../../errors.ts";
import type { Int } from "../../graph/op.ts";
import { rangesOf } from "../../host/host.ts";
import { MAX_RANK } from "../../limits.ts";
import { byteLengthOf, DTYPES, type DType, dtypeOfCode } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { type FilePosition, Weight } from "../../tensor/weight.ts";
import { fromUtf8, joinBytes, toUtf8 } from "../bytes.ts";
import { DataFiles, type Reference } from "../data-files.ts";
import type { Proto, TensorContents } from "./messages.ts";

const EXTERNAL = 1;

export function shapeOf(dims: readonly Int[] = []): Shape {
  if (dims.length > MAX_RANK) throw new UnsupportedError(`its rank of ${dims.length} is over the limit of ${MAX_RANK}`);
  const shape = dims.map(Number);
  if (!shape.every((size) => size >= 0 && Number.isSafeInteger(size)) || !Number.isSafeInteger(sizeOf(shape))) {
    throw new InvalidModelError(`[${dims.join(", ")}] cannot be its shape`);
  }
  return shape;
}

function typedField(dtype: DType) {
  if (dtype === "float32" || dtype === "complex64") return "floatData";
  if (dtype === "float64" || dtype === "complex128") return "doubleData";
  if (dtype === "uint32" || dtype === "uint64") return "uint64Data";
  return dtype === "int64" ? "int64Data" : "int32Data";
}

/** The array whose entries are those of an integer field: values, a float's bits, or bytes of packed elements. */
function entryClass(dtype: DType) {
  const { kind, bits } = DTYPES[dtype];
  if (bits === 32) return kind === "int" ? Int32Array : Uint32Array;
  if (bits === 16) return kind === "int" ? Int16Array : Uint16Array;
  return dtype === "int8" ? Int8Array : Uint8Array;
}

function typedBytes(proto: Proto<"Tensor">, dtype: DType): Uint8Array {
  const field = typedField(dtype);
  if (field === "floatData" || field === "doubleData") return joinBytes([proto[field] ?? new Uint8Array()]);
  const entries: readonly Int[] = proto[field] ?? [];
  if (DTYPES[dtype].bits === 64) return new Uint8Array(BigInt64Array.from(entries, BigInt).buffer);
  return new Uint8Array(new (entryClass(dtype))(entries.map(Number)).buffer);
}

function referenceOf({ dataLocation, externalData = [] }: Proto<"Tensor">): Reference | undefined {
  if (dataLocation !== EXTERNAL) return undefined;
  const entries = new Map(externalData.map(({ key, value }) => [key, value]));
  const count = (key: string) => {
    const text = entries.get(key);
    if (text && !/^\d{1,15}$/.test(text)) throw new InvalidModelError(`its data's ${key} cannot be ${quote(text)}`);
    return text ? Number(text) : undefined;
  };
  // Runtimes take a length of 0 as none given.
  return {
    location: entries.get("location") ?? "",
    offset: count("offset") ?? 0,
    length: count("length") || undefined,
  };
}

/** The files that tensors name, whether or not the rest of their references is sound. */
export const locationsOf = (tensors: readonly Proto<"Tensor">[]): string[] =>
  tensors
    .filter(({ dataLocation }) => dataLocation === EXTERNAL)
    .map(({ externalData }) => externalData?.findLast(({ key }) => key === "location")?.value ?? "");

/** A weight of strings that keeps the bytes from which they were decoded, since those need not be UTF-8. */
class StringWeight extends Weight {
  constructor(
    shape: Shape,
    readonly items: readonly Uint8Array[],
  ) {
    const tensor = new Tensor("string", shape, items.map(fromUtf8));
    super("string", shape, { recipe: () => tensor });
    this.kept = tensor;
  }
}

function weightOfStrings(shape: Shape, items: readonly Uint8Array[]): Weight {
  if (items.length !== sizeOf(shape)) {
    throw new InvalidModelError(
      `string[${shape.join(", ")}] takes ${sizeOf(shape)} strings, but it has ${items.length}`,
    );
  }
  return new StringWeight(shape, items);
}

export const stringsOf = (weight: Weight): readonly Uint8Array[] =>
  weight instanceof StringWeight ? weight.items : (weight.tensor().data as string[]).map(toUtf8);

function weightOfBytes(dtype: DType, shape: Shape, bytes: Uint8Array, place?: FilePosition): Weight {
  const needed = byteLengthOf(dtype, sizeOf(shape));
  if (bytes.length !== needed) {
    throw new InvalidModelError(`${dtype}[${shape.join(", ")}] takes ${needed} bytes, but it has ${bytes.length}`);
  }
  const { file = rangesOf(bytes), offset: start = 0 } = place?.file ? place : {};
  return Weight.ofBytes(dtype, shape, (offset, length, spare) => file.read(start + offset, length, spare), place);
}

export function readContents(proto: Proto<"Tensor">, files = new DataFiles()): TensorContents {
  if (!proto.dataType) throw new InvalidModelError("it has no element type");
  const dtype = dtypeOfCode(proto.dataType);
  if (!dtype) throw new UnsupportedError(`tgc does not know its element type, number ${proto.dataType}`);
  const shape = shapeOf(proto.dims);
  if (dtype === "string") return { weight: weightOfStrings(shape, proto.stringData ?? []), storage: "typed" };
  const reference = referenceOf(proto);
  if (reference) {
    const source = files.source(reference, byteLengthOf(dtype, sizeOf(shape)));
    return { weight: Weight.ofBytes(dtype, shape, source, files.placeOf(reference)), storage: "external" };
  }
  const { rawData } = proto;
  const isRaw = rawData && (rawData.byteLength > 0 || !proto[typedField(dtype)]);
  const bytes = isRaw ? joinBytes([rawData]) : typedBytes(proto, dtype);
  return { weight: weightOfBytes(dtype, shape, bytes, files.placeOf(bytes)), storage: isRaw ? "raw" : "typed" };
}

/** The fields that hold a weight inside its message. */
export function inlineFields({ weight, storage }: TensorContents): Proto<"Tensor"> {
  const { dtype } = weight;
  if (dtype === "string") return { stringData: stringsOf(weight) };
  if (storage !== "typed") return { rawData: weight };
  if (weight.size === 0) return {};
  const field = typedField(dtype);
  if (field === "floatData" || field === "doubleData") return { [field]: weight };
  const { buffer } = new Uint8Array(weight.read());
  return { [field]: [...(DTYPES[dtype].bits === 64 ? new BigInt64Array(buffer) : new (entryClass(dtype))(buffer))] };
}

export const externalFields = (reference: Reference): Proto<"Tensor"> => ({
  dataLocation: EXTERNAL,
  externalData: Object.entries(reference).map(([key, value]) => ({ key, value: String(value) })),
});
