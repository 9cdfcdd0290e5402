/** Products of quantised values, summed exactly in integers. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { DTYPES, integerRange, isInteger } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { concrete, type EvalContext, ifDetermined, known, type OpContext } from "../context.ts";
import type { Composer, Definition, Parameters } from "../definition.ts";
import { convAxes, convFlops, convolve, convShape } from "../window/conv.ts";
import { multiplyOperands, productAxes, productFlops, productOf } from "./matmul.ts";

/** Given an operand's shape, the most that its zero point or scale may vary: never along an axis that is summed. */
type QuantisationExtent = (operand: readonly D.Dim[]) => {
  readonly shape: readonly D.Dim[];
  readonly vectorAxis: number;
};

const perTensor: QuantisationExtent = () => ({ shape: [], vectorAxis: -1 });
const perRow: QuantisationExtent = (a) => (a.length < 2 ? perTensor(a) : { shape: a.with(-1, 1), vectorAxis: -2 });
const perColumn: QuantisationExtent = (b) => (b.length < 2 ? perTensor(b) : { shape: b.with(-2, 1), vectorAxis: -1 });
const perFilter: QuantisationExtent = (w) => ({
  shape: w.map((size, axis) => (axis === 0 ? size : 1)),
  vectorAxis: -w.length,
});

/** The shape under which the zero point or scale in `slot` broadcasts to its operand. */
function parameterShape(op: OpContext, slot: number, operand: number, spread: QuantisationExtent): readonly D.Dim[] {
  const given = op.shape(slot);
  const { shape, vectorAxis } = spread(op.shape(operand));
  if (shape.length === 0) {
    op.equal(D.product(given), 1, (count) => `input ${slot} must be one value, not ${count}`);
    return [];
  }
  const aligned = given.length === 1 ? [...given, ...new Array<number>(-vectorAxis - 1).fill(1)] : given;
  op.broadcastTo(aligned, shape);
  return aligned;
}

const MATMUL = [perRow, perColumn];
const CONV = [perTensor, perFilter];

const zeroPointShapes = (op: OpContext, spreads: readonly QuantisationExtent[]) =>
  spreads.map((spread, slot) => (op.has(slot + 2) ? parameterShape(op, slot + 2, slot, spread) : undefined));

/** The shapes under which the zero points of MatMulInteger or ConvInteger broadcast to their operands. */
export const zeroPointShapesOf = (op: OpContext): (readonly D.Dim[] | undefined)[] =>
  zeroPointShapes(op, op.applied.op.type === "ConvInteger" ? CONV : MATMUL);

/** Both operands, less their zero points. */
function centred(op: EvalContext, spreads: readonly QuantisationExtent[]): Tensor[] {
  return zeroPointShapes(op, spreads).map((shape, slot) => {
    const x = op.tensor(slot);
    if (!shape) return x;
    const zeros = op
      .tensor(slot + 2)
      .reshape(concrete(shape))
      .broadcastTo(x.shape)
      .numbers();
    return new Tensor(
      "int16",
      x.shape,
      new Int16Array(x.numbers()).map((value, i) => value - zeros[i]),
    );
  });
}

const checkedBy =
  (spreads: readonly QuantisationExtent[], shapeOf: (op: OpContext) => readonly D.Dim[]) => (op: OpContext) => {
    ifDetermined(() => zeroPointShapes(op, spreads));
    return [shapeOf(op)];
  };

/** A scale in float32, shaped to broadcast to its operand. */
function scaleOf(op: OpContext, g: Composer, scale: OutletId, slot: number, spread: QuantisationExtent): OutletId {
  const shape = parameterShape(op, slot + 1, slot, spread);
  const wide = g.op("Cast", [scale], { to: DTYPES.float32.code });
  if (shape.length === op.rank(slot + 1)) return wide;
  return g.op("Reshape", [wide, shape.map((_, i) => (i === 0 ? -1 : 1))]);
}

/** A vector along the channels of a convolution's output. */
const perChannel = (op: OpContext, g: Composer, x: OutletId) =>
  g.op("Reshape", [x, [-1, ...new Array<number>(op.rank(0) - 2).fill(1)]]);

/** saturate(round(sums * scale / y_scale) + y_zero_point), with the factor in float32. */
function requantise(op: OpContext, g: Composer, sums: OutletId, scale: OutletId, inputs: readonly OutletId[]) {
  const dtype = op.dtype("y_zero_point");
  const [yScale, yZero] = inputs.slice(6, 8).map((x) => g.op("Reshape", [g.op("CastLike", [x, scale]), []]));
  const scaled = g.op("Mul", [g.op("CastLike", [sums, scale]), g.op("Div", [scale, yScale])]);
  const shifted = g.op("Add", [g.op("Round", [scaled]), yZero]);
  return [g.op("Cast", [g.op("Clip", [shifted, ...integerRange(dtype).map(Number)])], { to: DTYPES[dtype].code })];
}

/** Whether the zero point of a MatMulInteger's operand may differ along one of the product's axes that the operand has. */
function variesAlong(op: OpContext, slot: number, axis: number): boolean {
  const zero = op.has(slot + 2) ? op.shape(slot + 2) : [];
  if (zero.every((size) => size === 1)) return false;
  return zero.length > 1 || axis === op.rank(slot) - 2 + slot;
}

const CONV_ATTRIBUTES = ["dilations", "kernel_shape", "pads", "strides"];

/** The attributes that every kind of convolution has. */
export function convParameters(op: OpContext): Parameters {
  const lists = Object.fromEntries(CONV_ATTRIBUTES.map((name) => [name, op.attribute(name, "ints")]));
  return { ...lists, auto_pad: op.string("auto_pad"), group: op.int("group") };
}

export const integerProducts: Definition[] = [
  {
    type: "MatMulInteger",
    // A zero point for each row or column runs along that axis too, in a way that depends on its rank.
    axes: (op) =>
      productAxes(op).filter(({ inputs }) => inputs.every(({ slot, axis }) => !variesAlong(op, slot, axis))),
    infer: checkedBy(MATMUL, (op) => productOf(op).shape),
    evaluate(op) {
      const [a, b] = centred(op, MATMUL);
      return [op.result(multiplyOperands(op, a, b))];
    },
    flops: (op) => productFlops(productOf(op)),
  },
  {
    type: "ConvInteger",
    axes: convAxes,
    infer: checkedBy(CONV, convShape),
    evaluate(op) {
      const [x, w] = centred(op, CONV);
      return [op.result(convolve(op, x, w))];
    },
    flops: convFlops,
  },
  {
    type: "QLinearMatMul",
    compose(op, g, ...inputs) {
      const [a, aScale, aZero, b, bScale, bZero] = inputs;
      if (![0, 3, 7].every((slot) => isInteger(op.dtype(slot)))) op.unsupported("float8 operands are not supported");
      const scale = g.op("Mul", [scaleOf(op, g, aScale, 0, perRow), scaleOf(op, g, bScale, 3, perColumn)]);
      // A vector operand leaves no axis in the result, so its scales have none either.
      const gone = [op.rank(0) === 1 && -2, op.rank(3) === 1 && -1].filter((axis) => axis !== false);
      const axes = gone.filter((axis) => -axis <= known(g.fact(scale).shape).length);
      const fitted = axes.length > 0 ? g.op("Squeeze", [scale], { axes }) : scale;
      return requantise(op, g, g.op("MatMulInteger", [a, b, aZero, bZero]), fitted, inputs);
    },
  },
  {
    type: "QLinearConv",
    compose(op, g, ...inputs) {
      const [x, xScale, xZero, w, wScale, wZero, , , bias] = inputs;
      const sums = g.op("ConvInteger", [x, w, xZero, wZero], convParameters(op));
      if (bias) op.shaped("B", op.shape("W").slice(0, 1));
      const scale = g.op("Mul", [scaleOf(op, g, xScale, 0, perTensor), scaleOf(op, g, wScale, 3, perFilter)]);
      const total = bias ? g.op("Add", [sums, perChannel(op, g, bias)]) : sums;
      return requantise(op, g, total, perChannel(op, g, scale), inputs);
    },
  },
];
