/** Posts values to another thread. Large arrays are transferred, but never one that a caller holds. */
import { type DType, storageClass } from "../../tensor/dtype.ts";
import { fixedBytes, LazyTensor } from "../../tensor/lazy.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";

interface TensorType {
  readonly dtype: DType;
  readonly shape: Shape;
}

export type PostedValue =
  | (TensorType & { readonly kind: "tensor"; readonly elements: ArrayBuffer | string[] })
  | (TensorType & { readonly kind: "lazy"; readonly bytes: ArrayBuffer })
  | { readonly kind: "sequence"; readonly dtype?: DType; readonly items: readonly PostedValue[] }
  | { readonly kind: "optional"; readonly value?: PostedValue }
  | { readonly kind: "map"; readonly keys: PostedValue; readonly values: PostedValue };

/** A feed that the worker has already. */
export interface KeptFeed {
  readonly kind: "kept";
  readonly id: number;
}

/** An output that the worker keeps. If it `continues` the feed in a slot, `bytes` has only the entries that are new. */
export interface KeptOutput extends TensorType, KeptFeed {
  readonly bytes: ArrayBuffer;
  readonly continues?: { readonly slot: number; readonly axis: number };
}

/** A smaller buffer is copied sooner than it is transferred. */
const LEAST_TRANSFERRED_BYTES = 4096;

/** Makes the parts of one message, and lists the buffers to transfer with it. */
export class Packer {
  private readonly buffers = new Set<ArrayBuffer>();

  /** With "moves", the caller gives up the memory of all that it packs. */
  constructor(private readonly mode: "copies" | "moves") {}

  get transfer(): ArrayBuffer[] {
    return [...this.buffers];
  }

  /** A buffer that holds just these bytes. */
  buffer({ buffer, byteOffset, byteLength }: ArrayBufferView): ArrayBuffer {
    const canMove = this.mode === "moves" && buffer instanceof ArrayBuffer && byteLength === buffer.byteLength;
    const packed = canMove ? buffer : new Uint8Array(buffer, byteOffset, byteLength).slice().buffer;
    if (byteLength >= LEAST_TRANSFERRED_BYTES) this.buffers.add(packed);
    return packed;
  }

  value(value: Value): PostedValue {
    if (value instanceof Tensor) return this.tensor(value);
    if (value.kind === "optional") return { kind: "optional", value: value.value && this.value(value.value) };
    if (value.kind === "map") return { kind: "map", keys: this.tensor(value.keys), values: this.tensor(value.values) };
    return { kind: "sequence", dtype: value.dtype, items: value.items.map((item) => this.value(item)) };
  }

  private tensor(tensor: Tensor): PostedValue {
    const { dtype } = tensor;
    const shape = [...tensor.shape];
    const source = LazyTensor.sourceOf(tensor);
    if (source) {
      // A source may share its bytes with others, so they are never moved.
      const bytes = source.bytes();
      return { kind: "lazy", dtype, shape, bytes: this.buffer(this.mode === "moves" ? bytes.slice() : bytes) };
    }
    const { data } = tensor;
    return { kind: "tensor", dtype, shape, elements: Array.isArray(data) ? [...data] : this.buffer(data) };
  }
}

export function unpackValue(posted: PostedValue): Value {
  switch (posted.kind) {
    case "tensor": {
      const { dtype, shape, elements } = posted;
      if (Array.isArray(elements)) return new Tensor(dtype, shape, elements);
      const Native = storageClass(dtype);
      return new Tensor(dtype, shape, new Native(elements, 0, elements.byteLength / Native.BYTES_PER_ELEMENT));
    }
    case "lazy":
      return new LazyTensor(posted.dtype, posted.shape, fixedBytes(new Uint8Array(posted.bytes)));
    case "sequence":
      return { kind: "sequence", dtype: posted.dtype, items: posted.items.map(unpackValue) };
    case "optional":
      return { kind: "optional", value: posted.value && unpackValue(posted.value) };
    case "map":
      return { kind: "map", keys: unpackValue(posted.keys) as Tensor, values: unpackValue(posted.values) as Tensor };
  }
}
