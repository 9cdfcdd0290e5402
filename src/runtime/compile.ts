import { analyseForRunning } from "../../passes/runtime/pipeline.ts";
import { noteAsWritten } from "../../passes/runtime/provenance.ts";
import type { CheckedPremises } from "../analysis/premises.ts";
import { CpuBackend } from "../backends/cpu/backend.ts";
import { createNativeDevice } from "../backends/cpu/native/device.ts";
import { createWasmDevice } from "../backends/cpu/wasm/device.ts";
import type { ModelSource } from "../formats/load.ts";
import { type Model, type Port, requireModel } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";
import type { WorkerFactory } from "../host/channels.ts";
import { keepAll } from "../host/host.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import { requireSupport } from "../lower/support.ts";
import { Variants } from "../lower/variants.ts";
import { checkOptions } from "../options.ts";
import { type Awaitable, type Backend, type Capabilities, withoutWaiting } from "../plan/backend.ts";
import type { NodeCall } from "../plan/plan.ts";
import type { InputValues } from "../plan/sizes.ts";
import { copyValue } from "../tensor/value.ts";
import { Engine } from "./engine.ts";
import type { NodeRunner } from "./execution.ts";
import type { SessionPort } from "./feeds.ts";
import { dataFilesOf } from "./files.ts";
import { openSession } from "./open.ts";
import { COMPILE_OPTIONS, type CompileOptions, type KernelEngine, type KernelOptions, settled } from "./options.ts";
import type { Ports, Runnable, Session } from "./session.ts";
import { compileInWorker } from "./worker/compile.ts";
import type { WorkerOptions } from "./worker/open.ts";

function shown(model: Model, { name, outlet, type }: Port): SessionPort {
  const fact = model.fact(outlet);
  const known = fact.shape?.map((dim) => (typeof dim === "number" ? dim : ""));
  const declared = type?.shape?.map(({ value = -1 }, axis) =>
    typeof value === "string" || value >= 0 ? value : (known?.[axis] ?? ""),
  );
  return { name, fact, declaredShape: declared ?? known };
}

function portsOf(model: Model): Ports {
  const hasDefault = model.inputs.map(({ outlet }) => storedValue(model.node(outlet.node).op) !== undefined);
  return {
    inputs: model.inputs.map((port, slot) => ({
      ...shown(model, port),
      optional: hasDefault[slot] || !model.isRead(port.outlet),
    })),
    outputs: model.outputs.map((port) => shown(model, port)),
    inputNames: model.inputs.filter((_, slot) => !hasDefault[slot]).map(({ name }) => name),
  };
}

/** The parts of a session. The reference engine has no plans, and so no `engine` and no `variants`. */
export interface Compiled {
  readonly ports: Ports;
  readonly runnable: Runnable;
  readonly engine?: Engine;
  readonly variants?: Variants;
}

/** A copy of a model that is analysed for running. One with operators that tgc cannot run is refused. */
function prepared(source: Model): { model: Model; premises: CheckedPremises } {
  const model = source.clone().compact();
  noteAsWritten(model);
  const premises = analyseForRunning(model);
  requireSupport(model);
  return { model, premises };
}

function onReference(source: Model): Compiled {
  const { model } = prepared(source);
  const interpreter = new Interpreter(model.functions);
  const run = (inputs: InputValues) => interpreter.run(model, inputs).map(copyValue);
  return { ports: portsOf(model), runnable: { run, release() {} } };
}

export const portsFor = (source: Model): Ports => portsOf(prepared(source).model);

/** A model's ports and its variants, none of which has been lowered yet. */
export function planned(source: Model, capabilities: Capabilities): { ports: Ports; variants: Variants } {
  const { model, premises } = prepared(source);
  return { ports: portsOf(model), variants: new Variants(model, capabilities, premises) };
}

export const createBackend = (engine: KernelEngine, { threads, flushSubnormals }: KernelOptions): CpuBackend =>
  engine === "wasm"
    ? new CpuBackend(createWasmDevice({ threads }), flushSubnormals)
    : new CpuBackend(createNativeDevice({ threads, flushSubnormals }));

/**
 * Compiles the plan for the declared inputs, if there is one and it is not `isLazy`. The backend is released with the
 * session, or on failure.
 */
export function onBackend(
  source: Model,
  makeBackend: () => Backend,
  { isLazy = false, onCpu }: { isLazy?: boolean; onCpu?: (call: NodeCall) => NodeRunner } = {},
): Awaitable<Compiled> {
  const { model, premises } = prepared(source);
  const backend = makeBackend();
  const fail = (error: unknown): never => {
    backend.release();
    throw error;
  };
  try {
    const engine = new Engine(backend, onCpu);
    const variants = new Variants(model, backend.capabilities, premises);
    const runner = engine.runnerFor(variants);
    const runnable = { run: (inputs: InputValues) => runner.run(inputs), release: () => backend.release() };
    const parts = { ports: portsOf(model), runnable, engine, variants };
    const plan = isLazy ? undefined : variants.declaredPlan();
    const program = plan && engine.compile(plan);
    return program instanceof Promise ? program.then(() => parts, fail) : parts;
  } catch (error) {
    return fail(error);
  }
}

/**
 * Compiles at once, and neither reads nor stores executables, so `auto` is wasm here. The result keeps the model's data
 * files as they are now, until it is released.
 */
export function compileParts(source: Model, options: CompileOptions): Compiled {
  const releaseFiles = keepAll(dataFilesOf(requireModel(source)));
  try {
    const { engine: asked, ...how } = settled(options);
    const engine = asked === "auto" ? "wasm" : asked;
    if (engine === "webgpu") throw new TypeError("the webgpu engine compiles through compileOnGpu");
    const parts =
      engine === "reference"
        ? onReference(source)
        : withoutWaiting(onBackend(source, () => createBackend(engine, how)));
    const release = () => {
      parts.runnable.release();
      releaseFiles();
    };
    return { ...parts, runnable: { engine, run: parts.runnable.run, release } };
  } catch (error) {
    releaseFiles();
    throw error;
  }
}

/**
 * Makes a model ready to run. One with operators that tgc cannot run is refused here, with all of them listed. With the
 * option `worker`, it also takes what `load` does, and loads that in the worker.
 */
export function compile(model: Model, options?: CompileOptions & WorkerOptions): Promise<Session>;
export function compile(
  source: Model | ModelSource,
  options: CompileOptions & { readonly worker: true | WorkerFactory },
): Promise<Session>;
export async function compile(
  model: Model | ModelSource,
  given: CompileOptions & WorkerOptions = {},
): Promise<Session> {
  checkOptions("compile", given, { ...COMPILE_OPTIONS, worker: "other" });
  const { worker = false, ...options } = given;
  if (worker !== false) return compileInWorker(model, worker, options);
  return openSession(requireModel(model as Model), options);
}
