/** Collects the dispatches that do one call's work. */
import * as D from "../../dims/index.ts";
import { UnsupportedError } from "../../errors.ts";
import { type BufferRole, isKnownAtLoad, newView, type PlanBuffer, type View } from "../../plan/buffers.ts";
import type { Origin } from "../../plan/plan.ts";
import type { Sizes } from "../../plan/sizes.ts";
import type { DType } from "../../tensor/dtype.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Weight } from "../../tensor/weight.ts";
import type { Dispatch, NodeCheck, Tables } from "./executable.ts";
import { pagesOf, storageOf, type Target, VECTOR_BYTES } from "./target.ts";
import { type Bundle, moduleOf } from "./wgsl/module.ts";
import { Shader } from "./wgsl/shader.ts";

/** What the schedules of one plan share. */
export interface Generation {
  readonly target: Target;
  readonly constants: Map<PlanBuffer, Weight | readonly Dispatch[]>;
  readonly checks: NodeCheck[];
  readonly tables: Tables;
}

export interface KernelShape {
  readonly name: string;
  /** The invocations in a workgroup: at most 256. */
  readonly workgroupSize: number;
  readonly workgroups: D.Dim;
  readonly flops?: D.Dim;
}

/** A multiple of every adapter's subgroup size but the largest, and small enough to spread little work widely. */
const ITEMS_PER_WORKGROUP = 64;

export class Schedule {
  readonly dispatches: Dispatch[] = [];
  readonly target: Target;

  /** The kernels do nothing while `gate`, a bool, is false. */
  constructor(
    private readonly generation: Generation,
    private readonly nodes: readonly Origin[],
    private readonly gate?: View,
  ) {
    this.target = generation.target;
  }

  /** Adds a kernel. Its body has two i32s: `group`, the number of its workgroup, and `thread`, its own within that. */
  dispatch({ name, workgroupSize, workgroups, flops = 0 }: KernelShape, write: (k: Shader) => string): void {
    const { nodes, generation, gate } = this;
    const k = new Shader(this.target, generation.checks.length);
    // WGSL counts a read-only buffer as uniform, so barriers may follow this return.
    const body = gate ? `if (!${k.load(gate, [])}) { return; }\n  ${write(k)}` : write(k);
    for (const check of k.checks) generation.checks.push({ node: nodes[0], check });
    const { code, bound } = moduleOf(k, { workgroupSize, workgroups, body }, this.bundleFor(k));
    const those = (how: "isRead" | "isWritten") => bound.filter((buffer) => k.uses.get(buffer)?.[how]);
    const accesses = { reads: those("isRead"), writes: those("isWritten") };
    const work = { code, bound, hasChecks: k.checks.length > 0, args: k.args, workgroups, flops };
    this.dispatches.push({ kind: "dispatch", name, nodes, ...work, ...accesses });
  }

  /** Adds a kernel whose body runs once for each i32 `item` below `count`. It cannot use barriers. */
  forEach({ name, flops }: Pick<KernelShape, "name" | "flops">, count: D.Dim, write: (k: Shader) => string): void {
    const workgroups = D.ceilDiv(count, ITEMS_PER_WORKGROUP);
    this.dispatch(
      { name, flops, workgroupSize: ITEMS_PER_WORKGROUP, workgroups },
      (k) => /* wgsl */ `let item = group * ${ITEMS_PER_WORKGROUP} + thread;
  if (item >= ${k.size(count)}) { return; }
  ${write(k)}`,
    );
  }

  /** A new row-major buffer. It holds anything until it is written. */
  allocate(dtype: DType, shape: readonly D.Dim[], role: BufferRole = "temporary"): View {
    return newView(dtype, shape, { role, storage: storageOf(dtype, role) });
  }

  /** Has the host fill the whole of a view's buffer, whenever the sizes change. */
  tabulate({ buffer }: View, contents: (sizes: Sizes) => Tensor): void {
    this.generation.tables.set(buffer, contents);
  }

  /**
   * A view that is computed from `sources` alone, such as a packed weight. `make` allocates it in the given role, and
   * fills it through the given schedule. That happens once, at load, if the sources are known then.
   */
  derived(sources: readonly View[], make: (s: Schedule, role: BufferRole) => View): View {
    if (!sources.every(isKnownAtLoad)) return make(this, "temporary");
    const atLoad = new Schedule(this.generation, this.nodes);
    const view = make(atLoad, "constant");
    this.generation.constants.set(view.buffer, atLoad.dispatches);
    return view;
  }

  /** If a kernel has more buffers than it may bind, this copies some that it only reads into one. */
  private bundleFor(k: Shader): Bundle | undefined {
    const { target } = this;
    const uses = [...k.uses.values()];
    const needed = uses.reduce((sum, { buffer }) => sum + pagesOf(buffer, target), Number(k.checks.length > 0));
    if (needed <= target.maxBindings) return undefined;
    const read = uses.flatMap(({ buffer, isWritten }) => (isWritten || pagesOf(buffer, target) > 1 ? [] : buffer));
    const parts = cheapestToCopy(read, needed - target.maxBindings + 1).map(asWords);
    const starts = new Map<PlanBuffer, D.Dim>();
    // The gate may be one of the parts, so they are copied even while it is false.
    const copies = new Schedule(this.generation, this.nodes);
    const whole = copies.derived(parts, (filling, role) => {
      const words = filling.allocate("uint32", [D.sum(parts.map(({ shape }) => shape[0]))], role);
      if (needed - parts.length + pagesOf(words.buffer, target) > target.maxBindings) {
        const limit = `${target.maxBindings} buffers of ${target.maxBindingBytes} bytes`;
        throw new UnsupportedError(`the operands of ${this.nodes[0].described} do not fit this GPU's ${limit}`);
      }
      let start: D.Dim = 0;
      for (const { buffer, shape } of parts) {
        const to = D.sliceLayout(words, 0, start, shape[0]);
        filling.forEach({ name: "bundle" }, shape[0], (copier) =>
          copier.store(to, "item", `word${copier.use(buffer, "isRead").id}(item)`),
        );
        starts.set(buffer, start);
        start = D.add(start, shape[0]);
      }
      return words;
    });
    this.dispatches.push(...copies.dispatches);
    return { buffer: whole.buffer, starts };
  }
}

/** Constants up to this size, such as biases, are cheap to keep twice, and a bundle of them is made only once. */
const SMALL_CONSTANT_BYTES = 2 ** 16;

function cheapestToCopy(buffers: readonly PlanBuffer[], count: number): PlanBuffer[] {
  const costOf = ({ role, bytes }: PlanBuffer) => {
    if (typeof bytes !== "number") return Number.MAX_VALUE;
    return role === "constant" && bytes <= SMALL_CONSTANT_BYTES ? 0 : bytes;
  };
  return buffers.toSorted((a, b) => costOf(a) - costOf(b)).slice(0, count);
}

/** A buffer with its padding, which a kernel may read. */
const asWords = (buffer: PlanBuffer): View => ({
  buffer,
  dtype: "uint32",
  ...D.denseLayout([D.mul(VECTOR_BYTES / 4, D.ceilDiv(buffer.bytes, VECTOR_BYTES))]),
});
