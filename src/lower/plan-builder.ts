/** Collects the buffers and kernel calls of the lowerings. */
import type { Dim } from "../dims/index.ts";
import { kernelAccesses } from "../plan/accesses.ts";
import type { Capabilities } from "../plan/backend.ts";
import { type BufferRole, isKnownAtLoad, newView, type PlanBuffer, type View } from "../plan/buffers.ts";
import type { KernelKind, KernelWork } from "../plan/kernel-calls.ts";
import { makersOf } from "../plan/liveness.ts";
import type { KernelCall, Origin } from "../plan/plan.ts";
import type { DType } from "../tensor/dtype.ts";
import type { Formula } from "../tensor/formula.ts";
import type { Weight } from "../tensor/weight.ts";
import { decline } from "./lowering.ts";

export interface AllocateOptions {
  /** The axes from outermost to innermost. */
  readonly order?: readonly number[];
  readonly role?: BufferRole;
}

/** How the reason for declining starts, where the backend lacks a call. */
export const NO_KERNEL = "the backend has no";

export class PlanBuilder {
  /** The work that has been added since the last `takeCalls`. */
  private readonly pending: KernelWork[] = [];
  private readonly sources = new Map<PlanBuffer, Weight | readonly KernelCall[]>();
  private readonly weightViews = new Map<Weight, View>();
  private readonly derivations = new Map<PlanBuffer, Map<string, View>>();
  /** Whether the work that is being added will run at load. */
  isAtLoad = false;

  constructor(readonly capabilities: Capabilities) {}

  allocate(dtype: DType, shape: readonly Dim[], { order, role = "temporary" }: AllocateOptions = {}): View {
    const storage = this.capabilities.storageOf(dtype, role);
    return newView(dtype, shape, { role: this.isAtLoad ? "constant" : role, storage, order });
  }

  /** A weight as calls see it. It is not read unless a call needs it. */
  viewOf(weight: Weight): View {
    const view = this.weightViews.get(weight) ?? this.allocate(weight.dtype, weight.shape, { role: "constant" });
    this.weightViews.set(weight, view);
    this.sources.set(view.buffer, weight);
    return view;
  }

  /** Declines the current node if the backend lacks this kind of call. */
  require(kind: KernelKind, work?: KernelWork): void {
    if (!this.capabilities.supportsCall(kind, work)) decline(`${NO_KERNEL} ${kind} kernel`);
  }

  /** Declines the current node if the backend cannot compute a formula. */
  requireFormula(formula: Formula): void {
    if (!this.capabilities.supportsFormula(formula)) decline(`no kernel computes its formula in ${formula.dtype}`);
  }

  add(work: KernelWork): void {
    this.require(work.kind, work);
    this.pending.push(work);
  }

  copy(input: View, output: View): void {
    this.add({ kind: "copy", input, output });
  }

  /**
   * Runs `work` so that every buffer it allocates is constant. Its calls run at load, and must read only constant
   * buffers.
   */
  atLoad<T>(work: () => T): T {
    this.isAtLoad = true;
    try {
      return work();
    } finally {
      this.isAtLoad = false;
    }
  }

  /**
   * A view that is computed from `source` alone, which `make` allocates in the given role and fills. `how` names the
   * computation. Where the source is known at load, the result is a constant, and is made once.
   */
  derived(source: View, how: string, make: (role: BufferRole) => View): View {
    if (!isKnownAtLoad(source)) return make("temporary");
    const { buffer, dtype, shape, strides, offset } = source;
    const key = [how, dtype, shape, strides, offset].join(" ");
    const known = this.derivations.get(buffer) ?? new Map<string, View>();
    const view = known.get(key) ?? make("constant");
    this.derivations.set(buffer, known.set(key, view));
    return view;
  }

  /**
   * Turns the pending work into calls. Those that write constants are set aside to run at load, and the others are
   * returned.
   */
  takeCalls(nodes: readonly Origin[]): KernelCall[] {
    return this.pending.splice(0).flatMap((work) => {
      const call = { ...work, nodes };
      const made = kernelAccesses(work).writes.filter(({ role }) => role === "constant");
      for (const constant of made) this.sources.set(constant, [...makersOf(this.sources.get(constant)), call]);
      return made.length === 0 ? call : [];
    });
  }

  readonly sourceOf = (constant: PlanBuffer) => this.sources.get(constant);
}
