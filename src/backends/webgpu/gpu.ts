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

/** How the first session picks its device. */
export interface GpuChoice extends GPURequestAdapterOptions {
  readonly adapter?: GPUAdapter;
  readonly device?: GPUDevice;
}

async function requestGpu({ adapter: given, powerPreference, forceFallbackAdapter }: GpuChoice): Promise<Gpu> {
  const api = host.webGpu();
  const preferences = {
    powerPreference: powerPreference ?? "high-performance",
    forceFallbackAdapter: forceFallbackAdapter ?? false,
  };
  const adapter = given ?? (await api.requestAdapter(preferences));
  if (!adapter) throw new UnsupportedError("WebGPU has no adapter on this system: use the wasm engine");
  const requiredFeatures = FEATURES.filter((feature) => adapter.features.has(feature));
  const requiredLimits = Object.fromEntries(LIMITS.map((name) => [name, adapter.limits[name]]));
  const device = await adapter.requestDevice({ requiredFeatures, requiredLimits }).catch((cause: Error) => {
    throw new UnsupportedError(`WebGPU's adapter gives no device: ${cause.message}`, { cause });
  });
  return gpuOf(device, api);
}

const known = new WeakMap<GPUDevice, Gpu>();

export function gpuOf(device: GPUDevice, api: GPU | undefined = globalThis.navigator?.gpu): Gpu {
  const gpu = known.get(device) ?? new Gpu(device, api);
  known.set(device, gpu);
  return gpu;
}

let shared: Promise<Gpu> | undefined;

/**
 * The chosen device, or else the one that all sessions share, so that one's outputs can be another's inputs. That one is
 * replaced if it has been lost.
 */
export async function gpuFor(choice: GpuChoice = {}): Promise<Gpu> {
  if (choice.device) return gpuOf(choice.device);
  // An adapter gives only one device.
  const again = () => requestGpu({ ...choice, adapter: undefined });
  shared =
    shared?.then(
      (gpu) => (gpu.loss ? again() : gpu),
      () => requestGpu(choice),
    ) ?? requestGpu(choice);
  return shared;
}
