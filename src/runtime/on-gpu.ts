/** The webgpu engine. Only a session that asks for it loads this module, and the backend with it. */
import { GpuBackend } from "../backends/webgpu/backend.ts";
import { sharedGpu } from "../backends/webgpu/gpu.ts";
import type { Model } from "../graph/model.ts";
import { keepAll } from "../host/host.ts";
import type { InputValues } from "../plan/sizes.ts";
import { type Compiled, onBackend } from "./compile.ts";
import { dataFilesOf } from "./files.ts";

/** Without an adapter, the model is not even loaded. The result keeps its data files as they are now, until it is released. */
export async function compileOnGpu(load: () => Promise<Model>): Promise<Compiled> {
  const gpu = await sharedGpu();
  const model = await load();
  const releaseFiles = keepAll(dataFilesOf(model));
  try {
    const parts = await onBackend(model, () => new GpuBackend(gpu));
    /** Settles when all the runs so far are over. */
    let running: Promise<unknown> = Promise.resolve();
    const run = (inputs: InputValues) => {
      const outputs = parts.runnable.run(inputs);
      if (outputs instanceof Promise) running = outputs.then(ignore, ignore);
      return outputs;
    };
    const release = () => void running.then(parts.runnable.release).then(releaseFiles);
    return { ...parts, runnable: { engine: "webgpu", run, release } };
  } catch (error) {
    releaseFiles();
    throw error;
  }
}

function ignore(): void {}
