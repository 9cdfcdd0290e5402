/**
 * Runs a program: it binds each segment's sizes, does the host calls, and leaves the rest to the program. What each run
 * repeats is kept free of closures and lists, which allocate.
 */
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import { MAX_VALUES } from "../graph/fact.ts";
import { checkInterrupt } from "../interruption.ts";
import type { Awaitable, Program, Watcher } from "../plan/backend.ts";
import { capacityFor } from "../plan/caches.ts";
import { expiringValues, lastReadsOf } from "../plan/liveness.ts";
import {
  callsOf,
  type DeviceCall,
  type HostCall,
  isHostCall,
  isMeasured,
  type KnownCall,
  type MeasuredSymbol,
  type NodeCall,
  type Segment,
  type Transfer,
  type ValueId,
} from "../plan/plan.ts";
import { type InputValues, Sizes } from "../plan/sizes.ts";
import { LazyTensor } from "../tensor/lazy.ts";
import { fetched, isResident } from "../tensor/resident.ts";
import { Tensor } from "../tensor/tensor.ts";
import { copyValue, type Value } from "../tensor/value.ts";
import { Weight } from "../tensor/weight.ts";
import { BoundedCache, type CacheEntry } from "./bounded-cache.ts";

/** Runs the node of a call on its inputs and captures. */
export type NodeRunner = (inputs: InputValues) => Awaitable<InputValues>;

/** What the executions of one session share. */
export interface ExecutionContext {
  /** While set, each call runs by itself, and is shown to this. */
  watcher?: Watcher;
  /** A stored program has no such calls, and so does without the interpreter. */
  runnerOf?(call: NodeCall): NodeRunner;
}

/** One host call, or the device calls between two. */
interface Batch {
  readonly first: number;
  readonly end: number;
  readonly call?: HostCall;
  /** The host values that are not needed afterwards. */
  readonly expiring: readonly ValueId[];
  runNode?: NodeRunner;
}

/** A segment at one set of sizes. */
interface BoundSegment {
  readonly sizes: Sizes;
  /** The results of the calls that depend on the sizes alone. */
  readonly kept: Map<HostCall, InputValues>;
}

interface SegmentState {
  readonly segment: Segment<DeviceCall>;
  readonly batches: readonly Batch[];
  /** The symbols that this segment and those before it read off tensors. */
  readonly deciding: readonly MeasuredSymbol[];
  bindings: BoundedCache<BoundSegment>;
  /** The scale of its room, if it has one. It stays for later runs. */
  scale: number;
}

/** Each new attempt has this many times the room, so the attempts that fail cost little beside the last. */
const GROWTH = 4;

function batchesOf({ calls }: Segment<DeviceCall>, expiring: ReadonlyMap<HostCall, readonly ValueId[]>): Batch[] {
  const batches: Batch[] = [];
  for (const [index, call] of calls.entries()) {
    const end = index + 1;
    if (isHostCall(call)) batches.push({ first: index, end, call, expiring: expiring.get(call) ?? [] });
    else if (index === 0 || isHostCall(calls[index - 1])) batches.push({ first: index, end, expiring: [] });
    else batches.push({ ...present(batches.pop()), end });
  }
  return batches;
}

/** A body has its own copy of the weights that it captures, so the host mostly never reads the node's. */
function readWhenNeeded(weight: Weight): Tensor {
  if (weight.dtype === "string" || weight.size <= MAX_VALUES) return weight.tensor();
  return new LazyTensor(weight.dtype, weight.shape, { bytes: () => weight.read(), isFixed: true });
}

/** It serves one run at a time. */
export class Execution {
  private readonly segments: readonly SegmentState[];
  /** For each output, whether the caller can have it as it is, as it can a new copy from the device. */
  private readonly needsNoCopy: readonly boolean[];
  /** The host values of the current run. */
  private values: (Value | undefined)[] = [];
  /** For each host value, the position among all calls of the last that reads its elements. */
  private readonly lastReads: ReadonlyMap<ValueId, number>;
  /** The position of the first call that the current run may have to do after it has waited. */
  private position = 0;
  private bound?: BoundSegment;
  private freshStarts?: number;

  constructor(
    readonly program: Program,
    private readonly context: ExecutionContext,
  ) {
    const { outline } = program;
    const expiring = expiringValues(outline);
    this.segments = outline.segments.map((segment, index) => ({
      segment,
      batches: batchesOf(segment, expiring),
      deciding: outline.segments.slice(0, index + 1).flatMap(({ binds }) => binds.filter(isMeasured)),
      bindings: new BoundedCache(),
      scale: 1,
    }));
    this.lastReads = lastReadsOf(outline);
    const hostCalls = callsOf(outline).filter(isHostCall);
    const downloads = new Set(hostCalls.flatMap((call) => (call.kind === "download" ? call.value : [])));
    this.needsNoCopy = outline.outputs.map((value) => outline.isBody || downloads.delete(value));
  }

  /** The program must accept the inputs. They are not read once this has returned, even if the results come later. */
  run(inputs: InputValues): Awaitable<Value[]> {
    if (this.freshStarts !== this.program.freshStarts) this.resetScales();
    const ports = this.program.outline.inputs;
    for (let slot = 0; slot < ports.length; slot++) {
      const port = ports[slot];
      if (port) this.values[port.value] = inputs[slot];
    }
    try {
      const outputs = this.runFrom(0, 0);
      if (Array.isArray(outputs)) return this.succeed(outputs);
      this.values = this.values.map((value, id) => (value && this.isReadLater(id) ? copyValue(value) : value));
      return outputs.then(this.succeed, this.fail);
    } catch (error) {
      return this.fail(error);
    }
  }

  /** Whether the run, which is waiting, has yet to read a value's elements. A cache that is copied leaves its device. */
  private isReadLater(id: ValueId): boolean {
    return (this.lastReads.get(id) ?? -1) >= this.position;
  }

  private readonly succeed = (outputs: Value[]): Value[] => {
    this.values.fill(undefined);
    this.program.endRun?.();
    return outputs;
  };

  private readonly fail = (error: unknown): never => {
    this.values.fill(undefined);
    this.program.endRun?.(error);
    throw error;
  };

  private runFrom(firstSegment: number, firstBatch: number): Awaitable<Value[]> {
    for (let segment = firstSegment, batch = firstBatch; segment < this.segments.length; segment++, batch = 0) {
      const { batches } = this.segments[segment];
      checkInterrupt();
      if (batch === 0) this.bind(segment);
      while (batch < batches.length) {
        const pending = this.runBatch(batches[batch++]);
        if (pending) return this.resumeAfter(pending, segment, batch);
      }
      if (this.growsRoom(segment)) segment--;
    }
    return this.program.outline.outputs.map(this.takeOutput);
  }

  /** Returns true if a segment has used all of its room, and so has to run again. */
  private growsRoom(index: number): boolean {
    const state = this.segments[index];
    const { room } = state.segment;
    if (!room) return false;
    const used = Number((this.values[room.used] as Tensor).get());
    if (used < (this.bound as BoundSegment).sizes.of(room.capacity)) return false;
    this.setScale(index, state.scale * GROWTH);
    return true;
  }

  private setScale(index: number, scale: number): void {
    this.segments[index].scale = scale;
    for (const later of this.segments.slice(index)) later.bindings = new BoundedCache();
  }

  /** The room that loops have gained in earlier runs makes way too. */
  private resetScales(): void {
    for (const [index, { scale }] of this.segments.entries()) if (scale > 1) this.setScale(index, 1);
    this.freshStarts = this.program.freshStarts;
  }

  private resumeAfter(pending: Promise<void>, segment: number, batch: number): Promise<Value[]> {
    const {
      batches,
      segment: { room },
    } = this.segments[segment];
    const earlier = this.segments.slice(0, segment).reduce((sum, state) => sum + state.segment.calls.length, 0);
    // A segment with room may run again from its start.
    this.position = earlier + (room ? 0 : batches[batch - 1].first);
    return pending.then(() => this.runFrom(segment, batch));
  }

  private readonly takeOutput = (id: ValueId, slot: number): Value => {
    const value = this.values[id] as Value;
    return this.needsNoCopy[slot] ? value : copyValue(value);
  };

  /** An element beyond the safe integers counts as the nearest of them, as it does in the interpreter. */
  private sizeAt(source: MeasuredSymbol): number {
    const tensor = this.values[source.value] as Tensor;
    if ("axis" in source) return tensor.shape[source.axis];
    return Math.min(Math.max(Number(tensor.data[source.element]), Number.MIN_SAFE_INTEGER), Number.MAX_SAFE_INTEGER);
  }

  private bind(index: number): void {
    const state = this.segments[index];
    let entry = state.bindings.start();
    for (const source of state.deciding) entry = entry.after(this.sizeAt(source));
    this.bound = entry.value ?? this.checkSizes(state, entry);
    try {
      this.program.bind(index, this.bound.sizes);
    } catch (error) {
      // Otherwise a loop that has run out of memory once would ask for as much in every later run.
      if (state.scale > 1) this.setScale(index, 1);
      throw error;
    }
  }

  private checkSizes({ segment, bindings, scale }: SegmentState, entry: CacheEntry<BoundSegment>): BoundSegment {
    bindings.countMiss();
    const keyOf = ({ symbol }: { symbol: D.Dim }) => present(D.asSymbol(symbol)).key;
    const symbols = new Map(segment === this.segments[0].segment ? [] : this.bound?.sizes.symbols);
    if (segment.room) symbols.set(keyOf({ symbol: segment.room.scale }), scale);
    for (const source of segment.binds) {
      symbols.set(keyOf(source), isMeasured(source) ? this.sizeAt(source) : D.evaluate(source.equals, symbols));
    }
    for (const capacity of this.program.outline.capacities ?? []) {
      symbols.set(keyOf(capacity), capacityFor(D.evaluate(capacity.length, symbols)));
    }
    const sizes = new Sizes(symbols);
    sizes.check(segment.guards);
    entry.value = { sizes, kept: new Map() };
    return entry.value;
  }

  /** Returns a promise only if the work goes on after it returns. */
  private runBatch(batch: Batch): Awaitable<void> {
    const { watcher } = this.context;
    if (!batch.call) return this.program.run(batch.first, batch.end, watcher);
    watcher?.begin();
    const results = this.resultsOf(batch, batch.call);
    return results instanceof Promise ? this.finishLater(batch, results) : this.finish(batch, results);
  }

  private finishLater(batch: Batch, results: Promise<Tensor | InputValues | undefined>): Promise<void> {
    return results.then((values) => this.finish(batch, values));
  }

  private finish({ call, expiring }: Batch, results: Tensor | InputValues | undefined): void {
    const { values } = this;
    const done = call as HostCall;
    if ("outputs" in done) {
      const outputs = results as InputValues;
      if (done.dependsOnSizesOnly) this.bound?.kept.set(done, outputs);
      for (let slot = 0; slot < done.outputs.length; slot++) values[done.outputs[slot]] = outputs[slot];
    } else if (results) values[done.value] = results as Tensor;
    for (const value of expiring) values[value] = undefined;
    this.context.watcher?.end(done, 0);
  }

  private resultsOf(batch: Batch, call: HostCall): Awaitable<Tensor | InputValues | undefined> {
    switch (call.kind) {
      case "upload":
        this.program.upload(batch.first, this.tensorFor(call));
        return undefined;
      case "download":
        return this.program.download(batch.first);
      case "known":
        return this.knownTensor(call);
      case "key":
        return new Tensor("int32", [2], Int32Array.of(Math.random() * 2 ** 32, Math.random() * 2 ** 32));
      default:
        return this.bound?.kept.get(call) ?? this.runNode(batch, call);
    }
  }

  private runNode(batch: Batch, call: NodeCall): Awaitable<InputValues> {
    batch.runNode ??= present(this.context.runnerOf?.(call));
    const inputs = call.inputs.map((value) => (value === undefined ? undefined : this.values[value]));
    if (!inputs.some(isResident)) return batch.runNode(inputs);
    return fetched(inputs.map((value) => value && copyValue(value))).then(batch.runNode);
  }

  private knownTensor(call: KnownCall): Tensor {
    const { sizes, kept } = this.bound as BoundSegment;
    const earlier = kept.get(call);
    if (earlier) return earlier[0] as Tensor;
    const { contents, shape, dtype } = call;
    const tensor =
      contents instanceof Weight
        ? readWhenNeeded(contents)
        : Tensor.from(contents.map(sizes.of), shape.map(sizes.of), dtype);
    kept.set(call, [tensor]);
    return tensor;
  }

  /** A value whose shape contradicts the inferred one would be written past its place, so it stops the run. */
  private tensorFor({ value, view }: Transfer): Tensor {
    const { sizes } = this.bound as BoundSegment;
    const tensor = this.values[value];
    let fits = tensor instanceof Tensor && tensor.dtype === view.dtype && tensor.rank === view.shape.length;
    for (let axis = 0; fits && axis < view.shape.length; axis++) {
      fits = (tensor as Tensor).shape[axis] === sizes.of(view.shape[axis]);
    }
    if (fits) return tensor as Tensor;
    throw new Error(`a value is ${tensor}, where analysis said ${view.dtype}[${view.shape.map(sizes.of).join(", ")}]`);
  }
}
