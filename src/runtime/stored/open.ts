/**
 * Opens a model file on the native engine. Beside its kernels, the cache keeps the plans that ran them, so that a later
 * process neither loads the compiler nor reads the graph. Inputs that no stored route serves go to the compiler.
 */
import { host } from "#host";
import { InputError } from "../../errors.ts";
import type { FileProperties } from "../../formats/onnx/notes.ts";
import { createNativeDevice, nativeFlavour } from "../../kernels/native/device.ts";
import type { Inputs } from "../feeds.ts";
import { Machine } from "../machine.ts";
import { type CompileOptions, settled } from "../options.ts";
import type { Program } from "../program.ts";
import { Dispatcher } from "../routes.ts";
import { type Backend, type Ports, Session } from "../session.ts";
import { decode, encode } from "./codec.ts";
import { type Entry, restore, type StoredRoute, serves, storedPorts, storedRoute } from "./entry.ts";

/** Routes kept for one model. */
const MAX_ROUTES = 4;

/** Names the model file, tgc's own code and the CPU as they are now. */
function keyOf(path: string | URL): string | undefined {
  const versions = [path, import.meta.url].map((file) => host.versionOf(file));
  return versions.includes(undefined) ? undefined : JSON.stringify([versions, nativeFlavour()]);
}

async function recall(key: string): Promise<Entry | undefined> {
  const bytes = host.compiler.recall(key);
  // A data file may be gone. Compiling afresh then says so.
  const entry = bytes && ((await decode(bytes).catch(() => undefined)) as Entry | undefined);
  return entry?.dataFiles.every(([path, version]) => host.versionOf(path) === version) ? entry : undefined;
}

/** Compiles the file. The route of the first inputs that run is stored, with the earlier routes. */
async function compileFile(
  path: string | URL,
  options: CompileOptions,
  key: string | undefined,
  earlier: readonly StoredRoute[],
): Promise<{ ports: Ports; backend: Backend }> {
  const [{ load }, { compileParts }] = await Promise.all([import("../../formats/load.ts"), import("../compile.ts")]);
  const model = await load(path);
  const { origin }: FileProperties = model.properties;
  const versions = () => (origin?.dataFiles ?? []).map((file) => [file, host.versionOf(file) ?? ""] as const);
  const dataFiles = versions();
  const { ports, backend, runner, machine } = compileParts(model, options);
  const store = (inputs: Inputs) => {
    const isUnchanged = keyOf(path) === key && versions().every(([, now], i) => now !== "" && now === dataFiles[i][1]);
    const route = isUnchanged && runner && machine && storedRoute(runner.routeFor(inputs), inputs, machine);
    const shown = storedPorts(ports);
    const entry = route && shown && { dataFiles, ports: shown, routes: [route, ...earlier].slice(0, MAX_ROUTES) };
    const parts = entry && encode(entry satisfies Entry);
    if (key !== undefined && parts) host.compiler.remember(key, parts);
  };
  let isStored = false;
  const run = (inputs: Inputs) => {
    const outputs = backend.run(inputs);
    if (!isStored) store(inputs);
    isStored = true;
    return outputs;
  };
  return { ports, backend: { run, release: backend.release } };
}

function storedBackend({ routes }: Entry, threads: number, compileAfresh: () => Promise<Backend>): Backend {
  let machine: Machine | undefined = new Machine(createNativeDevice({ threads }));
  const programs = new Map<StoredRoute, Program | undefined>();
  const programOf = (route: StoredRoute | undefined) => {
    if (route && machine && !programs.has(route)) programs.set(route, restore(route, machine));
    return route && programs.get(route);
  };
  programOf(routes[0]);
  const hasSwitches = routes.some(({ facts }) => facts.some((fact) => fact?.values));
  const dispatcher = new Dispatcher(hasSwitches, (inputs) => programOf(routes.find((route) => serves(route, inputs))));
  let [fresh, isReleased]: [Promise<Backend> | undefined, boolean] = [undefined, false];
  const releaseStored = () => {
    machine?.device.release();
    machine = undefined;
  };
  const runAfresh = async (inputs: Inputs) => {
    releaseStored();
    fresh ??= compileAfresh();
    const backend = await fresh;
    if (isReleased) throw new InputError("the session has been released");
    return backend.run(inputs);
  };
  return {
    run: (inputs) => (machine && dispatcher.run(inputs)) ?? runAfresh(inputs),
    release() {
      isReleased = true;
      releaseStored();
      // A failure to compile has been given to the run that asked for it.
      fresh?.then((backend) => backend.release()).catch(() => {});
    },
  };
}

export async function openNative(path: string | URL, given: Pick<CompileOptions, "threads">): Promise<Session> {
  const options = settled({ ...given, engine: "native" });
  const key = keyOf(path);
  const entry = key === undefined ? undefined : await recall(key);
  if (!entry) {
    const { ports, backend } = await compileFile(path, options, key, []);
    return new Session(ports, backend);
  }
  const compileAfresh = async () => {
    if (keyOf(path) !== key)
      throw new InputError("the model's file has changed since the session was made: make a new one");
    return (await compileFile(path, options, key, entry.routes)).backend;
  };
  return new Session(entry.ports, storedBackend(entry, options.threads, compileAfresh));
}
