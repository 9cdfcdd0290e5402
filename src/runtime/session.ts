import { host } from "#host";
import { analyse } from "../analysis/index.ts";
import { InputError, quote } from "../errors.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import { createNativeDevice, createWasmDevice, type Device } from "../kernels/index.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import { createEngine } from "./bodies.ts";
import { arrangeFeeds, type Feeds, type SessionPort } from "./feeds.ts";
import { Machine } from "./machine.ts";
import { Runner } from "./runner.ts";
import { requireSupport } from "./support.ts";

export const ENGINES = ["wasm", "native", "reference"] as const;

export interface CompileOptions {
  /** `wasm` by default. */
  readonly engine?: (typeof ENGINES)[number];
  /** By default, as many as the machine offers. The results are the same for any number. */
  readonly threads?: number;
}

interface Backend {
  run(inputs: readonly (Value | undefined)[]): Value[];
  release(): void;
}

/** A model that is ready to run. */
export class Session {
  /** The inputs that have no default. */
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputs: readonly SessionPort[];
  readonly outputs: readonly SessionPort[];

  /** Sessions come from `compile`. */
  constructor(
    model: Model,
    private backend: Backend | undefined,
  ) {
    const hasDefault = model.inputs.map(({ outlet }) => storedValue(model.node(outlet.node).op) !== undefined);
    this.inputs = model.inputs.map(({ name, outlet }, slot) => ({
      name,
      fact: model.fact(outlet),
      optional: hasDefault[slot] || !model.isRead(outlet),
    }));
    this.outputs = model.outputs.map(({ name, outlet }) => ({ name, fact: model.fact(outlet) }));
    this.inputNames = model.inputs.filter((_, slot) => !hasDefault[slot]).map(({ name }) => name);
    this.outputNames = model.outputs.map(({ name }) => name);
  }

  /**
   * The results are the caller's own: they share no memory with the feeds, the model or each other. For a model with
   * sequences, maps or optionals among its outputs, call `run<Value>`.
   */
  async run<Output extends Value = Tensor>(feeds: Feeds = {}): Promise<Record<string, Output>> {
    if (!this.backend) throw new InputError("the session has been released");
    const results: Record<string, Output> = Object.create(null);
    const outputs = this.backend.run(arrangeFeeds(this.inputs, feeds));
    for (const [slot, name] of this.outputNames.entries()) results[name] = outputs[slot] as Output;
    return results;
  }

  /** Frees the session's memory. It cannot run afterwards. */
  release(): void {
    this.backend?.release();
    this.backend = undefined;
  }
}

function referenceBackend(model: Model): Backend {
  const interpreter = new Interpreter(model.functions);
  return { run: (inputs) => interpreter.run(model, inputs).map(copyValue), release() {} };
}

/** A session that is dropped without `release` would otherwise keep its threads and its native memory for good. */
const whenCollected = new FinalizationRegistry<Device>((device) => device.release());

function kernelBackend(model: Model, machine: Machine): Backend {
  const { device } = machine;
  const runner = new Runner(model, createEngine(machine, model.functions));
  whenCollected.register(runner, device, runner);
  runner.prepare();
  return {
    run: (inputs) => runner.run(inputs),
    release() {
      whenCollected.unregister(runner);
      device.release();
    },
  };
}

/** A session, and for a profiler, the machine that runs its kernels. */
export function openSession(source: Model, options: CompileOptions): { session: Session; machine?: Machine } {
  const { engine = "wasm", threads = host.cores() } = options;
  if (!ENGINES.includes(engine)) throw new InputError(`there is no engine ${quote(engine)}; use ${ENGINES.join(", ")}`);
  if (!Number.isInteger(threads) || threads < 1)
    throw new InputError(`threads must be a whole number from 1, not ${threads}`);
  const model = requireModel(source).clone().compact();
  analyse(model);
  requireSupport(model);
  if (engine === "reference") return { session: new Session(model, referenceBackend(model)) };
  const machine = new Machine(engine === "wasm" ? createWasmDevice({ threads }) : createNativeDevice({ threads }));
  return { session: new Session(model, kernelBackend(model, machine)), machine };
}

/** Makes a model ready to run. One with operators that tgc cannot run is refused here, with all of them listed. */
export async function compile(model: Model, options: CompileOptions = {}): Promise<Session> {
  return openSession(model, options).session;
}
