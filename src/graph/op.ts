import type { Weight } from "../tensor/weight.ts";
import type { DeclaredType, Notes } from "./declared.ts";
import type { OutletId } from "./ids.ts";
import type { Model } from "./model.ts";
import type { Node } from "./node.ts";

/** A stored tensor, with what the file said beside its contents. */
export interface StoredTensor {
  readonly weight: Weight;
  /** The name inside a tensor attribute. An initializer's name is its outlet's. */
  readonly name?: string;
  readonly notes?: Notes;
  /** How the file held the contents, so that saving holds them the same way. Absent means raw bytes. */
  readonly storage?: "typed" | "external";
  /** For a sparse tensor, its two parts. `weight` is the dense tensor that they stand for. */
  readonly sparse?: { readonly values: StoredTensor; readonly indices: StoredTensor };
}

/** A bigint only where a number would not be exact. */
export type Int = number | bigint;

export interface AttributeValues {
  int: Int;
  float: number;
  string: string;
  tensor: StoredTensor;
  sparse_tensor: StoredTensor;
  graph: Model;
  type_proto: DeclaredType;
  ints: readonly Int[];
  floats: readonly number[];
  strings: readonly string[];
  tensors: readonly StoredTensor[];
  sparse_tensors: readonly StoredTensor[];
  graphs: readonly Model[];
  type_protos: readonly DeclaredType[];
  /** Inside a function: the value of the caller's attribute `name`. */
  reference: { readonly name: string; readonly kind?: AttributeKind };
  /** A string or strings attribute whose bytes are not UTF-8. */
  bytes: { readonly list: boolean; readonly items: readonly Uint8Array[] };
}

export type AttributeKind = keyof AttributeValues;

export type Attribute = {
  [K in AttributeKind]: { readonly kind: K; readonly value: AttributeValues[K]; readonly notes?: Notes };
}[AttributeKind];

/** What a node does, in ONNX's vocabulary. An op is plain data; `src/ops` holds its meaning. */
export interface Op {
  /** "" for the standard domain. */
  readonly domain: string;
  readonly type: string;
  /** The opset of the domain, under which the op is to be read. 0 where the model imports none. */
  readonly version: number;
  readonly overload?: string;
  /** As written, without defaults. */
  readonly attributes: ReadonlyMap<string, Attribute>;
  /**
   * Whether equal inputs are sure to give equal outputs. That is not sure of a random op, of one that tgc does not know,
   * or of one with a body, which may hold either. To tell those apart, use `isRandom`, `isDefined` and `bodiesOf`.
   */
  readonly deterministic: boolean;
  /** It does not mean what its type means today. It answers to another name, so that no rule or kernel mistakes it. */
  readonly isOldForm?: boolean;
}

/** The domain of the nodes that are part of a graph's structure, and that ONNX does not write as nodes. */
export const STRUCTURAL = "tgc.graph";

/** It has the fields of every other op, in their order, which keeps reading them quick. */
function structural(type: string, deterministic: boolean, entries: [string, Attribute][]): Op {
  const attributes = new Map(entries);
  return { domain: STRUCTURAL, type, version: 1, overload: undefined, attributes, deterministic, isOldForm: false };
}

/** A value that the caller gives. With `fallback`, the caller may leave it out. */
export const inputOp = (fallback?: StoredTensor): Op =>
  structural("Input", false, fallback ? [["value", { kind: "tensor", value: fallback }]] : []);

export const initializerOp = (value: StoredTensor): Op =>
  structural("Initializer", true, [["value", { kind: "tensor", value }]]);

/** In a body: the value at capture slot `slot` of the node that owns the body. */
export const captureOp = (slot: number): Op => structural("Capture", true, [["slot", { kind: "int", value: slot }]]);

/** Stands in for a node or tensor whose fault has been reported. Nothing is known of its outputs. */
export const faultOp = (): Op => structural("Fault", false, []);

export const STRUCTURAL_TYPES = ["Input", "Initializer", "Capture", "Fault"] as const;

export const isStructural = (op: Op, type?: (typeof STRUCTURAL_TYPES)[number]): boolean =>
  op.domain === STRUCTURAL && (type === undefined || op.type === type);

/** Whether an op is one of these standard ones. */
export const isOp = (op: Op, ...types: string[]): boolean =>
  op.domain === "" && !op.isOldForm && types.includes(op.type);

/** An initializer's value, or an input's default. */
export function storedValue(op: Op): StoredTensor | undefined {
  const attribute = isStructural(op) ? op.attributes.get("value") : undefined;
  return attribute?.kind === "tensor" ? attribute.value : undefined;
}

export function captureSlot(op: Op): number | undefined {
  return isStructural(op, "Capture") ? Number(op.attributes.get("slot")?.value) : undefined;
}

/** The nodes through which a body reads one capture slot of the node that owns it. */
export const captureNodes = (body: Model, slot: number): Node[] =>
  body.nodes.filter(({ op }) => captureSlot(op) === slot);

/** Each tensor in the op's bodies that holds the value of one of its capture slots. */
export const capturedIn = (op: Op, slot: number): { body: Model; outlet: OutletId }[] =>
  bodiesOf(op).flatMap((body) => captureNodes(body, slot).map((node) => ({ body, outlet: node.output() })));

export function bodiesOf(op: Op): Model[] {
  const bodies: Model[] = [];
  if (op.attributes.size === 0) return bodies;
  op.attributes.forEach(({ kind, value }) => {
    if (kind === "graph") bodies.push(value);
    else if (kind === "graphs") for (const body of value) bodies.push(body);
  });
  return bodies;
}

/** A graph and the bodies in it, at any depth. */
export const graphsOf = (model: Model): Model[] => [
  model,
  ...model.nodes.flatMap(({ op }) => bodiesOf(op)).flatMap(graphsOf),
];

/** The main graph, the functions, and the bodies in them. */
export const allGraphs = (model: Model): Model[] =>
  [model, ...model.functions.map(({ body }) => body)].flatMap(graphsOf);

/** The op with each body replaced. An op without bodies is returned as it is. */
export function mapBodies(op: Op, change: (body: Model) => Model): Op {
  if (bodiesOf(op).length === 0) return op;
  const changed = (attribute: Attribute): Attribute => {
    if (attribute.kind === "graph") return { ...attribute, value: change(attribute.value) };
    return attribute.kind === "graphs" ? { ...attribute, value: attribute.value.map(change) } : attribute;
  };
  return { ...op, attributes: new Map([...op.attributes].map(([name, attribute]) => [name, changed(attribute)])) };
}

/** "Conv", "com.microsoft.Gelu", or "old Tile". */
export function opName({ domain, type, isOldForm }: Pick<Op, "domain" | "type" | "isOldForm">): string {
  if (isOldForm) return `old ${type}`;
  return domain === "" || domain === STRUCTURAL ? type : `${domain}.${type}`;
}
