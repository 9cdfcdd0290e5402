/** Tensors whose elements stay on a GPU. They cannot be read without waiting, so most code must never meet one. */
import { InputError } from "../errors.ts";
import type { DType } from "./dtype.ts";
import type { Shape } from "./shape.ts";
import { Tensor } from "./tensor.ts";
import type { Value } from "./value.ts";

/** They never change, and their memory is freed when the last holder has released them. They start with one holder. */
export interface DeviceElements {
  /** A new copy on the host. */
  read(): Promise<Tensor>;
  /** A buffer that starts with the elements, as ONNX's raw bytes. */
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

  /** Nobody can change it, so it serves as its own copy. */
  override copy(): this {
    return this;
  }
}

export const isResident = (value: Value | undefined): value is ResidentTensor => value instanceof ResidentTensor;

/** The same values, with a copy on the host in place of each that is on a GPU. */
export const fetched = <Given extends Value | undefined>(values: readonly Given[]): Promise<(Given | Tensor)[]> =>
  Promise.all(values.map((value) => (isResident(value) ? value.elements.read() : value)));
