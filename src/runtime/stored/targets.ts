/** An executable suits one kind of device. A target names that kind, and makes such a device. */
import type { Device } from "../../backends/cpu/contract.ts";
import { createNativeDevice } from "../../backends/cpu/native/device.ts";
import { instructionSets } from "../../backends/cpu/native/flavours.ts";
import { createWasmDevice } from "../../backends/cpu/wasm/device.ts";
import { hasFusedMultiplyAdd } from "../../backends/cpu/wasm/relaxed.ts";
import type { KernelOptions } from "../options.ts";

export interface StoredTarget {
  /** An instruction set, or "wasm" with the features of it that this host has. */
  readonly name: string;
  /** Kernels for one thread have larger tasks than those for several. On wasm, their memory is not shared either. */
  readonly isSerial: boolean;
  createDevice(): Device;
}

export const nativeTarget = (name: string, { threads, flushSubnormals }: KernelOptions): StoredTarget => ({
  name,
  isSerial: threads === 1,
  createDevice: () => createNativeDevice({ threads, flushSubnormals, flavour: instructionSets()[name] }),
});

let wasmName: string | undefined;

function nameOfWasm(): string {
  const device = createWasmDevice();
  device.release();
  return ["wasm", hasFusedMultiplyAdd() && "fma", device.target.hasSmallDot && "dot"].filter(Boolean).join("+");
}

export function wasmTarget({ threads }: KernelOptions): StoredTarget {
  wasmName ??= nameOfWasm();
  return { name: wasmName, isSerial: threads === 1, createDevice: () => createWasmDevice({ threads }) };
}
