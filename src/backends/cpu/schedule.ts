import * as D from "../../dims/index.ts";
import type { DType } from "../../tensor/dtype.ts";
import { type Check, type Launch, type Region, type Target, type View, widthOf } from "./contract.ts";
import { Builder } from "./ir/builder.ts";

export interface Work {
  readonly tasks: D.Dim;
  readonly scratchBytes?: D.Dim;
  readonly flops?: D.Dim;
  readonly checks?: readonly Check[];
}

/** Writes a kernel from a plan, which is plain data. It must depend on nothing else, because its result is reused. */
export type Emitter<Plan> = (k: Builder, plan: Plan) => Work;

/**
 * Text that is equal for two plans only if they differ in nothing but which regions they name, and those regions in
 * the order met.
 */
function describe(plan: unknown): { text: string; regions: Region[] } {
  const seen = new Map<object, number>();
  const regions: Region[] = [];
  const field = ([key, value]: [string, unknown]): string => {
    if (key !== "region") return `${key}:${visit(value)}`;
    if (!regions.includes(value as Region)) regions.push(value as Region);
    return `@${regions.indexOf(value as Region)}`;
  };
  function visit(value: unknown): string {
    if (typeof value !== "object" || value === null) return Object.is(value, -0) ? "-0" : String(value);
    if (value instanceof D.Expression) return JSON.stringify(D.keyOf(value));
    if (Array.isArray(value)) return `[${value.map(visit)}]`;
    // Formulas share their parts, and would grow exponentially if written out.
    if (seen.has(value)) return `#${seen.get(value)}`;
    seen.set(value, seen.size);
    return `{${Object.entries(value).map(field)}}`;
  }
  return { text: visit(plan), regions };
}

/** The launches that compute something, in order. */
export class Schedule {
  readonly launches: Launch[] = [];
  private readonly emitted = new Map<unknown, Map<string, { launch: Launch; regions: Region[] }>>();
  private readonly packings = new WeakMap<Region, Map<string, View>>();

  private isAtLoad = false;

  constructor(readonly target: Target) {}

  /** All that `work` allocates is constant, so its launches run at load. They must read only constant regions. */
  atLoad<T>(work: () => T): T {
    this.isAtLoad = true;
    try {
      return work();
    } finally {
      this.isAtLoad = false;
    }
  }

  allocate(
    dtype: DType,
    shape: readonly D.Dim[],
    { order, constant = false }: { order?: readonly number[]; constant?: boolean } = {},
  ): View {
    const region = { bytes: D.mul(D.product(shape), widthOf(dtype)), constant: constant || this.isAtLoad };
    return { ...D.denseLayout(shape, order), region, dtype };
  }

  /** Appends a launch of the kernel that `emit` writes for a plan. It has no tasks at sizes where `isOn` is 0. */
  launch<Plan>(name: string, emit: Emitter<Plan>, plan: Plan, isOn: D.Dim = 1): void {
    const { text, regions } = describe([name, plan]);
    const known = this.emitted.get(emit) ?? new Map<string, { launch: Launch; regions: Region[] }>();
    const first = known.get(text) ?? { launch: this.build(name, emit, plan), regions };
    this.emitted.set(emit, known.set(text, first));
    const own = <T extends { region: Region }>(user: T): T => ({
      ...user,
      region: regions[first.regions.indexOf(user.region)],
    });
    const args = first.launch.args.map((arg) => (arg.kind === "size" ? arg : own(arg)));
    const checks = first.launch.checks?.map((check) => ({ ...check, values: own(check.values) }));
    const [tasks, flops] = [D.mul(first.launch.tasks, isOn), D.mul(first.launch.flops, isOn)];
    if (tasks !== 0) this.launches.push({ ...first.launch, args, tasks, flops, checks });
  }

  /**
   * A rearranged copy of a view, which `make` allocates and fills. `how` names the arrangement. `make` is told whether
   * the copy can be made at load, and in that case runs once for each view and arrangement.
   */
  packed(source: View, how: string, make: (constant: boolean) => View): View {
    const { region, shape, strides, offset } = source;
    if (!region.constant || !D.isStatic([...shape, ...strides, offset])) return make(false);
    const key = [how, source.dtype, shape, strides, offset].join(" ");
    const known = this.packings.get(region) ?? new Map<string, View>();
    const packed = known.get(key) ?? make(true);
    this.packings.set(region, known.set(key, packed));
    return packed;
  }

  private build<Plan>(name: string, emit: Emitter<Plan>, plan: Plan): Launch {
    const k = new Builder(this.target);
    const { tasks, scratchBytes = 0, flops = 0, checks } = emit(k, plan);
    return { kernel: k.finish(name), args: k.args, tasks, scratchBytes, flops, checks };
  }
}
