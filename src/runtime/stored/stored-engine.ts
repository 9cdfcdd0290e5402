/** Runs the interpreted nodes, branches and loops of stored executables. It is loaded on demand. */
import type { Awaitable, Backend, Program } from "../../plan/backend.ts";
import type { NodeCall, Plan } from "../../plan/plan.ts";
import { createBackend } from "../compile.ts";
import { Engine } from "../engine.ts";
import type { NodeRunner } from "../execution.ts";
import type { KernelEngine, KernelOptions } from "../options.ts";

/** Most sessions never need it. */
function backendOnDemand(engine: KernelEngine, options: KernelOptions): Backend {
  let made: Backend | undefined;
  const backend = () => {
    made ??= createBackend(engine, options);
    return made;
  };
  return {
    get capabilities() {
      return backend().capabilities;
    },
    threads: options.threads,
    compile: (plan) => backend().compile(plan),
    release: () => made?.release(),
  };
}

export class StoredEngine extends Engine {
  /** A body that has no stored program is lowered afresh, for `engine`. */
  constructor(
    private readonly storedProgramOf: (body: Plan) => Program | undefined,
    engine: KernelEngine,
    options: KernelOptions,
  ) {
    super(backendOnDemand(engine, options));
  }

  override compile(plan: Plan): Awaitable<Program> {
    return this.storedProgramOf(plan) ?? super.compile(plan);
  }

  override runnerOf(call: NodeCall): NodeRunner {
    // The plan of a body was lowered for the stored target, which need not be that of `backend`.
    const bodies = call.bodies.map((body) => (body && this.storedProgramOf(body.plan) ? body : undefined));
    return super.runnerOf({ ...call, bodies });
  }
}
