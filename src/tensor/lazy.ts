/**
 * Tensors whose elements are fetched when they are first read. Until then nobody can have changed them, so a backend
 * that is fed one can use the copy that it already holds, or take the bytes without decoding them.
 */
import { present } from "../errors.ts";
import { tensorFromBytes } from "./bytes.ts";
import type { DType, Storage } from "./dtype.ts";
import type { Shape } from "./shape.ts";
import { Tensor } from "./tensor.ts";

/** Where the elements of a lazy tensor wait. */
export interface ElementSource {
  /** The elements in row-major order, as ONNX's raw bytes. */
  bytes(): Uint8Array;
  /** Whether `bytes` gives the same elements every time. It does not where they belong to the caller. */
  readonly isFixed: boolean;
  /**
   * Only a cache has this. If its elements are known to be those of `earlier` with more entries along one axis, it gives
   * that axis, and the bytes of those entries alone. These bytes, and those of `bytes`, are new on each call.
   */
  entriesAfter?(earlier: ElementSource): { readonly axis: number; readonly bytes: Uint8Array } | undefined;
  /** Whether `bytes` is new on each call, and there is no `release`. Several tensors may then wait on it. */
  readonly isShareable?: boolean;
  /** Called once, when the tensor no longer needs its source. */
  release?(): void;
}

/** The method that gives Node's `console.log` a stand-in. Without one, it would print "[Getter]" for the elements. */
export const INSPECT = Symbol.for("nodejs.util.inspect.custom");

const NO_ELEMENTS = new Uint8Array(0);

export class LazyTensor extends Tensor {
  #source?: ElementSource;
  #elements?: Storage;

  constructor(dtype: DType, shape: Shape, source: ElementSource) {
    super(dtype, shape, NO_ELEMENTS);
    this.#source = source;
    // `storage` stays a property of the tensor, so that `structuredClone` and deep comparisons find the elements.
    Object.defineProperty(this, "storage", { get: () => this.#fetch() });
  }

  #fetch(): Storage {
    this.#elements ??= tensorFromBytes(this.dtype, this.shape, present(this.#source).bytes()).storage;
    LazyTensor.discard(this);
    return this.#elements;
  }

  /** The source of a lazy tensor whose elements have not been read. */
  static sourceOf(tensor: Tensor): ElementSource | undefined {
    return #source in tensor ? tensor.#source : undefined;
  }

  /** Says that nobody will read a tensor any more. */
  static discard(tensor: Tensor): void {
    if (!(#source in tensor)) return;
    tensor.#source?.release?.();
    tensor.#source = undefined;
  }

  override copy(): Tensor {
    return this.#source?.isShareable ? new LazyTensor(this.dtype, this.shape, this.#source) : super.copy();
  }

  [INSPECT](): Tensor {
    return new Tensor(this.dtype, this.shape, this.storage);
  }
}

/** Bytes that nobody else holds. */
export const fixedBytes = (bytes: Uint8Array): ElementSource => ({ bytes: () => bytes, isFixed: true });
