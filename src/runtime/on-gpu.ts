/** The webgpu engine. Only a session that asks for it loads this module, and the backend with it. */
import { GpuBackend } from "../backends/webgpu/backend.ts";
import { type Gpu, gpuFor } from "../backends/webgpu/gpu.ts";
import { uploaded } from "../backends/webgpu/memory/gpu-elements.ts";
import { storageOf } from "../backends/webgpu/target.ts";
import { MAX_VALUES } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { keepAll } from "../host/host.ts";
import { type NodeCall, nodeOf } from "../plan/plan.ts";
import type { InputValues } from "../plan/sizes.ts";
import { isFloat } from "../tensor/dtype.ts";
import { isResident, type ResidentTensor } from "../tensor/resident.ts";
import { Tensor } from "../tensor/tensor.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import { type Compiled, onBackend } from "./compile.ts";
import { dataFilesOf } from "./files.ts";
import { NodeKernels } from "./node-kernels.ts";
import type { Runnable } from "./session.ts";

export { gpuFor } from "../backends/webgpu/gpu.ts";
export { tensorInBuffer, writeToBuffer } from "../backends/webgpu/memory/gpu-elements.ts";

export interface GpuOptions {
  /** Gives the device. By default it is the one that all sessions share. */
  acquire?(): Promise<Gpu>;
  /** Whether an output is given as a `ResidentTensor`. */
  staysOnGpu?(output: string): boolean;
}

/** The host reads a few integers to choose a branch or a size, and converts a type that buffers hold in another. */
const isNeededOnHost = (value: Value | undefined): value is ResidentTensor =>
  isResident(value) &&
  ((!isFloat(value.dtype) && value.size <= MAX_VALUES) || storageOf(value.dtype, "input") !== value.dtype);

/** The other inputs are copied, as the caller may change them in the meantime. */
const withNeededOnHost = (inputs: InputValues) =>
  Promise.all(inputs.map((value) => (isNeededOnHost(value) ? value.onHost() : value && copyValue(value))));

/** Puts each input and output where it belongs. The caller holds the inputs that are on the GPU until the run is over. */
class GpuRunnable implements Runnable {
  readonly engine = "webgpu";
  /** Settles when all the runs so far are over. */
  private running: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly gpu: Gpu,
    private readonly inner: Runnable,
    private readonly staysOnGpu: (output: number) => boolean,
    private readonly releaseRest: () => void,
  ) {}

  readonly run = (inputs: InputValues): Promise<Value[]> => {
    const outputs = this.runAndPlace(inputs);
    this.running = Promise.allSettled([this.running, outputs]).then(() => {});
    return outputs;
  };

  /** The runs under way still finish. */
  readonly release = (): void => {
    void this.running.then(() => this.inner.release()).then(this.releaseRest);
  };

  private async runAndPlace(inputs: InputValues): Promise<Value[]> {
    const outputs = await this.inner.run(inputs.some(isNeededOnHost) ? await withNeededOnHost(inputs) : inputs);
    const seen = new Set(inputs);
    const placed = outputs.map((value, slot) => {
      const isOwn = isResident(value) && !seen.has(value);
      seen.add(value);
      return isOwn ? value : this.copyFor(slot, value);
    });
    return Promise.all(placed);
  }

  /** Places an output that the host has made, or that is the very tensor of an input or of another output. */
  private async copyFor(slot: number, value: Value): Promise<Value> {
    const onHost = isResident(value) ? await value.onHost() : value;
    const goesToGpu = this.staysOnGpu(slot) && onHost instanceof Tensor && onHost.dtype !== "string";
    return goesToGpu ? uploaded(this.gpu, onHost) : onHost;
  }
}

/** Without an adapter, the model is not even loaded. The result keeps its data files as they are now, until it is released. */
export async function compileOnGpu(load: () => Promise<Model>, options: GpuOptions = {}): Promise<Compiled> {
  const gpu = await (options.acquire ?? gpuFor)();
  const model = await load();
  const names = model.outputs.map(({ name }) => name);
  const staysOnGpu = (slot: number) => options.staysOnGpu?.(names[slot]) ?? false;
  const releaseFiles = keepAll(dataFilesOf(model));
  const cpu = new NodeKernels();
  const onCpu = (call: NodeCall) => (inputs: InputValues) =>
    cpu.run(call.graph, nodeOf(call), inputs as (Tensor | undefined)[], []);
  const releaseRest = () => {
    cpu.release();
    releaseFiles();
  };
  try {
    const parts = await onBackend(model, () => new GpuBackend(gpu, staysOnGpu), { onCpu });
    return { ...parts, runnable: new GpuRunnable(gpu, parts.runnable, staysOnGpu, releaseRest) };
  } catch (error) {
    releaseFiles();
    throw error;
  }
}
