/** A lowering is a function that turns a node of one op type into views or kernel calls. */
import * as D from "../dims/index.ts";
import type { OpContext } from "../ops/context.ts";
import type { View } from "../plan/buffers.ts";
import type { Epilogue, KernelKind } from "../plan/kernel-calls.ts";
import { DTYPES, type DType } from "../tensor/dtype.ts";
import * as F from "../tensor/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { PlanBuilder } from "./plan-builder.ts";

/** One node while it is lowered. All its sizes will be known when it runs. */
export interface Site {
  readonly op: OpContext;
  readonly plan: PlanBuilder;
  input(slot: number): View;
  /** The view of an image's whole buffer, if that includes margins for the padding of the convolution that reads it. */
  roomAround(image: View): View | undefined;
  outputShape(slot?: number): readonly D.Dim[];
  /** Allocates an output. `order` is the preferred order of its axes, from outermost to innermost. */
  output(order?: readonly number[], slot?: number): View;
  constant(tensor: Tensor): View;
  /** A key for a `random` call, which is new on each run. */
  randomKey(): View;
}

/** Work that ends in one output, and that can apply elementwise ops to each result before storing it. */
export interface Producer {
  /** The kinds of call that `emit` may add, which the backend must have. */
  readonly uses: readonly KernelKind[];
  readonly order?: readonly number[];
  /** The elementwise step with which the op itself ends, such as adding a bias. */
  tail?(result: F.Formula, operand: (view: View) => F.Formula): F.Formula;
  emit(output: View, epilogue: Epilogue): void;
}

/** Gives the outputs, or a producer of the only one. To leave the node to the interpreter, it calls `decline`. */
export type Lowering = (site: Site) => readonly View[] | Producer;

export type Lowerings = Readonly<Record<string, Lowering>>;

/**
 * A node whose output sizes only a run can tell. Its lowering works them out from integers that it reads, and passes them
 * to `settle`. Until then it may add only calls that need none of those. What it requires through `op` is checked in the
 * run.
 */
export interface LateSite extends Site {
  /** The elements of a small input of integers. */
  operand(slot: number): readonly D.Dim[];
  /** The elements of a small row-major view of integers, once the calls so far have run. */
  read(view: View): readonly D.Dim[];
  /** A new symbol for a dim, which keeps the dims that are made of it short. */
  named(dim: D.Dim): D.Dim;
  /** The same for a size. A run is refused where it is negative or too large. */
  namedSize(dim: D.Dim): D.Dim;
  /** Takes the shape of each output. */
  settle(...shapes: (readonly D.Dim[])[]): void;
}

export type LateLowering = (site: LateSite) => readonly View[];

export type LateLowerings = Readonly<Record<string, LateLowering>>;

/** Whether the float32 kernels serve a type. */
export const isSingle = (dtype: DType): boolean => DTYPES[dtype].storage === Float32Array;

export class Declined extends Error {
  override name = "Declined";
}

/** Leaves the node to the interpreter. The reason is shown in the plan, after the word "because". */
export function decline(reason: string): never {
  throw new Declined(reason);
}

/** Declines unless the kernel serves the type. */
export function requireType(dtype: DType, isServed: (dtype: DType) => boolean = isSingle): void {
  if (!isServed(dtype)) decline(`its kernel does not take ${dtype}`);
}

/** A formula under construction, over views that broadcast to one shape. */
export class FormulaOperands {
  readonly views: View[] = [];
  private readonly leaves = new Map<View, F.Formula>();

  constructor(private readonly shape: readonly D.Dim[]) {}

  readonly of = (view: View): F.Formula => {
    const leaf = this.leaves.get(view) ?? F.input(this.views.push(D.broadcastLayout(view, this.shape)) - 1, view.dtype);
    this.leaves.set(view, leaf);
    return leaf;
  };

  /** Stands for a producer's result. It becomes the formula's last input, after all the views. */
  result(dtype: DType): F.Formula {
    const { views } = this;
    return {
      op: "input",
      dtype,
      get index() {
        return views.length;
      },
    };
  }
}

/** The same epilogue, for an output that has been rearranged by `change`. */
export const rearranged = ({ formula, inputs }: Epilogue, change: (view: View) => View): Epilogue => ({
  formula,
  inputs: inputs.map(change),
});

/** A view with `count` axes of size 1 put in before `axis`. */
export const withUnitAxes = (view: View, axis: number, count = 1): View => ({
  ...view,
  shape: view.shape.toSpliced(axis, 0, ...new Array<D.Dim>(count).fill(1)),
  strides: view.strides.toSpliced(axis, 0, ...new Array<D.Dim>(count).fill(0)),
});

/** A vector of one value for each channel, which broadcasts against [N, C, ...spatial] of this rank. */
export const perChannel = (view: View, rank: number): View => withUnitAxes(view, 1, rank - 2);
