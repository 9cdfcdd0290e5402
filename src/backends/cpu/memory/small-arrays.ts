/**
 * V8 keeps a typed array of up to 64 bytes inside its heap, and moves it out when its bytes are asked for. That takes
 * longer than a small kernel, so the elements of such an array go to and from a device through one that lies outside.
 */
import { type DType, type Storage, storageClass } from "../../../tensor/dtype.ts";
import { range } from "../../../tensor/shape.ts";
import type { Device } from "../contract.ts";

export const SMALL_BYTES = 64;

type TypedStorage = Exclude<Storage, string[]>;

const staging = new ArrayBuffer(SMALL_BYTES);

/** The first bytes of the staging area, by their count. */
const BYTES = range(SMALL_BYTES + 1).map((count) => new Uint8Array(staging, 0, count));

const views = new Map<DType, TypedStorage>();

function stagingFor(dtype: DType): TypedStorage {
  const view =
    views.get(dtype) ?? new (storageClass(dtype))(staging, 0, SMALL_BYTES / storageClass(dtype).BYTES_PER_ELEMENT);
  views.set(dtype, view);
  return view;
}

/** The bytes of a small array. They are valid until the next call of either function. */
export function stagedBytes(dtype: DType, elements: TypedStorage): Uint8Array {
  (stagingFor(dtype) as Uint8Array).set(elements as Uint8Array);
  return BYTES[elements.byteLength];
}

export function readSmall(device: Device, address: number, dtype: DType, count: number): TypedStorage {
  const view = stagingFor(dtype);
  device.read(address, BYTES[count * view.BYTES_PER_ELEMENT]);
  return view.slice(0, count);
}
