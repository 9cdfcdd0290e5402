/** Runs one graph, for whatever inputs it is given, by picking the program of the right variant. */
import { InputError } from "../errors.ts";
import { type Awaitable, andThen, type Program } from "../plan/backend.ts";
import { OutOfMemoryError } from "../plan/out-of-memory.ts";
import { type InputValues, isSwitch } from "../plan/sizes.ts";
import { Tensor } from "../tensor/tensor.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import { Execution, type ExecutionContext } from "./execution.ts";

export interface Programs {
  /** Whether the value of a switch, and not only its shape, may decide the program. */
  readonly hasSwitches: boolean;
  /** Whether they run in the middle of another program's run. */
  readonly isBody?: boolean;
  /**
   * The program for these inputs, compiled if need be. Equal inputs must get the same one. It may be speculative only if
   * `mayAssume` is true.
   */
  programFor(inputs: InputValues, mayAssume: boolean): Awaitable<Program>;
}

const copied = (inputs: InputValues) => inputs.map((value) => value && copyValue(value));

/** Where a run has to wait, its inputs are copied first, so the caller may reuse them as soon as `run` returns. */
export class Runner {
  /** The types and shapes of the last inputs, and what ran them. */
  private readonly key = new LastKey();
  private found?: Execution;
  private readonly executions = new WeakMap<Program, Execution>();
  /** Settles when the last run that has been asked for is over. It is absent while none is under way. */
  private queue?: Promise<unknown>;
  /** The outputs of the last run that a speculative plan could not do. */
  private generalOutputs?: WeakSet<Value>;

  constructor(
    private readonly programs: Programs,
    private readonly host: ExecutionContext,
  ) {}

  run(inputs: InputValues): Awaitable<Value[]> {
    const outputs = this.queue ? this.runAfter(this.queue, copied(inputs)) : this.runNow(inputs);
    if (outputs instanceof Promise) this.holdUntil(outputs);
    return outputs;
  }

  private runAfter(earlier: Promise<unknown>, inputs: InputValues): Promise<Value[]> {
    return earlier.then(() => this.runNow(inputs));
  }

  private holdUntil(outputs: Promise<unknown>): void {
    const release = () => {
      if (this.queue === over) this.queue = undefined;
    };
    const over = outputs.then(release, release);
    this.queue = over;
  }

  /** A run that finds no memory starts again without what earlier runs have left, as it would in a new session. */
  private runNow(inputs: InputValues): Awaitable<Value[]> {
    try {
      return this.runVariant(inputs);
    } catch (error) {
      if (this.programs.isBody || !(error instanceof OutOfMemoryError && error.makeRoom())) throw error;
      return this.runVariant(inputs);
    }
  }

  private runVariant(inputs: InputValues): Awaitable<Value[]> {
    if (!this.isLikeLast(inputs)) this.found = undefined;
    const { found } = this;
    if (found) return this.runOrRetry(found, inputs);
    const program = this.programs.programFor(inputs, true);
    const kept = program instanceof Promise ? copied(inputs) : inputs;
    return andThen(program, (ready) => {
      this.found = this.executionOf(ready);
      return this.runOrRetry(this.found, kept);
    });
  }

  /** A speculative plan fails on values that it is not made for. The general plan then gives the result, or the real error. */
  private runOrRetry(execution: Execution, inputs: InputValues): Awaitable<Value[]> {
    if (!execution.program.outline.isSpeculative) return execution.run(inputs);
    // A padded sequence stays padded, and a GPU tells of the failure only after it has done the whole run.
    if (this.generalOutputs && inputs.some(this.isGeneralOutput)) return this.runGeneral(inputs);
    try {
      const outputs = execution.run(inputs);
      if (Array.isArray(outputs)) return outputs;
      const kept = copied(inputs);
      return outputs.catch((error: unknown) => this.retry(error, kept));
    } catch (error) {
      return this.retry(error, inputs);
    }
  }

  private retry(error: unknown, inputs: InputValues): Awaitable<Value[]> {
    if (!(error instanceof InputError)) throw error;
    return this.runGeneral(inputs);
  }

  private runGeneral(inputs: InputValues): Awaitable<Value[]> {
    const program = this.programs.programFor(inputs, false);
    const kept = program instanceof Promise ? copied(inputs) : inputs;
    const outputs = andThen(program, (ready) => this.executionOf(ready).run(kept));
    return andThen(outputs, (values) => {
      this.generalOutputs = new WeakSet(values);
      return values;
    });
  }

  private readonly isGeneralOutput = (value: Value | undefined) => value && this.generalOutputs?.has(value);

  private executionOf(program: Program): Execution {
    const execution = this.executions.get(program) ?? new Execution(program, this.host);
    this.executions.set(program, execution);
    return execution;
  }

  /** Notes what decides the program for these inputs, and returns whether it is the same as for the last. */
  private isLikeLast(inputs: InputValues): boolean {
    const { key } = this;
    key.begin();
    for (const value of inputs) {
      if (!(value instanceof Tensor)) key.add(value?.kind);
      else {
        key.add(value.dtype);
        for (const extent of value.shape) key.add(extent);
        if (this.programs.hasSwitches && value.size === 1 && isSwitch(value)) key.add(`=${value.get()}`);
      }
    }
    return key.end();
  }
}

/** A key that is written over the one before it, so that comparing them allocates nothing. */
class LastKey {
  private readonly parts: (number | string | undefined)[] = [];
  private length = 0;
  private isSame = false;

  begin(): void {
    this.length = 0;
    this.isSame = true;
  }

  add(part: number | string | undefined): void {
    this.isSame &&= this.length < this.parts.length && this.parts[this.length] === part;
    this.parts[this.length++] = part;
  }

  /** Returns whether the key is the same as the one before it. */
  end(): boolean {
    if (this.length === this.parts.length) return this.isSame;
    this.parts.length = this.length;
    return false;
  }
}
