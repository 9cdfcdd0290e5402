/** Runs one graph, for whatever inputs it is given, by picking the program of the right variant. */
import { type Awaitable, andThen, type Program } from "../plan/backend.ts";
import { type InputValues, isSwitch } from "../plan/sizes.ts";
import { Tensor } from "../tensor/tensor.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import { BoundedCache, type CacheEntry } from "./bounded-cache.ts";
import { Execution, type ExecutionContext } from "./execution.ts";

export interface Programs {
  /** Whether the value of a switch, and not only its shape, may decide the program. */
  readonly hasSwitches: boolean;
  /** The program for these inputs, compiled if need be. Equal inputs must get the same one. */
  programFor(inputs: InputValues): Awaitable<Program>;
}

const copied = (inputs: InputValues) => inputs.map((value) => value && copyValue(value));

/** Where a run has to wait, its inputs are copied first, so the caller may reuse them as soon as `run` returns. */
export class Runner {
  /** By the types and shapes of recent inputs, so that a run finds its program with one look-up. */
  private readonly byInputs = new BoundedCache<Execution>();
  private readonly executions = new WeakMap<Program, Execution>();
  /** Settles when the last run that has been asked for is over. It is absent while none is under way. */
  private queue?: Promise<unknown>;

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

  private runNow(inputs: InputValues): Awaitable<Value[]> {
    let entry = this.byInputs.start();
    for (const value of inputs) {
      if (!(value instanceof Tensor)) entry = entry.after(value?.kind);
      else {
        entry = entry.after(value.dtype);
        for (const extent of value.shape) entry = entry.after(extent);
        if (this.programs.hasSwitches && value.size === 1 && isSwitch(value))
          entry = entry.after("=").after(value.get());
      }
    }
    return entry.value ? entry.value.run(inputs) : this.findAndRun(entry, inputs);
  }

  private findAndRun(entry: CacheEntry<Execution>, given: InputValues): Awaitable<Value[]> {
    this.byInputs.countMiss();
    const found = this.programs.programFor(given);
    const inputs = found instanceof Promise ? copied(given) : given;
    return andThen(found, (program) => {
      entry.value = this.executions.get(program) ?? new Execution(program, this.host);
      this.executions.set(program, entry.value);
      return entry.value.run(inputs);
    });
  }
}
