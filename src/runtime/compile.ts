import { analyseForRunning } from "../../passes/runtime/pipeline.ts";
import { noteAsWritten } from "../../passes/runtime/provenance.ts";
import { type Model, type Port, requireModel } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";
import { keepAll } from "../host/host.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import { createNativeDevice, createWasmDevice } from "../backends/cpu/index.ts";
import { checkOptions } from "../options.ts";
import { copyValue } from "../tensor/value.ts";
import { createEngine } from "../lower/bodies.ts";
import type { SessionPort } from "./feeds.ts";
import { dataFilesOf } from "./files.ts";
import { Machine } from "./machine.ts";
import { COMPILE_OPTIONS, type CompileOptions, settled } from "./options.ts";
import { Runner } from "./runner.ts";
import { type Backend, type Ports, Session } from "./session.ts";
import { requireSupport } from "../lower/support.ts";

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

/** The parts of a session. The reference engine has no machine and no runner. */
export interface Compiled {
  readonly ports: Ports;
  readonly backend: Backend;
  readonly machine?: Machine;
  readonly runner?: Runner;
}

function partsOf(source: Model, options: CompileOptions): Compiled {
  const { engine, threads } = settled(options);
  const model = source.clone().compact();
  noteAsWritten(model);
  const premises = analyseForRunning(model);
  requireSupport(model);
  const ports = portsOf(model);
  if (engine === "reference") {
    const interpreter = new Interpreter(model.functions);
    return { ports, backend: { run: (inputs) => interpreter.run(model, inputs).map(copyValue), release() {} } };
  }
  const device = engine === "wasm" ? createWasmDevice({ threads }) : createNativeDevice({ threads });
  const machine = new Machine(device);
  const runner = new Runner(model, createEngine(machine, model.functions), premises);
  try {
    runner.prepare();
  } catch (error) {
    device.release();
    throw error;
  }
  return { ports, backend: { run: (inputs) => runner.run(inputs), release: () => device.release() }, machine, runner };
}

/** The backend keeps the model's data files as they are now, until it is released. */
export function compileParts(source: Model, options: CompileOptions): Compiled {
  const releaseFiles = keepAll(dataFilesOf(requireModel(source)));
  try {
    const parts = partsOf(source, options);
    const release = () => {
      parts.backend.release();
      releaseFiles();
    };
    return { ...parts, backend: { run: parts.backend.run, release } };
  } catch (error) {
    releaseFiles();
    throw error;
  }
}

/** Makes a model ready to run. One with operators that tgc cannot run is refused here, with all of them listed. */
export async function compile(model: Model, options: CompileOptions = {}): Promise<Session> {
  checkOptions("compile", options, COMPILE_OPTIONS);
  const { ports, backend } = compileParts(model, options);
  return new Session(ports, backend);
}
