/** A WebGPU device, with what tgc needs to know of it and of its failures. */
import { host } from "#host";
import { UnsupportedError } from "../../errors.ts";
import { type Target, VECTOR_BYTES } from "./target.ts";

/** The values of `GPUBufferUsage`, which is no global where Dawn comes from a package. */
export const USAGE = { mapRead: 1, copySource: 4, copyTarget: 8, uniform: 64, storage: 128 } as const;

const FEATURES: readonly GPUFeatureName[] = ["shader-f16", "subgroups"];

/** A device has only the default limits, unless it asks for the adapter's. */
const LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxComputeWorkgroupsPerDimension",
] as const;

/** Kernels count bytes and elements in an i32. */
const MAX_BINDING_BYTES = 2 ** 31;

function targetOf({ limits, features }: GPUDevice, api: GPU | undefined): Target {
  const bytes = Math.min(limits.maxStorageBufferBindingSize, limits.maxBufferSize, MAX_BINDING_BYTES);
  return {
    maxBindings: limits.maxStorageBuffersPerShaderStage,
    maxBindingBytes: bytes - (bytes % VECTOR_BYTES),
    maxWorkgroups: limits.maxComputeWorkgroupsPerDimension,
    hasHalves: features.has("shader-f16"),
    hasSubgroups: features.has("subgroups"),
    hasByteDot: api?.wgslLanguageFeatures?.has("packed_4x8_integer_dot_product") ?? false,
  };
}

export class Gpu {
  /** Set once the device is lost. */
  loss?: UnsupportedError;

  /** Dawn's binding frees the device's instance with `api`, so that is kept. */
  constructor(
    readonly device: GPUDevice,
    readonly api?: GPU,
    readonly target = targetOf(device, api),
  ) {
    void device.lost.then(({ message }) => {
      this.loss = new UnsupportedError(`the GPU's device was lost, so create the session again: ${message}`);
    });
  }

  /**
   * WebGPU throws nothing when a call fails, and skips all work that depends on it. So every call to the device is made
   * within this, which adds to `reports` a promise of the failure, if there was one.
   */
  watch<T>(reports: Promise<Error | undefined>[], calls: (device: GPUDevice) => T): T {
    const { device } = this;
    device.pushErrorScope("validation");
    device.pushErrorScope("out-of-memory");
    try {
      return calls(device);
    } finally {
      reports.push(failureOf(device.popErrorScope(), device.popErrorScope()));
    }
  }
}

async function failureOf(...scopes: Promise<GPUError | null>[]): Promise<Error | undefined> {
  // A lost device may reject these. The read-back that follows reports that.
  const [memory, validation] = await Promise.all(scopes.map((scope) => scope.catch(() => null)));
  if (memory) return new UnsupportedError(`the GPU has run out of memory: ${memory.message}`);
  return validation ? new Error(`WebGPU refused a call: ${validation.message}`) : undefined;
}

async function requestGpu(): Promise<Gpu> {
  const api = host.webGpu();
  const adapter = await api.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new UnsupportedError("WebGPU has no adapter on this system: use the wasm engine");
  const device = await adapter.requestDevice({
    requiredFeatures: FEATURES.filter((feature) => adapter.features.has(feature)),
    requiredLimits: Object.fromEntries(LIMITS.map((name) => [name, adapter.limits[name]])),
  });
  return new Gpu(device, api);
}

let shared: Promise<Gpu> | undefined;

/** The device that all sessions share, so that one's outputs can be another's inputs. A lost one is replaced. */
export function sharedGpu(): Promise<Gpu> {
  const kept = shared?.then((gpu) => (gpu.loss ? requestGpu() : gpu), requestGpu);
  shared = kept ?? requestGpu();
  return shared;
}
