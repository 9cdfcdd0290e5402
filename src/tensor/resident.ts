/** Tensors whose elements stay on a GPU. They cannot be read without waiting, so most code must never meet one. */
import { InputError } from "../errors.ts";
import { tensorFromBytes } from "./bytes.ts";
import type { DType } from "./dtype.ts";
import { isHalf } from "./halves.ts";
import { fixedBytes, LazyTensor } from "./lazy.ts";
import type { Shape } from "./shape.ts";
import { Tensor } from "./tensor.ts";
import type { Value } from "./value.ts";

/** Their memory is freed when the last holder has released them. They start with one holder. */
export interface DeviceElements {
  /** A new copy on the host, as ONNX's raw bytes. */
  read(): Promise<Uint8Array>;
  /** A buffer that starts with those bytes. */
  buffer(): GPUBuffer;
  retain(): void;
  release(): void;
}

export class ResidentTensor extends Tensor {
  constructor(
    dtype: DType,
    shape: Shape,
    readonly elements: DeviceElements,
  ) {
    super(dtype, shape, new Uint8Array(0));
    Object.defineProperty(this, "storage", {
      enumerable: false,
      get() {
        throw new InputError(`a tensor of ${this} is on the GPU, where only the webgpu engine can read it`);
      },
    });
  }

  /** It must not be changed while a run lasts, so it serves as its own copy. */
  override copy(): this {
    return this;
  }

  /** The same elements, with no hold of its own on them. */
  withShape(shape: Shape): ResidentTensor {
    return new ResidentTensor(this.dtype, shape, this.elements);
  }

  /** A new copy on the host. 16-bit floats are decoded only if they are read. */
  async onHost(): Promise<Tensor> {
    const { dtype, shape } = this;
    const bytes = await this.elements.read();
    return isHalf(dtype) ? new LazyTensor(dtype, shape, fixedBytes(bytes)) : tensorFromBytes(dtype, shape, bytes);
  }
}

export const isResident = (value: Value | undefined): value is ResidentTensor => value instanceof ResidentTensor;

/** The same values, with a copy on the host in place of each that is on a GPU. */
export const fetched = <Given extends Value | undefined>(values: readonly Given[]): Promise<(Given | Tensor)[]> =>
  Promise.all(values.map((value) => (isResident(value) ? value.onHost() : value)));
