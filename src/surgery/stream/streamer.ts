/** Feeds a signal of any length through a streamed model. */
import { InputError, present, quote } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import { concrete } from "../../ops/context.ts";
import { concatenate } from "../../ops/layout/copy.ts";
import { compile } from "../../runtime/compile.ts";
import { arrangeFeeds, type Feeds, type SessionPort } from "../../runtime/feeds.ts";
import type { CompileOptions } from "../../runtime/options.ts";
import type { Session } from "../../runtime/session.ts";
import type { WorkerOptions } from "../../runtime/worker/open.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { copyValue, type Value } from "../../tensor/value.ts";
import { type Manifest, readManifest } from "./manifest.ts";
import { nextName } from "./states.ts";
import { allowsLength, sizeAt } from "./timeline.ts";

/** How far ahead to look for a length that the model takes. */
const MAX_ADVISED = 2 ** 16;

/** All that is known of one signal. A call that fails leaves it as it was. */
interface Progress {
  /** The steps that have run. */
  readonly steps: number;
  /** The frames that have been pushed. */
  readonly length: number;
  /** The states, and the inputs without a time axis. */
  readonly held: ReadonlyMap<string, Value>;
  /** For each input with a time axis, the frames that do not fill a chunk yet. */
  readonly waiting: ReadonlyMap<string, Tensor>;
}

function zerosFor({ fact }: SessionPort, axis?: number, size = 0): Tensor {
  const shape = concrete(present(fact.shape));
  return Tensor.zeros(axis === undefined ? shape : shape.with(axis, size), present(fact.dtype));
}

/** Keeps the state of one signal at a time. Calls take effect in the order in which they are made. */
export class Streamer {
  private readonly states: readonly string[];
  /** The inputs that the caller gives, with any size along time. */
  private readonly ports: readonly SessionPort[];
  private readonly start: Progress;
  private progress: Progress;
  private lastCall: Promise<unknown> = Promise.resolve();

  /** Streamers come from `openStream`. */
  constructor(
    private readonly session: Session,
    private readonly manifest: Manifest,
  ) {
    const isState = ({ name }: SessionPort) => session.outputNames.includes(nextName(name)) && /^state_\d+$/.test(name);
    const states = session.inputs.filter(isState);
    this.states = states.map(({ name }) => name);
    const inputs = session.inputs.filter((port) => !isState(port));
    this.ports = inputs.map(({ name, fact }) => {
      const axis = manifest.inputs.get(name);
      if (axis === undefined) return { name, fact, optional: true };
      return {
        name,
        fact: Fact.tensor(
          fact.dtype,
          fact.shape?.map((dim, index) => (index === axis ? "time" : dim)),
        ),
      };
    });
    const timed = inputs.filter(({ name }) => manifest.inputs.has(name));
    this.start = {
      steps: 0,
      length: 0,
      held: new Map(states.map((port) => [port.name, zerosFor(port)])),
      waiting: new Map(timed.map((port) => [port.name, zerosFor(port, manifest.inputs.get(port.name))])),
    };
    this.progress = this.start;
  }

  /**
   * Takes the next frames, however many, and gives the frames of each output that they complete, which may be none. An
   * input without a time axis keeps its value until it is given again.
   */
  async push(feeds: Feeds): Promise<Record<string, Tensor>> {
    const given = new Map<string, Value>();
    // The caller may reuse its arrays as soon as this returns.
    for (const [slot, value] of arrangeFeeds(this.ports, feeds).entries()) {
      if (value) given.set(this.ports[slot].name, copyValue(value));
    }
    const counts = [...this.manifest.inputs].map(([name, axis]) => (given.get(name) as Tensor).shape[axis]);
    if (new Set(counts).size > 1) {
      const sizes = [...this.manifest.inputs.keys()].map((name, index) => `${quote(name)} has ${counts[index]}`);
      throw new InputError(`all inputs must bring the same number of frames, but ${sizes.join(", and ")}`);
    }
    return this.inTurn(async () => {
      const progress = this.extended(this.progress, given, counts[0]);
      const { next, outputs } = await this.run(progress, Math.floor(progress.length / this.manifest.chunk));
      this.progress = next;
      return outputs;
    });
  }

  /** Ends the signal, and gives the rest of each output. The next `push` starts a new signal. */
  flush(): Promise<Record<string, Tensor>> {
    return this.inTurn(async () => {
      const { chunk, inputs, lengthState } = this.manifest;
      const { length } = this.progress;
      if (length > 0) this.requireLength(length);
      const steps = length > 0 ? this.stepsFor(length) : 0;
      const count = steps * chunk - length;
      const given = new Map<string, Value>(
        [...this.progress.waiting].map(([name, { shape, dtype }]) => [
          name,
          Tensor.zeros(shape.with(present(inputs.get(name)), count), dtype),
        ]),
      );
      if (lengthState) given.set(lengthState, Tensor.from([length], [1], "int64"));
      const { outputs } = await this.run(this.extended(this.progress, given, count), steps, length);
      this.restart();
      return outputs;
    });
  }

  /** Drops the signal so far. The next `push` starts a new one. */
  reset(): Promise<void> {
    return this.inTurn(async () => this.restart());
  }

  /** Frees the session. */
  release(): void {
    this.session.release();
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.lastCall.then(work);
    this.lastCall = result.catch(() => {});
    return result;
  }

  private restart(): void {
    this.progress = { ...this.start, held: new Map([...this.progress.held, ...this.start.held]) };
  }

  private requireLength(length: number): void {
    const isTaken = (total: number) => this.manifest.conditions.every((condition) => allowsLength(condition, total));
    if (isTaken(length)) return;
    let more = 1;
    while (more < MAX_ADVISED && !isTaken(length + more)) more++;
    const advice = more < MAX_ADVISED ? `push ${more} more and flush again, or reset` : "reset the stream";
    throw new InputError(
      `the signal cannot end after ${length} frames: the original model does not take that length, ` +
        `or gives other frames for it than the stream; ${advice}`,
    );
  }

  /** The steps after which a signal of this length has gone in, and all of each output has come out. */
  private stepsFor(total: number): number {
    const needed = [...this.manifest.outputs].map(([name, { axis, delay, length }]) => {
      const frames = zerosFor(this.outputPort(name)).shape[axis];
      return (sizeAt(length, total) + delay) / frames;
    });
    return Math.ceil(Math.max(total / this.manifest.chunk, ...needed));
  }

  private outputPort(name: string): SessionPort {
    return present(this.session.outputs.find((port) => port.name === name));
  }

  private extended(progress: Progress, given: ReadonlyMap<string, Value>, count: number): Progress {
    const held = new Map(progress.held);
    const waiting = new Map(progress.waiting);
    for (const [name, value] of given) {
      const axis = this.manifest.inputs.get(name);
      if (axis === undefined) held.set(name, value);
      else waiting.set(name, concatenate([present(waiting.get(name)), value as Tensor], axis));
    }
    return { steps: progress.steps, length: progress.length + count, held, waiting };
  }

  /** Runs until `steps` steps are done. `total` is the length of the signal, if it has ended. */
  private async run(progress: Progress, steps: number, total?: number) {
    const { chunk, inputs, outputs: streamed } = this.manifest;
    const held = new Map(progress.held);
    const framesFrom = (start: number, count: number) =>
      [...progress.waiting].map(
        ([name, x]) => [name, x.slice(present(inputs.get(name)), start, count).copy()] as const,
      );
    const parts = new Map([...streamed].map(([name, { axis }]) => [name, [zerosFor(this.outputPort(name), axis)]]));
    for (let step = progress.steps; step < steps; step++) {
      const results = await this.session.run(new Map([...held, ...framesFrom((step - progress.steps) * chunk, chunk)]));
      for (const state of this.states) held.set(state, results[nextName(state)]);
      for (const [name, { axis, delay, length }] of streamed) {
        const frames = results[name].shape[axis];
        const first = step * frames - delay;
        const start = Math.max(-first, 0);
        const end = total === undefined ? frames : Math.min(sizeAt(length, total) - first, frames);
        if (start < end) parts.get(name)?.push(results[name].slice(axis, start, end - start));
      }
    }
    const outputs: Record<string, Tensor> = Object.create(null);
    for (const [name, { axis }] of streamed) outputs[name] = concatenate(present(parts.get(name)), axis);
    const waiting = new Map(framesFrom((steps - progress.steps) * chunk, progress.length - steps * chunk));
    return { outputs, next: { steps, length: progress.length, held, waiting } };
  }
}

/** Makes a model that `stream` has written ready to take a signal. The options are those of `compile`. */
export async function openStream(model: Model, options?: CompileOptions & WorkerOptions): Promise<Streamer> {
  const manifest = readManifest(requireModel(model));
  return new Streamer(await compile(model, options), manifest);
}
