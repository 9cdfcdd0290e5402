import type { Dim, Layout } from "../dims/index.ts";
import type { DeclaredType } from "../graph/declared.ts";
import type { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Int } from "../graph/op.ts";
import type { DType } from "../tensor/dtype.ts";
import type { Formula } from "../tensor/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import type { Weight } from "../tensor/weight.ts";
import type { AxisMap, AxisParameter } from "./axes.ts";
import type { BodyRuns, EvalContext, InferContext, OpContext } from "./context.ts";
import type { SignatureRow } from "./signature.ts";

/** A tensor's shape, or a fact. The element type, where left out, comes from `dtypes` or the signature. */
export type Inferred = readonly Dim[] | Fact | undefined;

/**
 * What an error in the last bits of a float input can do to an op's results.
 * - `none`: nothing, as the op does not read the elements.
 * - `smooth`: the results move by a like amount.
 * - `singular`: near 0 they move without bound, as for a divisor.
 * - `quantised`: a result may land on the next step of a quantiser.
 * - `discontinuous`: a result may jump, as for Floor or ArgMax.
 */
export type Sensitivity = "none" | "smooth" | "singular" | "quantised" | "discontinuous";

/** An input that holds indices into axes of these sizes. With several sizes, it holds tuples with an index for each. */
export interface IndexInput {
  readonly slot: number;
  readonly sizes: readonly Dim[];
}

/**
 * The meaning of one operator at all its versions. It has `infer` and `evaluate`, or one of the short forms that give
 * both: `formula`, `reshape`, `view` or `compose`. An `infer` or `evaluate` beside a short form takes its place.
 * The fields from `moves` on tell the rest of tgc more about the operator. Those that several parts ask for are its
 * traits, which `traits.ts` reads.
 */
export interface Definition {
  readonly type: string;
  readonly domain?: string;
  /** For an operator that is not in the standard table. */
  readonly signatures?: readonly SignatureRow[];
  /** The first opset that lacks the operator, and the operator that replaced it there. */
  readonly withdrawn?: { readonly opset: number; readonly successor?: string };
  /** Two runs may give different results. */
  readonly random?: boolean;
  /** The values in a variadic slot may differ in type. */
  readonly mixedTypes?: boolean;

  /** Output types that the signature does not settle. Apart from `infer`, so they are known where shapes are not. */
  dtypes?(op: OpContext): readonly (DType | undefined)[];
  /** Checks the inputs, and gives a fact for each output. It also runs before each `evaluate`, on known sizes. */
  infer?(op: InferContext): readonly Inferred[];
  /** Results must be new, or views of inputs. Storage of a narrow type is rounded afterwards. */
  evaluate?(op: EvalContext): readonly (Value | undefined)[];
  /** `evaluate` makes every check that `infer` does, and reads no inferred fact, so a run does without inference. */
  readonly checksItself?: boolean;
  /** In place of `evaluate`, for an op that has bodies. */
  evaluateWithBodies?(op: EvalContext): BodyRuns<readonly Value[]>;

  /** An elementwise op, on inputs that broadcast. An omitted input is `undefined`. */
  formula?(op: OpContext, ...inputs: Formula[]): Formula;
  /** Beside `formula`, for an op that takes any number of inputs: the stack would not hold them all as arguments. */
  formulaOfList?(inputs: readonly Formula[]): Formula;
  /** The output holds input 0's elements in the same order, under this shape. */
  reshape?(op: OpContext): readonly Dim[];
  /** Each output is a strided view of input 0, which lies as `input`. */
  view?(op: OpContext, input: Layout): readonly Layout[];
  /** The op in terms of others. An omitted input is `undefined`. */
  compose?(op: OpContext, graph: Composer, ...inputs: OutletId[]): readonly (OutletId | undefined)[];

  /** For an op that only moves data: the inputs whose elements it takes. `reshape` and `view` imply `[0]`. */
  readonly moves?: readonly number[] | "all";
  /** In place of `moves`, for an op that only rearranges under some attributes, or that reads a sequence. */
  mayMove?(op: OpContext): readonly number[] | undefined;
  /** How the axes of its inputs pass to its outputs. A short form needs none. It may name slots that are left out. */
  axes?(op: OpContext, outputs: readonly Fact[]): AxisMap;
  /**
   * For a node that works with the axes of input 0 in any order or grouping: the attributes and constant inputs that
   * must then be restated. Its outputs have those axes too, but for any that it consumes. A formula needs none.
   */
  axisParameters?(op: OpContext): readonly AxisParameter[] | undefined;
  /** It makes one value of all those along some axes, and has the attribute `keepdims`. */
  readonly reduces?: boolean;
  /** Each result is one of the inputs' elements, its negation, or 0. So `x == max(x)` holds on every runtime. */
  readonly picks?: boolean;
  /** Its two operands may be swapped. Of 0 and -0, Min and Max may give whichever comes first. */
  readonly commutes?: "exactly" | "except for signed zeros";
  /** It tells for each pair of elements how they are ordered, or that they are equal. */
  readonly compares?: boolean;
  /** It takes every tensor of a rank that analysis has accepted, and its result is no larger. */
  readonly safeToSpeculate?: boolean;
  /** The inputs that hold indices. Analysis reports the range that they must keep to, and made-up inputs keep to it. */
  indexInputs?(op: OpContext): readonly IndexInput[];
  /** The inputs that say how large something is, or how often it is done. Made-up inputs are small there. */
  readonly countInputs?: readonly number[];
  /** The input that takes the length of each sequence in place of a mask. A mask that is summed for it has no gaps. */
  readonly maskLengthsInput?: number;
  /**
   * For all inputs, or for each in turn. An input that this leaves out is judged by the op's short form, or by `moves`.
   * Failing those, it is taken to be discontinuous.
   */
  readonly sensitivity?: Sensitivity | readonly Sensitivity[];
  /**
   * The kind of arithmetic, for an op without a formula: a scale and a shift of input 0; a sum or a mean of its
   * elements; a norm of them; or a function that each runtime approximates in its own way.
   */
  readonly arithmetic?: "affine" | "sum" | "norm" | "approximate";
  /** Its results grow with the number of elements that it takes in, as a sum does and a mean does not. */
  readonly accumulates?: boolean;
  /** For an op that sums products of input 0 with weights: the terms in each sum, and the input that has the weights. */
  weightedSum?(op: OpContext): { readonly terms: Dim; readonly weights: number };
  /**
   * For a node that lets an engine round input 0 to 8 bits: how many neighbours along the last axis share a scale. The
   * reference never rounds it.
   */
  roundedBlock?(op: OpContext): number | undefined;
  /**
   * Whether onnxruntime gives this node other values than tgc does, or even another shape. A rewritten model must give
   * the same results there too, so analysis then claims nothing of them, and no rule folds or rewrites the node.
   */
  disputed?(op: OpContext): "values" | "shape" | undefined;
  /** The inputs whose contents the shape inference of ONNX or onnxruntime reads. It cannot read a data file. */
  readonly shapeInputs?: readonly string[];
  /** Whether that inference fails on this node, or gives output 0 another shape than the true one, `output`. */
  misleadsInference?(op: OpContext, output: readonly Dim[]): boolean;
  /** QuantizeLinear and DequantizeLinear: where they stand tells a runtime what to compute in integers. */
  readonly marksQuantisation?: boolean;
  /** It turns quantised numbers into floats, so folding it would store a weight at several times its size. */
  readonly dequantises?: boolean;
  /** How often the op runs each of its bodies. Undefined where data decides. */
  runs?(op: InferContext, body: Model): Dim | undefined;
  /** Arithmetic operations, a multiply-add being two. Elementwise ops and compositions need none. */
  flops?(op: OpContext, outputs: readonly Fact[]): Dim;
  /** A short form needs none, nor does an op that `moves`. They also serve for what this leaves undefined. */
  gradient?(op: OpContext, graph: Backward, flow: Flow): Gradients | undefined;
}

/** An input of a new node. A number becomes a scalar of the slot's type, and a list an int64 vector. */
export type ComposerInput = OutletId | Tensor | Weight | number | readonly Int[] | undefined;

export type Parameter =
  Int | boolean | string | Tensor | Weight | Model | DeclaredType | readonly Int[] | readonly string[] | undefined;

/** Attributes by name. One that this opset takes as an input instead, such as `axes`, is passed as a constant. */
export type Parameters = Readonly<Record<string, Parameter>>;

/** Builds nodes, and knows each one's facts at once. An op of another domain is named as in "com.microsoft.Gelu". */
export interface Composer {
  op(type: string, inputs: readonly ComposerInput[], parameters?: Parameters): OutletId;
  ops(type: string, inputs: readonly ComposerInput[], parameters: Parameters, outputCount: number): OutletId[];
  constant(value: Tensor | Weight): OutletId;
  fact(outlet: OutletId): Fact;
}

/** A node's place in the backward pass. */
export interface Flow {
  /** An omitted input is `undefined`. */
  readonly inputs: readonly OutletId[];
  readonly outputs: readonly OutletId[];
  /** The gradient of output 0. */
  readonly dy: OutletId;
  /** The gradient of any output: zeros, if none reaches it. */
  gradientOf(output: number): OutletId;
}

/** For each input, a function that builds its gradient. Only those on the path are called. */
export type Gradients = readonly ((() => OutletId) | undefined)[];

/** A value, and its gradient or one term of that. */
export type WithGradient = readonly [x: OutletId, dx: OutletId];

/** Builds the backward pass, in opset 18 or later. */
export interface Backward extends Composer {
  shape(x: OutletId): readonly Dim[];
  /** An int64 vector, computed from the shapes of the model's tensors. */
  sizes(dims: readonly Dim[]): OutletId;
  reshape(x: OutletId, shape: readonly Dim[]): OutletId;
  /** A tensor with the type and shape of `like`. */
  filled(like: OutletId, value: number): OutletId;
  /** Undoes the broadcast of a tensor of this shape, by summing. */
  sumTo(dy: OutletId, shape: readonly Dim[]): OutletId;
  /** Whether `x` is the result of a Transpose that moves the last axis. */
  isTransposed(x: OutletId): boolean;
  /** Σ x·dx along some axes, which are kept. */
  innerProducts(x: OutletId, dx: OutletId, axes: readonly number[]): OutletId;
  /** Has `innerProducts` along the last axis of one pair computed from another, which gives the same with less work. */
  shareInnerProducts(of: WithGradient, from: WithGradient): void;
  /** The op being differentiated, on other inputs. */
  again(inputs: readonly (OutletId | undefined)[]): OutletId;
}
