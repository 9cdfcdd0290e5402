/** The tests of the webgpu engine run on whatever adapter Dawn finds, and are skipped if there is none. */
import { gpuFor } from "../../src/backends/webgpu/gpu.ts";

/** `.ci/run` sets NEEDS_GPU, so that no test is skipped there unnoticed. */
export const gpu = await gpuFor().catch((error) => {
  if (process.env.NEEDS_GPU) throw error;
});

/** The share of random cases that run on the webgpu engine. WEBGPU=90 gives it most of them. */
export const GPU_PERCENT = gpu ? Number(process.env.WEBGPU ?? 2) : 0;
