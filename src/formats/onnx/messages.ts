/** The part of ONNX's protobuf schema that tgc interprets. Every other field is carried as `unread` bytes. */
import type { Int } from "../../graph/op.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { BytesOrWeight } from "../bytes.ts";

export interface ScalarValues {
  /** An int32 or enum. */
  int: number;
  /** An int64; a uint64 is read as the int64 with the same bits. */
  long: Int;
  float: number;
  string: string;
  /** A string that nothing depends on. It stays unread unless it is UTF-8. */
  text: string;
  bytes: Uint8Array;
  raw: BytesOrWeight;
  /** Repeated floats or doubles, left as their little-endian bytes. */
  raw32: BytesOrWeight;
  raw64: BytesOrWeight;
}

const described = <Doc extends number, Metadata extends number>(doc: Doc, metadata: Metadata) =>
  ({ docString: [doc, "text"], metadataProps: [metadata, "Entry", "repeated"] }) as const;

export const MESSAGES = {
  Model: {
    irVersion: [1, "int"],
    producerName: [2, "text"],
    producerVersion: [3, "text"],
    domain: [4, "text"],
    modelVersion: [5, "long"],
    graph: [7, "Graph"],
    opsetImport: [8, "OperatorSet", "repeated"],
    functions: [25, "Function", "repeated"],
    ...described(6, 14),
  },
  /** Any message at all: each of its fields is unread. */
  Unknown: {},
  /** What a graph's unread fields hold of `quantization_annotation`. */
  Annotations: { annotations: [14, "Annotation", "repeated"] },
  Annotation: { tensorName: [1, "string"], parameters: [2, "Entry", "repeated"] },
  /** What a model's unread fields hold of `training_info`. */
  Trainings: { trainings: [20, "Training", "repeated"] },
  Training: {
    algorithm: [2, "Graph"],
    initializationBinding: [3, "Entry", "repeated"],
    updateBinding: [4, "Entry", "repeated"],
  },
  OperatorSet: { domain: [1, "string"], version: [2, "long"] },
  Entry: { key: [1, "text"], value: [2, "text"] },
  Function: {
    name: [1, "string"],
    input: [4, "string", "repeated"],
    output: [5, "string", "repeated"],
    attribute: [6, "string", "repeated"],
    node: [7, "Node", "repeated"],
    opsetImport: [9, "OperatorSet", "repeated"],
    domain: [10, "string"],
    attributeProto: [11, "Attribute", "repeated"],
    valueInfo: [12, "ValueInfo", "repeated"],
    overload: [13, "string"],
    ...described(8, 14),
  },
  Graph: {
    node: [1, "Node", "repeated"],
    name: [2, "string"],
    initializer: [5, "Tensor", "repeated"],
    input: [11, "ValueInfo", "repeated"],
    output: [12, "ValueInfo", "repeated"],
    valueInfo: [13, "ValueInfo", "repeated"],
    sparseInitializer: [15, "SparseTensor", "repeated"],
    ...described(10, 16),
  },
  Node: {
    input: [1, "string", "repeated"],
    output: [2, "string", "repeated"],
    name: [3, "string"],
    opType: [4, "string"],
    attribute: [5, "Attribute", "repeated"],
    domain: [7, "string"],
    overload: [8, "string"],
    ...described(6, 9),
  },
  Attribute: {
    name: [1, "string"],
    f: [2, "float"],
    i: [3, "long"],
    s: [4, "bytes"],
    t: [5, "Tensor"],
    g: [6, "Graph"],
    floats: [7, "float", "repeated"],
    ints: [8, "long", "repeated"],
    strings: [9, "bytes", "repeated"],
    tensors: [10, "Tensor", "repeated"],
    graphs: [11, "Graph", "repeated"],
    docString: [13, "text"],
    tp: [14, "Type"],
    typeProtos: [15, "Type", "repeated"],
    type: [20, "int"],
    refAttrName: [21, "string"],
    sparseTensor: [22, "SparseTensor"],
    sparseTensors: [23, "SparseTensor", "repeated"],
  },
  ValueInfo: { name: [1, "string"], type: [2, "Type"], ...described(3, 4) },
  Type: {
    tensorType: [1, "TensorType"],
    sequenceType: [4, "ContainerType"],
    mapType: [5, "MapType"],
    denotation: [6, "text"],
    sparseTensorType: [8, "TensorType"],
    optionalType: [9, "ContainerType"],
  },
  TensorType: { elemType: [1, "int"], shape: [2, "Shape"] },
  ContainerType: { elemType: [1, "Type"] },
  MapType: { keyType: [1, "int"], valueType: [2, "Type"] },
  Shape: { dim: [1, "Dimension", "repeated"] },
  Dimension: { dimValue: [1, "long"], dimParam: [2, "text"], denotation: [3, "text"] },
  Tensor: {
    dims: [1, "long", "repeated"],
    dataType: [2, "int"],
    floatData: [4, "raw32"],
    int32Data: [5, "int", "packed"],
    stringData: [6, "bytes", "repeated"],
    int64Data: [7, "long", "packed"],
    name: [8, "string"],
    rawData: [9, "raw"],
    doubleData: [10, "raw64"],
    uint64Data: [11, "long", "packed"],
    externalData: [13, "Entry", "repeated"],
    dataLocation: [14, "int"],
    ...described(12, 16),
  },
  SparseTensor: { values: [1, "Tensor"], indices: [2, "Tensor"], dims: [3, "long", "repeated"] },
  /** SequenceProto, and OptionalProto, which has the same fields with at most one item. */
  Sequence: {
    name: [1, "string"],
    elemType: [2, "int"],
    tensorValues: [3, "Tensor", "repeated"],
    sequenceValues: [5, "Sequence", "repeated"],
    mapValues: [6, "Map", "repeated"],
    optionalValues: [7, "Sequence", "repeated"],
  },
  Map: {
    name: [1, "string"],
    keyType: [2, "int"],
    keys: [3, "long", "repeated"],
    stringKeys: [4, "bytes", "repeated"],
    values: [5, "Sequence"],
  },
} as const;

type Messages = typeof MESSAGES;
export type MessageName = keyof Messages;

type FieldItem<T> = T extends keyof ScalarValues ? ScalarValues[T] : T extends MessageName ? Proto<T> : never;

type FieldValue<F> = F extends readonly [number, infer T, string]
  ? readonly FieldItem<T>[]
  : F extends readonly [number, infer T]
    ? FieldItem<T>
    : never;

/** A tensor's contents apart from any encoding. */
export interface TensorContents {
  readonly weight: Weight;
  /** How an ONNX file held it. Absent for a weight that no file has held. */
  readonly storage?: "raw" | "typed" | "external";
}

interface TensorExtras {
  /** From export: what each file format spells out in its own way. */
  contents?: TensorContents;
  /** From a JSON graph: how ONNX is to hold the contents, wherever they lie now. */
  storage?: TensorContents["storage"];
  /** From a JSON graph: whether ONNX is to write the default data location. */
  blankLocation?: boolean;
}

/** A decoded message. A field that the file leaves out is absent, an empty list included. */
export type Proto<N extends MessageName> = {
  -readonly [K in keyof Messages[N]]?: FieldValue<Messages[N][K]>;
} & { unread?: Uint8Array } & (N extends "Tensor" ? TensorExtras : unknown);

/** Each kind of attribute, with its AttributeType and the field that holds its value. */
export const ATTRIBUTE_FIELDS = [
  { kind: "float", code: 1, field: "f" },
  { kind: "int", code: 2, field: "i" },
  { kind: "string", code: 3, field: "s" },
  { kind: "tensor", code: 4, field: "t" },
  { kind: "graph", code: 5, field: "g" },
  { kind: "floats", code: 6, field: "floats" },
  { kind: "ints", code: 7, field: "ints" },
  { kind: "strings", code: 8, field: "strings" },
  { kind: "tensors", code: 9, field: "tensors" },
  { kind: "graphs", code: 10, field: "graphs" },
  { kind: "sparse_tensor", code: 11, field: "sparseTensor" },
  { kind: "sparse_tensors", code: 12, field: "sparseTensors" },
  { kind: "type_proto", code: 13, field: "tp" },
  { kind: "type_protos", code: 14, field: "typeProtos" },
] as const;
