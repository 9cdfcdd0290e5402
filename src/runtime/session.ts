import { host } from "#host";
import { InputError } from "../errors.ts";
import { checkOptions } from "../options.ts";
import type { InputValues } from "../plan/sizes.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { arrangeFeeds, type Feeds, type SessionPort } from "./feeds.ts";

/** What a session shows of its model. */
export interface Ports {
  readonly inputs: readonly SessionPort[];
  readonly outputs: readonly SessionPort[];
  readonly inputNames: readonly string[];
}

/** What runs a session's model. */
export interface Runnable {
  readonly engine?: Session["engine"];
  readonly notes?: readonly string[];
  /** One that computes on the calling thread cannot heed the signal. */
  run(inputs: InputValues, signal?: AbortSignal): Value[] | Promise<Value[]>;
  release(): void;
}

export interface SessionRunOptions {
  /** Cancels a run in a worker, which then fails with the signal's reason. Any other run heeds it only before it starts. */
  readonly signal?: AbortSignal;
}

/** It throws if the signal has been aborted already. */
function signalOf(options: SessionRunOptions): AbortSignal | undefined {
  checkOptions("run", options, { signal: "other" });
  const { signal } = options;
  if (signal === undefined || signal === null) return undefined;
  // A sandbox, such as a test's, has an AbortSignal class of its own.
  if (typeof signal.aborted !== "boolean") throw new InputError("the option signal of run must be an AbortSignal");
  if (signal.aborted) throw signal.reason;
  return signal;
}

/** A session that is dropped without `release` would otherwise keep its threads and its native memory for good. */
const whenCollected = new FinalizationRegistry<Runnable>((runnable) => runnable.release());

/** A model that is ready to run. */
export class Session {
  /** The inputs that have no default. */
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputs: readonly SessionPort[];
  readonly outputs: readonly SessionPort[];
  /** Why a prepared folder, or an engine in a list, was passed over. */
  readonly notes: readonly string[];
  private runnable?: Runnable;
  private lastEngine: Session["engine"] = "wasm";

  /** Sessions come from `compile`. */
  constructor({ inputs, outputs, inputNames }: Ports, runnable: Runnable) {
    this.inputs = inputs;
    this.outputs = outputs;
    this.inputNames = inputNames;
    this.outputNames = outputs.map(({ name }) => name);
    this.notes = runnable.notes ?? [];
    this.runnable = runnable;
    whenCollected.register(this, runnable, this);
  }

  /** The engine that it is on now. That of an `auto` session may change between runs. */
  get engine(): "wasm" | "native" | "webgpu" | "reference" {
    return this.runnable?.engine ?? this.lastEngine;
  }

  /**
   * The results are the caller's own: they share no memory with the feeds, the model or each other. For a model with
   * sequences, maps or optionals among its outputs, call `run<Value>`.
   */
  async run<Output extends Value = Tensor>(
    feeds: Feeds = {},
    options?: SessionRunOptions,
  ): Promise<Record<string, Output>> {
    let outputs: Value[];
    try {
      if (!this.runnable) throw new InputError("the session has been released");
      const pending = this.runnable.run(arrangeFeeds(this.inputs, feeds), options && signalOf(options));
      outputs = Array.isArray(pending) ? pending : await pending;
    } finally {
      const turn = host.yieldIfDue();
      if (turn) await turn;
    }
    const results: Record<string, Output> = Object.create(null);
    for (let slot = 0; slot < outputs.length; slot++) results[this.outputNames[slot]] = outputs[slot] as Output;
    return results;
  }

  /** Frees the session's memory and threads. It cannot run afterwards. */
  release(): void {
    whenCollected.unregister(this);
    this.lastEngine = this.engine;
    this.runnable?.release();
    this.runnable = undefined;
  }
}
