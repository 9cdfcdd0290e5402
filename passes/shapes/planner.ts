/** Finds the fewest nodes that compute given sizes from the tensors in a `SizeIndex`. */
import * as D from "../../src/dims/index.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { isStructural } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import type { Parameters } from "../../src/ops/definition.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { splitsOf } from "./arithmetic.ts";
import { positivity } from "./positive.ts";
import { keyOf, type SizeContents, type SizeIndex, type SizeSource, vectorOf } from "./size-index.ts";

/** A tree of ops that is not staged yet. Subtrees with the same key give the same tensor, and are staged and counted once. */
export interface SizeComputation {
  readonly key: string;
  /** The cost of the last op alone, in nodes. */
  readonly price: number;
  readonly inputs: readonly SizeComputation[];
  build(inputs: OutletId[]): OutletId;
}

/** The extra cost of a Shape of a computed tensor. It gives the tensor one more reader, which can block other rules. */
export const INNER_SURCHARGE = 1 / 1024;

const FIRST_WITH_SHAPE_RANGE = 15;
const FIRST_WITH_INTEGER_MIN = 12;
const FIRST_WITH_BROADCASTING = 7;

export const atHand = (outlet: OutletId): SizeComputation => ({
  key: `${outlet}`,
  price: 0,
  inputs: [],
  build: () => outlet,
});

const isSymbolic = (dim: D.Dim): dim is D.SymbolicDim => typeof dim !== "number";

export class Planner {
  private readonly staged = new Map<string, OutletId>();
  private readonly plans = new Map<string, SizeComputation | undefined>();
  private readonly opset: number;

  constructor(
    private readonly patch: Rewriter,
    private readonly indexes: readonly SizeIndex[],
    private readonly mayRead: (source: SizeSource) => boolean = () => true,
  ) {
    this.opset = patch.model.opsets.get("") ?? 0;
  }

  /** The number of nodes that a computation would add. */
  cost(plan: SizeComputation, counted = new Set<string>()): number {
    if (counted.has(plan.key) || this.staged.has(plan.key)) return 0;
    counted.add(plan.key);
    return plan.inputs.reduce((sum, input) => sum + this.cost(input, counted), plan.price);
  }

  /** The cheapest option, or the first of several that cost the same. */
  cheapest<T>(
    options: readonly T[],
    planOf: (option: T) => SizeComputation | undefined,
  ): { option: T; plan: SizeComputation } | undefined {
    let best: { option: T; plan: SizeComputation; cost: number } | undefined;
    for (const option of options) {
      const plan = planOf(option);
      const cost = plan ? this.cost(plan) : Number.POSITIVE_INFINITY;
      if (plan && (!best || cost < best.cost)) best = { option, plan, cost };
      if (cost === 0) break;
    }
    return best;
  }

  stage(plan: SizeComputation): OutletId {
    let outlet = this.staged.get(plan.key);
    if (outlet) return outlet;
    outlet = plan.build(plan.inputs.map((input) => this.stage(input)));
    this.staged.set(plan.key, outlet);
    if (plan.price > 0) {
      this.indexes[0].add(outlet, this.patch.fact(outlet));
      this.reconsider();
    }
    return outlet;
  }

  /** To be called when a size index has grown. */
  reconsider(): void {
    this.plans.clear();
  }

  /** A computation that adds no node: a constant, or a tensor that exists. */
  free(contents: SizeContents): SizeComputation | undefined {
    const { dims, shape, dtype } = contents;
    const key = keyOf(contents);
    if (D.isStatic(dims)) {
      return { key, price: 0, inputs: [], build: () => this.patch.constant(Tensor.from(dims, shape, dtype)) };
    }
    const source = this.sources((index) => index.holding(contents)).find(({ isShape }) => !isShape);
    const outlet = this.staged.get(key) ?? source?.outlet;
    return outlet && atHand(outlet);
  }

  plan(contents: SizeContents): SizeComputation | undefined {
    const key = keyOf(contents);
    if (!this.plans.has(key)) {
      // A search that comes back to its own goal finds nothing there.
      this.plans.set(key, undefined);
      this.plans.set(key, this.free(contents) ?? this.cheapest(this.options(contents), (plan) => plan)?.plan);
    }
    return this.plans.get(key);
  }

  private sources(find: (index: SizeIndex) => readonly SizeSource[]): SizeSource[] {
    return this.indexes.flatMap(find).filter(this.mayRead);
  }

  private step(
    goal: SizeContents,
    type: string,
    inputs: (SizeComputation | undefined)[],
    parameters?: Parameters,
  ): SizeComputation | undefined {
    if (!inputs.every((input) => input !== undefined)) return undefined;
    return { key: keyOf(goal), price: 1, inputs, build: (outlets) => this.patch.op(type, outlets, parameters) };
  }

  private options(goal: SizeContents): (SizeComputation | undefined)[] {
    const { dims, shape, dtype } = goal;
    if (this.opset < FIRST_WITH_BROADCASTING) return [];
    if (dtype === "int32") return [this.step(goal, "Cast", [this.plan({ ...goal, dtype: "int64" })], { to: 6 })];
    if (dtype !== "int64") return [];
    if (shape.length > 1) return [this.step(goal, "Reshape", [this.plan(vectorOf(dims)), this.free(vectorOf(shape))])];
    const first = known(dims.find(isSymbolic));
    const keys = new Set([first.key, ...D.structureOf(first).flatMap(({ atoms }) => atoms.map(({ key }) => key))]);
    const related = this.sources((index) => [...index.holding(goal), ...[...keys].flatMap((k) => index.including(k))]);
    const derived = related.flatMap((source) => [this.picked(goal, source), this.scaled(goal, source)]);
    return [...derived, ...(dims.length === 1 ? this.computed(goal, first) : [this.joined(goal)])];
  }

  private measure(outlet: OutletId, goal: SizeContents, parameters?: Parameters): SizeComputation | undefined {
    const step = this.step(goal, "Shape", [atHand(outlet)], parameters);
    return step && !isStructural(this.patch.node(outlet.node).op) ? { ...step, price: 1 + INNER_SURCHARGE } : step;
  }

  private whole({ outlet, contents, isShape }: SizeSource): SizeComputation | undefined {
    return isShape ? (this.free(contents) ?? this.measure(outlet, contents)) : atHand(outlet);
  }

  /** Picks the goal from the entries of one tensor. */
  private picked(goal: SizeContents, source: SizeSource): SizeComputation | undefined {
    const { dims, shape } = source.contents;
    const isVector = goal.shape.length === 1;
    const start = dims.findIndex((_, i) => D.sameDims(dims.slice(i, i + goal.dims.length), goal.dims));
    if (source.isShape && isVector && start >= 0) {
      if (dims.length === goal.dims.length) return this.whole(source);
      const bounds = { start: start || undefined, end: start + goal.dims.length };
      if (this.opset >= FIRST_WITH_SHAPE_RANGE && !this.free(source.contents)) {
        return this.measure(source.outlet, goal, bounds);
      }
    }
    const indices = goal.dims.map((dim) => dims.findIndex((other) => D.equals(dim, other)));
    if (indices.includes(-1)) return undefined;
    if (shape.length === 1)
      return this.step(goal, "Gather", [this.whole(source), this.free({ ...goal, dims: indices })]);
    return goal.dims.length === 1 ? this.step(goal, "Unsqueeze", [this.whole(source)], { axes: [0] }) : undefined;
  }

  /** One tensor times or plus a constant vector, to which it broadcasts. */
  private scaled(goal: SizeContents, source: SizeSource): SizeComputation | undefined {
    const { dims, shape } = source.contents;
    if (shape.length > goal.shape.length || (dims.length !== 1 && dims.length !== goal.dims.length)) return undefined;
    if (keyOf(source.contents) === keyOf(goal)) return undefined;
    const base = (i: number) => dims[i % dims.length];
    const operands = {
      Mul: goal.dims.map((dim, i) => (dim === 0 || base(i) === 0 ? dim : (D.exactDiv(dim, base(i)) ?? dim))),
      Add: goal.dims.map((dim, i) => D.sub(dim, base(i))),
    };
    for (const [type, operand] of Object.entries(operands)) {
      if (!D.isStatic(operand)) continue;
      const apply = type === "Mul" ? D.mul : D.add;
      if (!operand.every((entry, i) => D.equals(apply(base(i), entry), goal.dims[i]))) continue;
      return this.step(goal, type, [this.whole(source), this.free({ ...goal, dims: operand })]);
    }
    return undefined;
  }

  /** A Concat of the cheapest runs: `best[end]` covers the entries before `end`. */
  private joined(goal: SizeContents): SizeComputation | undefined {
    const { dims } = goal;
    const join = (parts: SizeComputation[]) => this.step(goal, "Concat", parts, { axis: 0 });
    const best: (SizeComputation[] | undefined)[] = [[]];
    for (let end = 1; end <= dims.length; end++) {
      const covers = best.flatMap((head, start) => {
        const isWorthTrying = end - start < dims.length && (end - start <= 4 || D.isStatic(dims.slice(start, end)));
        const run = head && isWorthTrying && this.plan(vectorOf(dims.slice(start, end)));
        return run ? [[...head, run]] : [];
      });
      best.push(this.cheapest(covers, join)?.option);
    }
    const parts = best[dims.length];
    return parts && join(parts);
  }

  /** One operation on simpler dims. Where one operand is a vector, the other may be a scalar. */
  private computed(goal: SizeContents, dim: D.SymbolicDim): (SizeComputation | undefined)[] {
    return splitsOf(dim, positivity(this.patch)).flatMap(({ type, operands }) => {
      if (["Min", "Max"].includes(type) && this.opset < FIRST_WITH_INTEGER_MIN) return [];
      const plans = operands.map((operand) => this.plan({ ...goal, dims: [operand] }));
      const mixed = operands.flatMap((operand, i) => {
        const scalar = isSymbolic(operand) && this.free({ ...goal, dims: [operand], shape: [] });
        return scalar ? [plans.with(i, scalar)] : [];
      });
      return [plans, ...mixed].map((inputs) => this.step(goal, type, inputs));
    });
  }
}
