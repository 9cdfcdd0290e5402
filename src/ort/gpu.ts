/** onnxruntime's tensors on a GPU, and `env.webgpu`. The engine itself is loaded only when one of them is used. */
import { env, type InferenceSession, Tensor as OrtTensor } from "onnxruntime-common";
import type { Gpu } from "../backends/webgpu/gpu.ts";
import { InputError, present, quote } from "../errors.ts";
import type * as Engine from "../runtime/on-gpu.ts";
import type { ResidentTensor } from "../tensor/resident.ts";
import { sameShape, sizeOf } from "../tensor/shape.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { ortDataOf } from "./results.ts";
import { requireOrtType, shapeOfFeed } from "./tensors.ts";

type Options = InferenceSession.SessionOptions;

const loadEngine = () => import("../runtime/on-gpu.ts");

/** The device that the user has set, and the one that sessions share otherwise. */
let given: GPUDevice | undefined;
let shared: Gpu | undefined;

async function sharedGpu(): Promise<Gpu> {
  const { adapter, powerPreference, forceFallbackAdapter } = env.webgpu;
  shared = await (await loadEngine()).gpuFor({ adapter, powerPreference, forceFallbackAdapter });
  return shared;
}

function requireDevice(device: GPUDevice | undefined, what: string): GPUDevice | undefined {
  if (device === undefined || typeof device?.createBuffer === "function") return device;
  throw new InputError(`${what} must be a GPUDevice, and a session in a worker cannot be given one`);
}

/** `env.webgpu.device` is a promise until there is a device. From then on it is the device, as in onnxruntime-web. */
export function offerDevice(): void {
  const earlier = Object.getOwnPropertyDescriptor(env.webgpu, "device");
  // Another copy of tgc, or onnxruntime-web, has defined it.
  if (earlier && !earlier.writable) return;
  given = earlier?.value;
  Object.defineProperty(env.webgpu, "device", {
    configurable: true,
    // Copying or printing `env` must not ask for a device.
    enumerable: false,
    get: () => given ?? (shared && !shared.loss ? shared.device : sharedGpu().then(({ device }) => device)),
    set(device: GPUDevice | undefined) {
      given = requireDevice(device, "env.webgpu.device");
    },
  });
}

/** A session's way to the GPU. */
export class GpuPort {
  readonly options: Engine.GpuOptions;
  private gpu?: Gpu;

  private constructor(
    private readonly engine: typeof Engine,
    { executionProviders = [], preferredOutputLocation: location }: Options,
  ) {
    const providers = executionProviders as readonly (string | { name: string; device?: GPUDevice })[];
    const [own] = providers.flatMap((one) => (typeof one === "object" && one.name === "webgpu" && one.device) || []);
    const device = requireDevice(own, 'the device of the provider "webgpu"') ?? given;
    this.options = {
      acquire: async () => {
        this.gpu = await (device ? engine.gpuFor({ device }) : sharedGpu());
        return this.gpu;
      },
      staysOnGpu: (name) => (typeof location === "object" ? location[name] : location) === "gpu-buffer",
    };
  }

  static async open(options: Options): Promise<GpuPort> {
    return new GpuPort(await loadEngine(), options);
  }

  /** `what` names a tensor in a GPUBuffer of the user's. */
  static required(port: GpuPort | undefined, what: string): GpuPort {
    if (port?.gpu) return port;
    throw new InputError(`${what} is in a GPUBuffer, but this session is not on the provider "webgpu"`);
  }

  tensorIn(feed: OrtTensor, isScalar: boolean): ResidentTensor {
    return this.engine.tensorInBuffer(present(this.gpu), feed.gpuBuffer, feed.type, [...shapeOfFeed(feed, isScalar)]);
  }

  write(buffer: GPUBuffer, tensor: Tensor): Promise<void> {
    return this.engine.writeToBuffer(present(this.gpu), buffer, tensor);
  }
}

export const isOnGpu = (tensor: OrtTensor): boolean => tensor?.location === "gpu-buffer";

/** tgc's tensor behind each result that has stayed on the GPU. */
const RESIDENT = Symbol("resident");

type GpuResult = OrtTensor & { readonly [RESIDENT]?: { readonly tensor: ResidentTensor } };

/** tgc's tensor for a feed that `isOnGpu`. */
export function residentOf(name: string, feed: GpuResult, isScalar: boolean, port?: GpuPort): ResidentTensor {
  const own = feed[RESIDENT]?.tensor;
  if (!own) return GpuPort.required(port, `the feed ${quote(name)}`).tensorIn(feed, isScalar);
  const shape = shapeOfFeed(feed, isScalar);
  if (sizeOf(shape) !== own.size)
    throw new InputError(`the dims of the feed ${quote(name)} do not fit its ${own.size} elements`);
  // A library may give a tensor other dims.
  return sameShape(shape, own.shape) ? own : own.withShape([...shape]);
}

/** Sets the fields that the class's constructor would. The buffer is made only if the caller asks for it. */
export function ortTensorOnGpu(name: string, tensor: ResidentTensor): OrtTensor {
  requireOrtType(name, tensor);
  const { dtype: type, shape, size, elements } = tensor;
  const result = Object.assign(Object.create(OrtTensor.prototype), {
    dataLocation: "gpu-buffer",
    type,
    dims: [...shape],
    size,
    downloader: async () => ortDataOf(await tensor.onHost()),
    disposer: () => elements.release(),
  });
  Object.defineProperty(result, "gpuBufferData", { get: () => elements.buffer(), set() {} });
  // Frameworks that wrap their state in proxies leave a sealed object alone.
  return Object.defineProperty(result, RESIDENT, { value: Object.seal({ tensor }) });
}
