/** The nodes that the kernel engines leave to the interpreter. The plan tells, so no device is made and no weight packed. */
import { analyseForRunning, rewriteForRunning } from "../../passes/runtime/pipeline.ts";
import { cpuCapabilities } from "../backends/cpu/capabilities.ts";
import { WASM_TARGET } from "../backends/cpu/wasm/device.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { detachedBody } from "../lower/bodies.ts";
import { lower } from "../lower/lower.ts";
import { callsOf, nodeOf, type Plan } from "../plan/plan.ts";
import type { PatchListener } from "../rewrite/driver.ts";

/** One plan for every way that the model's Ifs can go, where a session would have a variant for each. It changes the model. */
export function wholePlan(model: Model, onPatch?: PatchListener): Plan {
  rewriteForRunning(model, analyseForRunning(model), false, onPatch);
  // Both engines have the same kernels.
  return lower(model, cpuCapabilities(WASM_TARGET), (body) => {
    if (body.contradiction !== undefined) return undefined;
    const { graph, captures } = detachedBody(body, model.functions);
    return { plan: wholePlan(graph, onPatch), captures };
  });
}

function interpretedIn(plan: Plan): Node[] {
  return callsOf(plan).flatMap((call) => {
    if (!("graph" in call)) return [];
    if (call.bodies.length > 0) return call.bodies.flatMap((body) => (body ? interpretedIn(body.plan) : []));
    // What follows a value of unknown rank is lowered anew when the model runs, so nothing can be said of it here.
    const isSettled = call.graph.inputs.every(({ outlet }) => call.graph.fact(outlet).shape);
    return isSettled && !call.dependsOnSizesOnly ? [nodeOf(call)] : [];
  });
}

export const interpretedNodes = (model: Model): Node[] => interpretedIn(wholePlan(model.clone().compact()));
