/** What a file says about a model, as opposed to what analysis finds. */
import * as D from "../dims/index.ts";
import type { DType } from "../tensor/dtype.ts";
import type { Fact } from "./fact.ts";

/** What rides along with a part of a model and changes no result. */
export interface Notes {
  readonly doc?: string;
  readonly metadata?: readonly (readonly [key: string, value: string])[];
  /** Encoded fields of the part's ONNX message that tgc does not interpret. Export writes them back. */
  readonly unread?: Uint8Array;
  /** In a model that is being compiled, the user's node that this one stands for. Messages name that node. */
  readonly writtenAs?: { readonly name: string; readonly op: string };
  /** Of a graph: what the `quantization_annotation` among its unread fields names. */
  readonly annotations?: readonly Annotation[];
  /** Of a model: what the `training_info` among its unread fields names. */
  readonly training?: Training;
}

/** A tensor, and the tensors that hold its scale and its zero point. */
export interface Annotation {
  readonly tensor: string;
  readonly parameters: readonly string[];
}

/** The tensors of the main graph that a training step reads, and the initializers that it assigns. */
export interface Training {
  readonly reads: readonly string[];
  readonly assigns: readonly string[];
}

/** An axis as declared: a size (which may be -1), a free-text name, or neither. */
export interface DeclaredDim {
  readonly value?: number | string;
  readonly denotation?: string;
  readonly notes?: Notes;
}

export interface DeclaredType {
  /** Absent for a type that tgc only carries, in `notes`. */
  readonly kind?: "tensor" | "sparse" | "sequence" | "optional" | "map";
  /** A tensor's element type, or a map's key type. */
  readonly dtype?: DType;
  readonly shape?: readonly DeclaredDim[];
  readonly element?: DeclaredType;
  readonly denotation?: string;
  readonly notes?: Notes;
}

/** The declaration of one value: an input, an output, or a stored guess about an inner tensor. */
export interface Declaration {
  readonly type?: DeclaredType;
  readonly notes?: Notes;
}

const NAMELESS = new Set(["", "-1", "?", "None", "unk"]);

/** The name of a dynamic axis, unless the text is one of the ways in which exporters say "no name". */
export const dimName = ({ value }: DeclaredDim): string | undefined =>
  typeof value === "string" && !NAMELESS.has(value) ? value : undefined;

/** The fact that a declared type amounts to. `dynamic` gives the dim of each axis that has no size. */
export function factOfType(
  type: DeclaredType | undefined,
  dynamic: (name: string | undefined, axis: number) => D.Dim,
): Fact {
  if (!type?.kind || type.kind === "sparse") return {};
  const { kind, dtype, shape, element } = type;
  const sizeOf = (dim: DeclaredDim, axis: number) =>
    typeof dim.value === "number" && dim.value >= 0 ? dim.value : dynamic(dimName(dim), axis);
  if (kind === "tensor") return { kind, dtype, shape: shape?.map(sizeOf) };
  // Items may differ in size, which one symbol would deny. Files also declare shapes for them that the data belies.
  const inner = factOfType(element, () => D.fresh("unknown"));
  return { kind, dtype, element: inner.kind === "tensor" ? { ...inner, shape: undefined } : inner };
}

/** A declaration that is true of a fact. Only lone input symbols keep their names. */
export function typeOfFact(fact: Fact): DeclaredType | undefined {
  const { kind, dtype, shape, element } = fact;
  if (!kind) return undefined;
  const declare = (dim: D.Dim): DeclaredDim => {
    const symbol = D.asSymbol(dim);
    return { value: typeof dim === "number" ? dim : symbol?.kind === "input" ? symbol.name : undefined };
  };
  return { kind, dtype, shape: shape?.map(declare), element: element && typeOfFact(element) };
}
