/**
 * Keeps attention masks out of memory. A model computes its mask for every pair of a query and a key, but from values
 * for each query and for each key, such as positions. An attention that is given that formula in place of the mask needs
 * memory only in proportion to the length. The calls that computed the mask are dropped later, if nothing else reads it.
 */
import * as D from "../dims/index.ts";
import { accessesOf, kernelAccesses, type Location } from "../plan/accesses.ts";
import type { PlanBuffer, View } from "../plan/buffers.ts";
import type { Epilogue, Pointwise, PointwiseSpec } from "../plan/kernel-calls.ts";
import type { HostCall, KernelCall, Segment } from "../plan/plan.ts";
import * as F from "../tensor/formula.ts";
import { range } from "../tensor/shape.ts";
import type { PlanBuilder } from "./plan-builder.ts";

/** A mask with a fixed number of pairs up to this is quicker to read than to compute for each head. */
const SMALL_MASK = 2 ** 16;
/** The most steps that a kernel repeats for each score. */
const MAX_STEPS = 24;
/** The most calls that are traced back from a mask. */
const MAX_CALLS = 16;

const variesAlong = ({ shape, strides }: D.Layout, axis: number) => shape.at(axis) !== 1 && strides.at(axis) !== 0;

/** Whether some views, taken together, vary along both the queries and the keys, which are the last two axes. */
const spanPairs = (views: readonly View[]) =>
  [-2, -1].every((axis) => views.some((view) => view.shape.length > 1 && variesAlong(view, axis)));

/**
 * Given a view of a call's output, gives the function that takes the same view of an input. That is possible if each axis
 * of the view is broadcast, or is the start of one axis of the output.
 */
function viewerOf(view: View, output: View): ((input: View) => View) | undefined {
  const free = new Set(range(output.shape.length).filter((axis) => output.shape[axis] !== 1));
  const strideFinders = view.shape.map((extent, axis): ((input: View) => D.Dim) | undefined => {
    if (!variesAlong(view, axis)) return () => 0;
    for (const own of free) {
      const isStart = D.equals(D.min(extent, output.shape[own]), extent);
      const strideOf = ({ strides }: View) =>
        isStart
          ? strides[own]
          : D.broadcastLayout({ shape: [output.shape[own]], strides: [strides[own]], offset: 0 }, [extent]).strides[0];
      if (!D.equals(strideOf(output), view.strides[axis])) continue;
      free.delete(own);
      return strideOf;
    }
    return undefined;
  });
  const isFound = strideFinders.every((finder) => finder !== undefined);
  if (!isFound || view.dtype !== output.dtype || !D.equals(view.offset, output.offset)) return undefined;
  return (input) => ({ ...input, shape: view.shape, strides: strideFinders.map((strideOf) => strideOf(input)) });
}

/** The views that a formula under construction reads. */
class Leaves {
  readonly views: View[] = [];
  readonly of = (view: View): F.Formula => F.input(this.views.push(view) - 1, view.dtype);
}

class MaskInliner {
  /** The calls of the current segment so far. */
  calls: (KernelCall | HostCall)[] = [];
  private time = 0;
  private readonly lastWrites = new Map<Location, number>();
  private readonly makers = new Map<PlanBuffer, PointwiseSpec & { readonly time: number }>();
  /** The layers of a model share their mask, and so share the parts of it that are computed ahead. */
  private readonly found = new Map<PlanBuffer, { view: View; time: number; mask?: Pointwise }[]>();

  constructor(private readonly plan: PlanBuilder) {}

  add(call: KernelCall | HostCall): void {
    const added = this.withMasksInlined(call);
    const time = ++this.time;
    for (const written of accessesOf(added, kernelAccesses).writes) this.lastWrites.set(written, time);
    if (added.kind === "pointwise") this.makers.set(added.output.buffer, { ...added, time });
    if (added.kind === "copy") {
      const { input, output } = added;
      this.makers.set(output.buffer, { formula: F.input(0, input.dtype), inputs: [input], output, time });
    }
    this.calls.push(added);
  }

  private withMasksInlined(call: KernelCall | HostCall): KernelCall | HostCall {
    if (call.kind === "attention") {
      return { ...call, scores: this.inlined(call.scores, call), weights: this.inlined(call.weights, call) };
    }
    // This is how a model finds the queries that see no key.
    if (call.kind !== "reduce" || call.operation !== "max" || !("buffer" in call.input)) return call;
    const isAlongKeys = call.axes.length === 1 && call.axes[0] === call.input.shape.length - 1;
    return { ...call, input: (isAlongKeys && this.formulaFor(call.input, call)) || call.input };
  }

  private inlined(epilogue: Epilogue, reader: KernelCall): Epilogue {
    const masks = epilogue.inputs.map((view) => this.formulaFor(view, reader));
    if (masks.every((mask) => !mask)) return epilogue;
    const leaves = new Leaves();
    const operands = masks.map((mask, index) => {
      const inputs = (mask?.inputs ?? [epilogue.inputs[index]]).map(leaves.of);
      return mask ? F.withInputs(mask.formula, (own) => inputs[own]) : inputs[0];
    });
    const inputs = leaves.views;
    const formula = F.withInputs(epilogue.formula, (index, dtype) => operands[index] ?? F.input(inputs.length, dtype));
    return { formula, inputs };
  }

  private areUnchangedSince(time: number, views: readonly View[]): boolean {
    return views.every(({ buffer }) => (this.lastWrites.get(buffer) ?? 0) < time);
  }

  /** A mask as a formula of views that each vary along the queries or along the keys, but not along both. */
  private formulaFor(view: View, reader: KernelCall): Pointwise | undefined {
    const pairs = D.product(view.shape.slice(-2));
    if (!spanPairs([view]) || (typeof pairs === "number" && pairs <= SMALL_MASK)) return undefined;
    const earlier = this.found.get(view.buffer) ?? [];
    const known = earlier.find(
      (entry) =>
        D.sameLayout(entry.view, view) && this.areUnchangedSince(entry.time, [view, ...(entry.mask?.inputs ?? [])]),
    );
    if (known) return known.mask;
    const traced = this.traced(view);
    const mask = traced && this.withLinearPartsAhead(traced, reader);
    this.found.set(view.buffer, [...earlier, { view, time: this.time + 1, mask }]);
    return mask;
  }

  /** Follows a mask back through the calls that made it, up to the views that do not span pairs. */
  private traced(mask: View): Pointwise | undefined {
    const leaves = new Leaves();
    let callsLeft = MAX_CALLS;
    const trace = (view: View): F.Formula | undefined => {
      if (!spanPairs([view])) return leaves.of(view);
      const maker = view.buffer.role === "temporary" ? this.makers.get(view.buffer) : undefined;
      if (!maker || callsLeft-- === 0 || this.lastWrites.get(view.buffer) !== maker.time) return undefined;
      const viewer = viewerOf(view, maker.output);
      if (!viewer || !this.areUnchangedSince(maker.time, maker.inputs)) return undefined;
      const inputs = maker.inputs.map(viewer).map(trace);
      return inputs.every((input) => input !== undefined) ? F.withInputs(maker.formula, (i) => inputs[i]) : undefined;
    };
    const formula = trace(mask);
    const isSupported = formula?.dtype === mask.dtype && this.plan.capabilities.supportsFormula(formula);
    return isSupported ? { formula, inputs: leaves.views } : undefined;
  }

  /** Adds a call for each part of a formula that does not span pairs, so that only the rest is done for each score. */
  private withLinearPartsAhead({ formula, inputs }: Pointwise, { nodes }: KernelCall): Pointwise | undefined {
    const viewsOf = (part: F.Formula) =>
      F.partsOf(part).flatMap((leaf) => (leaf.op === "input" ? [inputs[leaf.index]] : []));
    const spanning = F.partsOf(formula).filter((part) => spanPairs(viewsOf(part)));
    if (spanning.length > MAX_STEPS) return undefined;
    const leaves = new Leaves();
    const rest = F.withParts(formula, (part) => {
      const views = viewsOf(part);
      if (spanning.includes(part) || views.length === 0) return undefined;
      if (part.op === "input") return leaves.of(inputs[part.index]);
      const { shape } = views[0];
      const own = shape.map((extent, axis) => (views.some((view) => variesAlong(view, axis)) ? extent : 1));
      const output = this.plan.allocate(part.dtype, own);
      const operands = new Leaves();
      const ahead = F.withInputs(part, (index) => operands.of({ ...inputs[index], shape: own }));
      this.add({ kind: "pointwise", formula: ahead, inputs: operands.views, output, nodes });
      return leaves.of(D.broadcastLayout(output, shape));
    });
    return { formula: rest, inputs: leaves.views };
  }
}

export function withMasksInlined(segments: readonly Segment<KernelCall>[], plan: PlanBuilder): Segment<KernelCall>[] {
  const inliner = new MaskInliner(plan);
  return segments.map((segment) => {
    inliner.calls = [];
    for (const call of segment.calls) inliner.add(call);
    return { ...segment, calls: inliner.calls };
  });
}
