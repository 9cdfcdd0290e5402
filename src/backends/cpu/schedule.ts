import * as D from "../../dims/index.ts";
import { isKnownAtLoad, newView, type PlanBuffer, type View } from "../../plan/buffers.ts";
import type { DataCheck } from "../../plan/data-checks.ts";
import type { DType } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { type Launch, storageOf, type Target } from "./contract.ts";
import { KernelBuilder } from "./ir/builder.ts";

export interface LaunchSize {
  readonly tasks: D.Dim;
  readonly scratchBytes?: D.Dim;
  readonly flops?: D.Dim;
  readonly checks?: readonly DataCheck[];
  readonly clears?: boolean;
}

/**
 * Writes a kernel from a spec, which is plain data. It must depend on nothing else, because equal specs share the
 * result.
 */
export type Emitter<Spec> = (k: KernelBuilder, spec: Spec) => LaunchSize;

/**
 * The cache key of a spec, and its buffers in order of appearance. Two specs have the same key only if they differ in
 * nothing but which buffers, of the same storage types, they name.
 */
function describe(spec: unknown): { text: string; buffers: PlanBuffer[] } {
  const seen = new Map<object, number>();
  const buffers: PlanBuffer[] = [];
  const field = ([key, value]: [string, unknown]): string => {
    if (key !== "buffer") return `${key}:${visit(value)}`;
    if (!buffers.includes(value as PlanBuffer)) buffers.push(value as PlanBuffer);
    return `@${buffers.indexOf(value as PlanBuffer)} ${(value as PlanBuffer).storage}`;
  };
  function visit(value: unknown): string {
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (value instanceof D.SymbolicDim) return JSON.stringify(D.keyOf(value));
    if (Array.isArray(value)) return `[${value.map(visit)}]`;
    // Formulas share their parts, and would grow exponentially if written out.
    if (seen.has(value)) return `#${seen.get(value)}`;
    seen.set(value, seen.size);
    return `{${Object.entries(value).map(field)}}`;
  }
  return { text: visit(spec), buffers };
}

/** The first launch of a kernel. Later launches are copies of it with other buffers. */
interface FirstLaunch {
  readonly launch: Launch;
  readonly buffers: readonly PlanBuffer[];
}

/** Collects the launches of the generators. It writes each kernel once, and packs each weight once. */
export class Schedule {
  readonly launches: Launch[] = [];
  private readonly emitted = new Map<unknown, Map<string, FirstLaunch>>();
  private readonly packings = new WeakMap<PlanBuffer, Map<string, View>>();
  private readonly weights = new WeakMap<PlanBuffer, Weight>();
  /**
   * The canonical buffer of each weight. Several plans may have a buffer for a weight, but all launches read this one.
   */
  private readonly weightBuffers = new WeakMap<Weight, PlanBuffer>();
  private isAtLoad = false;
  private isOn: D.Dim = 1;

  constructor(readonly target: Target) {}

  /** Notes that a constant buffer holds a weight. */
  hold(buffer: PlanBuffer, weight: Weight): void {
    this.weights.set(buffer, weight);
    if (!this.weightBuffers.has(weight)) this.weightBuffers.set(weight, buffer);
  }

  weightIn(buffer: PlanBuffer): Weight | undefined {
    return this.weights.get(buffer);
  }

  /** If a view or argument refers to a weight, redirects it to that weight's canonical buffer. */
  shared<T extends { readonly buffer: PlanBuffer }>(user: T): T {
    const weight = this.weights.get(user.buffer);
    return weight ? { ...user, buffer: this.weightBuffers.get(weight) } : user;
  }

  constant(tensor: Tensor): View {
    const view = this.allocate(tensor.dtype, tensor.shape, { constant: true });
    this.hold(view.buffer, Weight.of(tensor));
    return view;
  }

  /**
   * Runs `work` so that every buffer it allocates is constant. Its launches run at load, and must read only constant
   * buffers.
   */
  atLoad<T>(work: () => T): T {
    const wasAtLoad = this.isAtLoad;
    this.isAtLoad = true;
    try {
      return work();
    } finally {
      this.isAtLoad = wasAtLoad;
    }
  }

  /** Runs `work` so that its launches are skipped at sizes where `isOn`, which is 0 or 1, is 0. */
  when(isOn: D.Dim, work: () => void): void {
    const wasOn = this.isOn;
    this.isOn = D.mul(wasOn, isOn);
    try {
      work();
    } finally {
      this.isOn = wasOn;
    }
  }

  allocate(
    dtype: DType,
    shape: readonly D.Dim[],
    { order, constant = false }: { order?: readonly number[]; constant?: boolean } = {},
  ): View {
    const role = constant ? "constant" : "temporary";
    return newView(dtype, shape, { role: this.isAtLoad ? "constant" : role, storage: storageOf(dtype, role), order });
  }

  /** Appends a launch of the kernel that `emit` writes for a spec. The launch is skipped at sizes where `isOn` is 0. */
  launch<Spec>(name: string, emit: Emitter<Spec>, spec: Spec, isOn: D.Dim = 1): void {
    const { text, buffers } = describe([name, spec]);
    const known = this.emitted.get(emit) ?? new Map<string, FirstLaunch>();
    const first = known.get(text) ?? { launch: this.build(name, emit, spec), buffers };
    this.emitted.set(emit, known.set(text, first));
    const own = <T extends { buffer: PlanBuffer }>(user: T): T =>
      this.shared({ ...user, buffer: buffers[first.buffers.indexOf(user.buffer)] });
    const args = first.launch.args.map((arg) => (arg.kind === "size" ? arg : own(arg)));
    const checks = first.launch.checks?.map((check) => ({ ...check, values: own(check.values) }));
    const [tasks, flops] = [first.launch.tasks, first.launch.flops].map((count) => D.mul(count, isOn, this.isOn));
    if (tasks !== 0) this.launches.push({ ...first.launch, args, tasks, flops, checks });
  }

  /**
   * A rearranged copy of a view, which `make` allocates and fills. `how` names the arrangement. `make` is told whether
   * the copy can be made at load, and in that case runs once for each view and arrangement.
   */
  packed(source: View, how: string, make: (constant: boolean) => View): View {
    if (!isKnownAtLoad(source)) return make(false);
    const { buffer, dtype, shape, strides, offset } = this.shared(source);
    const key = [how, dtype, shape, strides, offset].join(" ");
    const known = this.packings.get(buffer) ?? new Map<string, View>();
    const packed = known.get(key) ?? make(true);
    this.packings.set(buffer, known.set(key, packed));
    return packed;
  }

  private build<Spec>(name: string, emit: Emitter<Spec>, spec: Spec): Launch {
    const k = new KernelBuilder(this.target);
    const { tasks, scratchBytes = 0, flops = 0, checks, clears } = emit(k, spec);
    return { kernel: k.finish(name), args: k.args, tasks, scratchBytes, flops, checks, clears };
  }
}
