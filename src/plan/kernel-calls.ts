/** What a backend's kernels can be asked to do. Each spec says what to compute, and nothing of how. */
import type { Dim } from "../dims/index.ts";
import type { Resize } from "../ops/resample/tables.ts";
import type { Formula } from "../tensor/formula.ts";
import type { View } from "./buffers.ts";
import type { RepeatSpec } from "./repeat.ts";
import type { AlignRegionsSpec, CheckSpec, ExtentSpec, NonZeroSpec, SuppressSpec } from "./selection-calls.ts";

/** A formula over views that have been broadcast to the output's shape. */
export interface Pointwise {
  readonly formula: Formula;
  readonly inputs: readonly View[];
}

/** What is done to each result before it is stored. The result is input number `inputs.length` of the formula. */
export type Epilogue = Pointwise;

export interface PointwiseSpec extends Pointwise {
  readonly output: View;
}

/** Both views have one shape and one type. */
export interface CopySpec {
  readonly input: View;
  readonly output: View;
}

/** output[i] = start + i * step, as int64. `start` and `step` fit 32 bits. */
export interface ProgressionSpec {
  readonly count: Dim;
  readonly start: Dim;
  readonly step: Dim;
  /** Brings each value into [0, size), by starting over at an end or by turning round there. */
  readonly within?: { readonly size: Dim; readonly mode: "wrap" | "reflect" };
  readonly output: View;
}

/** Fills a dense float32 vector with numbers that are spread evenly over [0, 1), and that follow from the key. */
export interface RandomSpec {
  readonly key: View;
  readonly output: View;
}

export interface MatmulSpec {
  /** [...batch, M, K] */
  readonly a: View;
  /** [...batch, K, N] */
  readonly b: View;
  readonly output: View;
  readonly epilogue?: Epilogue;
}

/** Operands of bytes have their zero points taken off, and are summed exactly, in int32. */
export interface ZeroPoints {
  /** Of the first operand, to which it broadcasts. It is 0 if absent. */
  readonly inputZero?: View;
  /** Of the second operand. A view broadcasts to the output. */
  readonly weightZero: View | number;
}

/** The batch axes of `a` and `b` have yet to be broadcast to the output's. */
export interface IntegerMatmulSpec extends Required<MatmulSpec>, ZeroPoints {}

/** output[...rows, n] = epilogue(Σ a[...rows, d] * (field d of column n - zero) * scale) */
export interface BlockMatmulSpec {
  readonly a: View;
  /** [word, n] of int32. A word holds fields of `bits` bits, from its low end up. */
  readonly words: View;
  /** [block, n] */
  readonly scales: View;
  /** [block, n] of uint8 or floats. Without it, zero is the middle of a field's range. */
  readonly zeros?: View;
  /** If given, a field picks one of these levels in place of `field - zero`, and each byte holds its high field first. */
  readonly levels?: readonly number[];
  readonly bits: number;
  /** The terms of each sum. A column holds whole blocks, so its last block may reach further. */
  readonly depth: number;
  /** A power of two, whose fields fill whole words. */
  readonly blockSize: number;
  /**
   * Allows each block of a row of `a` to be rounded to multiples of 1/127 of its greatest magnitude. It needs blocks of at
   * least 16, and no `levels`.
   */
  readonly mayRoundRows?: boolean;
  readonly output: View;
  readonly epilogue: Epilogue;
}

/** Each list has an entry for each spatial axis. Tap t of output o is input o * stride - padBefore + t * dilation. */
export interface Sliding {
  readonly window: readonly number[];
  readonly strides: readonly number[];
  readonly dilations: readonly number[];
  /** Never negative. */
  readonly padsBefore: readonly Dim[];
}

export interface ConvSpec extends Omit<Sliding, "window"> {
  /** [N, C, ...spatial] */
  readonly input: View;
  /** The whole of a buffer that holds only the input, and room for its padding. The call may write the padding there. */
  readonly room?: View;
  /** [O, C / groups, ...window], all static. */
  readonly weights: View;
  readonly output: View;
  readonly groups: number;
  readonly epilogue?: Epilogue;
}

export interface IntegerConvSpec extends Required<Omit<ConvSpec, "room">>, Pick<ConvSpec, "room">, ZeroPoints {}

/** The scalars with which uint8 spans 0 and all the input's floats, as DynamicQuantizeLinear defines them. */
export interface ByteRangeSpec {
  readonly input: View;
  readonly scale: View;
  readonly zero: View;
}

export interface PoolSpec extends Sliding {
  readonly operation: "max" | "average";
  readonly input: View;
  readonly output: View;
  readonly padsAfter: readonly Dim[];
  /** Whether an average counts padding. It never counts what lies beyond that. */
  readonly countPadding: boolean;
  /** Only for an average, and set if its input holds bytes. */
  readonly grid?: ByteGrid;
  /** Only for an average. */
  readonly epilogue?: Epilogue;
}

/** A byte x stands for the float32 (x - zero) · scale. `zero` is an integer. */
export interface ByteGrid {
  readonly zero: number;
  readonly scale: number;
}

/** output = epilogue(weights(softmax(scores(queries × keys))) × values) */
export interface AttentionSpec {
  /** [...batch, query, feature], with a fixed number of features. */
  readonly queries: View;
  /** [...batch, feature, key] */
  readonly keys: View;
  /** [...batch, key, channel], with a fixed number of channels. */
  readonly values: View;
  /** Both are over [...batch, query, key], and give floats. */
  readonly scores: Epilogue;
  readonly weights: Epilogue;
  /** [...batch, query, channel] */
  readonly output: View;
  readonly epilogue: Epilogue;
}

/** A reduction of floats, in any order. */
export interface ReduceSpec {
  readonly operation: "sum" | "mean" | "max" | "min" | "prod";
  /** The terms may be a formula of views that have one shape. They are then never stored. */
  readonly input: View | Pointwise;
  readonly axes: readonly number[];
  /** Keeps the reduced axes, as 1. */
  readonly output: View;
}

export interface SoftmaxSpec {
  readonly input: View;
  readonly axis: number;
  readonly log: boolean;
  readonly output: View;
}

/** output = epilogue(d / √(mean(d²) + epsilon)), where d is the input, less its mean if `subtractMean` is set. */
export interface NormaliseSpec {
  readonly input: View;
  readonly axes: readonly number[];
  readonly epsilon: number;
  readonly subtractMean: boolean;
  readonly output: View;
  readonly epilogue?: Epilogue;
}

/** Running totals, one element after another. */
export interface ScanSpec {
  readonly operation: "sum" | "prod" | "max" | "min";
  readonly input: View;
  readonly axes: readonly number[];
  /** Which totals are stored: the one before each element, the one after each, or the last, in axes of size 1. */
  readonly keeps: "before" | "after" | "last";
  readonly output: View;
}

/** The largest or the smallest elements along an axis, in order. Of equal elements, the first that is met wins. */
export interface RankSpec {
  readonly input: View;
  readonly axis: number;
  readonly largest: boolean;
  /** Whether NaN beats every number, or loses to it. */
  readonly nanWins: boolean;
  readonly fromEnd: boolean;
  /** As many as these have room for, which the input must be able to fill. Without `values`, that is one. */
  readonly values?: View;
  readonly positions: View;
}

/** Indices into one axis. A negative one counts from the end, and one that is out of range fails the run. */
export interface Lookup {
  readonly indices: View;
  readonly extent: Dim;
  readonly stride: Dim;
}

/** Each element lies where `base` has it, plus each lookup's index times its stride. All the views have one shape. */
export interface Indexed {
  readonly base: View;
  readonly lookups: readonly Lookup[];
}

export interface GatherSpec {
  readonly input: Indexed;
  readonly output: View;
}

/** Writes in row-major order, so that of two updates of one element the later wins. */
export interface ScatterSpec {
  readonly updates: View;
  readonly output: Indexed;
  /** A formula of the old element and the update. Without it, the update replaces the element. */
  readonly combine?: Formula;
}

/** Fills the table for an axis of `size` inputs that is resized to `length` outputs. A view of a setting is a scalar. */
export interface SamplesSpec extends Pick<Resize, "transform" | "rounding" | "fractionalLength" | "excludeOutside"> {
  readonly size: Dim;
  readonly length: Dim;
  /** Without one, it is length / size. */
  readonly scale?: number | View;
  /** The start and the end, as fractions of the axis. */
  readonly crop?: readonly [number | View, number | View];
  /** The coefficient of Keys' cubic convolution, which has four taps. Without one the filter is linear, and has two. */
  readonly cubic?: number;
  /** Both are [output, tap]. Without weights, each output has only the index of the nearest input. */
  readonly indices: View;
  readonly weights?: View;
  /** For each output, whether it lies outside the input. */
  readonly outside?: View;
}

/** output[…, i, …] = Σ weights[i, tap] * input[…, indices[i, tap], …] */
export interface BlendSpec {
  readonly indices: View;
  readonly weights: View;
  readonly input: View;
  readonly axis: number;
  readonly output: View;
}

/** One part of a recurrent step: it multiplies state `source` by the weights, and then sets states, in order. */
export interface RecurrenceStage {
  readonly source: number;
  /** [directions, gates * hidden, hidden], all static. */
  readonly weights: View;
  /** A formula's inputs are the states, the operands, and the sums of each gate. */
  readonly updates: readonly { readonly state: number; readonly formula: Formula }[];
}

export interface RecurrenceSpec {
  /** For each direction. */
  readonly backwards: readonly boolean[];
  /** Each view is [directions, batch, hidden]. A state starts as 0 by default, and an empty sequence leaves 0. */
  readonly states: readonly { readonly initial?: View; readonly final?: View }[];
  /** Shaped like the output. */
  readonly operands: readonly View[];
  readonly stages: readonly RecurrenceStage[];
  /** Sets a state before each step, from state 0, its least element in the whole batch, and its greatest. */
  readonly ranged?: { readonly state: number; readonly formula: Formula };
  /** [batch]. A length that is negative, or more than the steps, fails the run. */
  readonly lengths?: View;
  /** [directions, batch, steps, hidden]: state 0 after each step, and 0 past the end of a sequence. */
  readonly output: View;
}

/**
 * output[sample, target] = base[target] + the aggregate, in float64, of the weights that the sample's leaves give the
 * target. The aggregate of none is 0. Every view but `input`, `output` and `reached` is the whole of a weight.
 * A link is a branch's position, or `~position` of a leaf. Links form no cycle.
 */
export interface TreesSpec {
  /** [sample, feature] of float32, float64, int32 or int64. An integer counts as the nearest float64. */
  readonly input: View;
  /** A link for each tree. */
  readonly roots: View;
  /**
   * [branch, 4] of int32: the feature, 1 if NaN counts as inside the range, and the links for inside and for outside.
   * NaN may count only for a range that reaches an infinity.
   */
  readonly branches: View;
  /** [branch, 2] of float64: the least and the greatest value inside. */
  readonly ranges: View;
  /** Leaf `i` has the targets and weights from `leafStarts[i]` up to `leafStarts[i + 1]`. Weights are finite. */
  readonly leafStarts: View;
  readonly targets: View;
  readonly weights: View;
  /** A mean is taken over all the trees. */
  readonly aggregate: "sum" | "mean" | "min" | "max";
  readonly base: View;
  readonly output: View;
  /** The same as `output`, but with NaN for each target that no leaf gave a weight. */
  readonly reached?: View;
}

export interface KernelSpecs {
  pointwise: PointwiseSpec;
  copy: CopySpec;
  progression: ProgressionSpec;
  random: RandomSpec;
  matmul: MatmulSpec;
  integerMatmul: IntegerMatmulSpec;
  blockMatmul: BlockMatmulSpec;
  conv: ConvSpec;
  integerConv: IntegerConvSpec;
  byteRange: ByteRangeSpec;
  pool: PoolSpec;
  attention: AttentionSpec;
  reduce: ReduceSpec;
  softmax: SoftmaxSpec;
  normalise: NormaliseSpec;
  scan: ScanSpec;
  rank: RankSpec;
  gather: GatherSpec;
  scatter: ScatterSpec;
  check: CheckSpec;
  nonZero: NonZeroSpec;
  extent: ExtentSpec;
  suppress: SuppressSpec;
  alignRegions: AlignRegionsSpec;
  samples: SamplesSpec;
  blend: BlendSpec;
  recurrence: RecurrenceSpec;
  repeat: RepeatSpec;
  trees: TreesSpec;
}

export type KernelKind = keyof KernelSpecs;

/** A spec with its kind. */
export type KernelWork = { [Kind in KernelKind]: { readonly kind: Kind } & KernelSpecs[Kind] }[KernelKind];
