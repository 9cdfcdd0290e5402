import { checkPlan } from "../../src/plan/check.ts";
import { compile, compileParts } from "../../src/runtime/compile.ts";
import { arrangeFeeds } from "../../src/runtime/feeds.ts";
import { Session } from "../../src/runtime/session.ts";
import { assertClose } from "./close.js";

/**
 * A session whose plans are checked. `steps` gets the name of each kernel that has work in a run, and
 * "interpret" for each node that runs without one.
 */
export function watching(parts) {
  const steps = [];
  parts.engine.watcher = {
    begin() {},
    end(call, flops) {
      if (call.graph) steps.push(call.lacksKernel ? "cpu" : "interpret");
      else if (call.name && flops !== undefined) steps.push(call.name);
    },
  };
  const session = new Session(parts.ports, parts.runnable);
  const run = async (feeds) => {
    const outputs = await session.run(feeds);
    checkPlan(parts.variants.planFor(arrangeFeeds(session.inputs, feeds)));
    return outputs;
  };
  return { session, run, steps };
}

export const watchedSession = (model, engine = "wasm", threads = 1) =>
  watching(compileParts(model, { engine, threads }));

/** Holds a model's outputs against the reference, and gives the steps of the run. */
export async function stepsOfRun(model, feeds, tolerance = { atol: 1e-5 }) {
  const { session, run, steps } = watchedSession(model);
  const reference = await compile(model, { engine: "reference" });
  const [actual, expected] = [await run(feeds), await reference.run(feeds)];
  for (const name of session.outputNames) assertClose(actual[name], expected[name], tolerance);
  session.release();
  return steps;
}
