import { compile, compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { assertClose } from "./close.js";

/** Holds a model's outputs against the reference. Gives the names of the kernels that ran, and "interpret" for others. */
export async function stepsOfRun(model, feeds, tolerance = { atol: 1e-5 }) {
  const { ports, backend, machine } = compileParts(model, { threads: 1 });
  const steps = [];
  machine.watcher = (step, sizeOf, run) => {
    if (step.kind === "interpret") steps.push(step.kind);
    if (step.kind === "launch" && sizeOf(step.launch.tasks) > 0) steps.push(step.launch.kernel.name);
    run();
  };
  const [session, reference] = [new Session(ports, backend), await compile(model, { engine: "reference" })];
  const [actual, expected] = [await session.run(feeds), await reference.run(feeds)];
  for (const name of session.outputNames) assertClose(actual[name], expected[name], tolerance);
  session.release();
  return steps;
}
