import type { FileRanges } from "../host/host.ts";
import { tensorFromBytes, tensorToBytes } from "./bytes.ts";
import { byteLengthOf, type DType } from "./dtype.ts";
import { type Shape, sameShape, sizeOf } from "./shape.ts";
import type { Tensor } from "./tensor.ts";

/** Reads part of a weight's bytes. The result is not to be written to: it may be a view, or lie in `spare`. */
export type ByteSource = (offset: number, length: number, spare?: Uint8Array) => Uint8Array;

/** Where bytes lie in a file. */
export interface FilePosition {
  readonly path: string;
  readonly offset: number;
  /** The file, if the weight is read from it on demand. */
  readonly file?: FileRanges;
}

/** Weights of up to this many elements stay decoded. Larger ones are read or computed on each use. */
const KEPT_ELEMENTS = 4096;

/** Bytes that are read at a time, by default. */
const CHUNK = 1 << 20;

/** A constant tensor whose contents are fetched only when needed: a range of a file, a tensor, or a recipe. */
export class Weight {
  readonly size: number;
  protected kept?: Tensor;

  protected constructor(
    readonly dtype: DType,
    readonly shape: Shape,
    private readonly source: { bytes: ByteSource; place?: FilePosition } | { recipe: () => Tensor },
  ) {
    this.size = sizeOf(shape);
  }

  static of(tensor: Tensor): Weight {
    const weight = new Weight(tensor.dtype, tensor.shape, { recipe: () => tensor });
    weight.kept = tensor;
    return weight;
  }

  /** Contents in ONNX's raw layout, somewhere in memory or in a file. */
  static ofBytes(dtype: DType, shape: Shape, bytes: ByteSource, place?: FilePosition): Weight {
    return new Weight(dtype, shape, { bytes, place });
  }

  /** Contents that are computed when they are written or packed, so that folding holds no large tensor. */
  static ofRecipe(dtype: DType, shape: Shape, recipe: () => Tensor): Weight {
    return new Weight(dtype, shape, { recipe });
  }

  /** Bytes in a file; 0 for strings. */
  get byteLength(): number {
    return byteLengthOf(this.dtype, this.size);
  }

  /** Whether a part can be read without computing the whole. */
  get isStored(): boolean {
    return "bytes" in this.source;
  }

  /** An object that is the same for a weight and its reshaped forms, as they have the same bytes. */
  get contents(): object {
    return this.source;
  }

  get place(): FilePosition | undefined {
    return "bytes" in this.source ? this.source.place : undefined;
  }

  read(offset = 0, length = this.byteLength - offset, spare?: Uint8Array): Uint8Array {
    if ("bytes" in this.source) return this.source.bytes(offset, length, spare);
    return tensorToBytes(this.tensor()).subarray(offset, offset + length);
  }

  /** For reading several parts. `read` computes a recipe anew each time, whereas this computes it once. */
  reader(): (offset: number, length: number) => Uint8Array {
    if (this.isStored) return (offset, length) => this.read(offset, length);
    const whole = this.read();
    return (offset, length) => whole.subarray(offset, offset + length);
  }

  /**
   * The bytes in order, at most `size` at a time. Each chunk may lie in `spare`, and then lasts only until the next.
   * A weight that has to be computed comes as one chunk.
   */
  *chunks(size = CHUNK, spare?: Uint8Array): Generator<Uint8Array> {
    if (!this.isStored) {
      yield this.read();
      return;
    }
    for (let offset = 0; offset < this.byteLength; offset += size) {
      yield this.read(offset, Math.min(size, this.byteLength - offset), spare);
    }
  }

  tensor(): Tensor {
    if (this.kept) return this.kept;
    const { source, dtype, shape } = this;
    const made = "bytes" in source ? tensorFromBytes(dtype, shape, this.read()) : source.recipe();
    const tensor = sameShape(made.shape, shape) ? made : made.reshape(shape);
    if (this.size <= KEPT_ELEMENTS) this.kept = tensor;
    return tensor;
  }

  /** The same elements under another shape. */
  reshape(shape: Shape): Weight {
    return this.kept && !this.isStored
      ? Weight.of(this.kept.reshape(shape))
      : new Weight(this.dtype, shape, this.source);
  }

  /** Equality bit for bit, so 0 and -0 differ and a NaN equals itself. */
  equals(other: Weight): boolean {
    if (this === other) return true;
    if (this.dtype !== other.dtype || !sameShape(this.shape, other.shape)) return false;
    if (this.dtype === "string") {
      const theirs = other.tensor().data;
      return Array.from<unknown>(this.tensor().data).every((text, i) => text === theirs[i]);
    }
    const readOther = other.reader();
    let offset = 0;
    for (const ours of this.chunks()) {
      const theirs = readOther(offset, ours.length);
      for (let i = 0; i < ours.length; i++) if (ours[i] !== theirs[i]) return false;
      offset += ours.length;
    }
    return true;
  }
}
