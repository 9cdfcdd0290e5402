/** What a lowering is: how one op type becomes views or kernel launches. */
import * as D from "../dims/index.ts";
import type { Epilogue, Schedule, View } from "../backends/cpu/index.ts";
import type { OpContext } from "../ops/context.ts";
import { DTYPES, type DType } from "../tensor/dtype.ts";
import * as F from "../tensor/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** One node while it is lowered. All its sizes will be known when it runs. */
export interface Site {
  readonly op: OpContext;
  readonly schedule: Schedule;
  input(slot: number): View;
  outputShape(slot?: number): readonly D.Dim[];
  /** Memory for an output. `order` is a wish, for its axes from outermost to innermost. */
  output(order?: readonly number[], slot?: number): View;
  constant(tensor: Tensor): View;
}

/** Work that ends in one output, and that can apply elementwise ops to each result before storing it. */
export interface Producer {
  readonly order?: readonly number[];
  /** The op's own elementwise end, such as adding a bias. */
  tail?(result: F.Formula, operand: (view: View) => F.Formula): F.Formula;
  emit(output: View, epilogue: Epilogue): void;
}

/** Gives the outputs, or a producer of the only one. Giving nothing leaves the node to the interpreter. */
export type Lowering = (site: Site) => readonly View[] | Producer | undefined;

export type Lowerings = Readonly<Record<string, Lowering>>;

/** Whether the float32 kernels serve a type. */
export const isSingle = (dtype: DType): boolean => DTYPES[dtype].storage === Float32Array;

/** Whether a kernel can read a view at load. */
export const isFixed = ({ region, shape, strides, offset }: View): boolean =>
  region.constant && D.isStatic([...shape, ...strides, offset]);

/** A formula under construction, over views that broadcast to one shape. */
export class Operands {
  readonly views: View[] = [];
  private readonly leaves = new Map<View, F.Formula>();

  constructor(private readonly shape: readonly D.Dim[]) {}

  readonly of = (view: View): F.Formula => {
    const leaf = this.leaves.get(view) ?? F.input(this.views.push(D.broadcastLayout(view, this.shape)) - 1, view.dtype);
    this.leaves.set(view, leaf);
    return leaf;
  };

  /** A producer's result. It is the input after the last view, however many those turn out to be. */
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
