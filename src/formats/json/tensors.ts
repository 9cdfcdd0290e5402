/** Types and tensors in a JSON graph. */
import { TgcError } from "../../errors.ts";
import type { DeclaredType } from "../../graph/declared.ts";
import { tensorToBytes } from "../../tensor/bytes.ts";
import { DTYPES, type DType, isFloat, type Scalar } from "../../tensor/dtype.ts";
import { type Shape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { joinBytes, sameBytes } from "../bytes.ts";
import { type DataFileWriter, LARGE, type Reference } from "../data-files.ts";
import { externalFields, stringsOf } from "../onnx/contents.ts";
import type { Proto, TensorContents } from "../onnx/messages.ts";
import type { Described } from "../onnx/notes.ts";
import { exportType, importType } from "../onnx/types.ts";
import { decode, encode } from "../onnx/wire.ts";
import { within } from "../within.ts";
import { adapted, type Codec, type Deferred, deferred, either, itemsAt, listOf, named, record } from "./codec.ts";
import type { Located } from "./parse.ts";
import type { Json } from "./print.ts";
import { base64, byteString, count, floatOf, integerOf, long, NOTES, oneOf, text, unread } from "./scalars.ts";
import { formatType, parseType } from "./type-text.ts";

const typeText = adapted(
  text,
  (spelled, at) =>
    within(
      () => at.place,
      () => parseType(spelled),
    ),
  (type) => formatType(type),
);

const encodedType = (type: Proto<"Type">) => joinBytes(encode("Type", type));

function textSaysAll(type: Proto<"Type">): boolean {
  try {
    return sameBytes(encodedType(exportType(parseType(formatType(importType(type))))), encodedType(type));
  } catch (error) {
    if (error instanceof TgcError) return false;
    throw error;
  }
}

export const type = named("type", () =>
  either(
    adapted(typeText, exportType, importType),
    adapted(
      record<{ bytes: Uint8Array }>({ bytes: ["encoded", base64, "required"] }),
      ({ bytes }, at) =>
        within(
          () => at.place,
          () => decode("Type", bytes),
        ),
      (proto) => ({ bytes: encodedType(proto) }),
    ),
    { read: ({ value }) => !(value instanceof Map), write: textSaysAll },
  ),
);

interface TensorFields extends Described {
  name?: string;
  type: DeclaredType;
  data?: Deferred;
  file?: Partial<Reference> & { location: string };
  storage?: TensorContents["storage"];
  dataLocation?: number;
}

const elementCodec = (dtype: DType) => (isFloat(dtype) ? floatOf(dtype) : integerOf(dtype)) as Codec<Scalar>;

/** The elements in row-major order, from one flat list or from lists nested as the shape is. */
function elementsAt(at: Located, shape: Shape): Located[] {
  const items = Array.isArray(at.value) ? at.value : [at];
  const isNested = shape.length > 1 && Array.isArray(items[0]?.value);
  const wanted = isNested ? shape[0] : sizeOf(shape);
  if (items.length !== wanted)
    at.fail(`expected ${wanted} ${isNested ? "lists" : "values"}, but found ${items.length}`);
  return isNested ? items.flatMap((item) => itemsAt(item) && elementsAt(item, shape.slice(1))) : items;
}

function readData(at: Located, dtype: DType, shape: Shape): Proto<"Tensor"> {
  if (DTYPES[dtype].kind === "complex") at.fail('complex values must lie in a "file"');
  const elements = elementsAt(at, shape);
  if (dtype === "string") return { stringData: elements.map(byteString.read) };
  return { rawData: tensorToBytes(Tensor.from(elements.map(elementCodec(dtype).read), shape, dtype)) };
}

function readTensor(
  { type, data, file, storage = "raw", dataLocation, ...rest }: TensorFields,
  at: Located,
): Proto<"Tensor"> {
  const { kind, dtype, shape: dims } = type;
  const shape = dims?.map(({ value }) => (typeof value === "number" ? value : -1));
  if (kind !== "tensor" || !dtype || !shape || shape.some((size) => size < 0)) {
    return at.fail(
      'a tensor needs an element type and fixed sizes, as in "float32[2, 3]", or "float32[]" for a scalar',
    );
  }
  if (dataLocation) at.fail('"dataLocation" can only be 0');
  const proto = { ...rest, dims: shape, dataType: DTYPES[dtype].code, storage };
  if (data?.at && !file) return { ...proto, dataLocation, ...readData(data.at, dtype, shape) };
  if (data || !file || dtype === "string") return at.fail('a tensor needs either "data" or, for numbers, "file"');
  return { ...proto, ...externalFields({ offset: 0, ...file }), blankLocation: dataLocation === 0 };
}

/** The elements as JSON, if they are few and that gives every bit back. A NaN's payload, for one, would be lost. */
function writeData(weight: Weight, dataFile: DataFileWriter): Json | undefined {
  const { dtype } = weight;
  if (dtype === "string") return listOf(byteString).write(stringsOf(weight), dataFile);
  if (weight.byteLength >= LARGE || DTYPES[dtype].kind === "complex") return undefined;
  const values = Array.from<Scalar, Scalar>(weight.tensor().data, (value) =>
    Number.isNaN(value) ? Number.NaN : value,
  );
  if (!weight.equals(Weight.of(Tensor.from(values, weight.shape, dtype)))) return undefined;
  return dtype === "bool" ? values.map(Boolean) : listOf(elementCodec(dtype)).write(values, dataFile);
}

function writeTensor(proto: Proto<"Tensor">, dataFile: DataFileWriter): TensorFields {
  const { weight, storage } = proto.contents as TensorContents;
  const json = writeData(weight, dataFile);
  return {
    ...proto,
    type: { kind: "tensor", dtype: weight.dtype, shape: weight.shape.map((value) => ({ value })) },
    ...(json ? { data: { json } } : { file: dataFile.add(weight) }),
    storage: storage === "raw" || weight.dtype === "string" ? undefined : storage,
  };
}

export const tensor = named("tensor", () => {
  const file = record<NonNullable<TensorFields["file"]>>({
    location: ["location", text, "required"],
    offset: ["offset", count],
    length: ["length", count],
  });
  const fields = record<TensorFields>({
    name: ["name", text],
    type: ["type", typeText, "required"],
    data: ["data", deferred(() => ({ type: ["array", "number", "string", "boolean"] }))],
    file: ["file", file],
    storage: ["storage", oneOf(["raw", "typed", "external"])],
    dataLocation: ["dataLocation", count],
    ...NOTES,
  });
  return adapted(fields, readTensor, writeTensor);
});

export const sparseTensor = named("sparseTensor", () =>
  record<Proto<"SparseTensor">>({
    dims: ["shape", listOf(long), "required"],
    values: ["values", tensor, "required"],
    indices: ["indices", tensor],
    unread: ["unread", unread],
  }),
);
