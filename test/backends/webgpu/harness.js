/** Holds the WebGPU backend against the reference interpreter. */
import { expect } from "vitest";
import { GpuBackend } from "../../../src/backends/webgpu/backend.ts";
import { Gpu } from "../../../src/backends/webgpu/gpu.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { checkPlan } from "../../../src/plan/check.ts";
import { callsOf } from "../../../src/plan/plan.ts";
import { onBackend } from "../../../src/runtime/compile.ts";
import { assertClose } from "../../support/close.js";
import { gpu } from "../../support/gpu.js";

/** What every adapter has. */
export const PLAIN = { maxBindings: 8, hasHalves: false, hasSubgroups: false, hasByteDot: false };

/** WGSL lets an access out of bounds end the invocation. A software adapter goes on, so this drops the stores after one. */
const trapping = (code) => `${code
  .replace(/(buffer\d+_\d+)\[([^\]]+)\]/g, "$1[watched($2, arrayLength(&$1))]")
  .replace(/fn put\d+\(.*?\{/g, "$& if (hasTrapped) { return; }")}
var<private> hasTrapped = false;
fn watched(i: i32, count: u32) -> i32 { hasTrapped |= u32(i) >= count; return i; }`;

const strictDevice =
  gpu &&
  new Proxy(gpu.device, {
    get(device, key) {
      if (key === "createShaderModule") return (module) => device[key]({ ...module, code: trapping(module.code) });
      return typeof device[key] === "function" ? device[key].bind(device) : device[key];
    },
  });

/** A backend that assumes less of the adapter than it has, as `limits` says. */
export const backendWith = (limits = {}) =>
  new GpuBackend(new Gpu(strictDevice, gpu.api, { ...gpu.target, ...limits }));

/**
 * Runs a model on each list of inputs, and compares the results with the reference's. No node may be left to the CPU.
 * Returns the names of the kernels of the last run's program.
 */
export async function expectLikeReference(model, runs, { limits, ...tolerance } = {}) {
  const { runnable, variants, engine } = await onBackend(model, () => backendWith(limits));
  try {
    for (const inputs of runs) {
      const results = await runnable.run(inputs);
      const plan = variants.planFor(inputs);
      checkPlan(plan);
      expect(callsOf(plan).flatMap(({ reason }) => reason ?? [])).toEqual([]);
      for (const [slot, wanted] of interpret(model, inputs).entries()) assertClose(results[slot], wanted, tolerance);
    }
    return callsOf(engine.programOf(variants.planFor(runs.at(-1))).outline).flatMap(({ name }) => name ?? []);
  } finally {
    runnable.release();
  }
}
