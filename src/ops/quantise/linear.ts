/** Linear quantisation. Each step is an op of its own, and so rounds as float32 arithmetic does. */
import type * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { isOp } from "../../graph/op.ts";
import { DTYPES, type DType, dtypeOfCode, integerRange, isByte, isFloat } from "../../tensor/dtype.ts";
import * as F from "../../tensor/formula.ts";
import { ifDetermined, type OpContext } from "../context.ts";
import type { Composer, Definition } from "../definition.ts";
import { outputTypeIn } from "../elementwise/cast.ts";
import { castTo } from "../elementwise/operands.ts";
import { checkGranularity, quantiserAxes, quantiserParameters, spread } from "./granularity.ts";

const askedType = (op: OpContext) => (op.flag("output_dtype") ? outputTypeIn(op, "output_dtype") : undefined);

function quantisedType(op: OpContext): DType {
  const asked = askedType(op);
  if (!op.has(2)) return asked ?? "uint8";
  if (asked && asked !== op.dtype(2)) op.fail(`output_dtype is ${asked}, but the zero point is ${op.dtype(2)}`);
  return op.dtype(2);
}

const hasArithmetic = (dtype: DType) => isFloat(dtype) && DTYPES[dtype].bits >= 16;

function dequantisedType(op: OpContext): DType {
  const dtype = askedType(op) ?? op.dtype(1);
  return hasArithmetic(dtype) ? dtype : op.fail(`a scale of type ${dtype} needs an output_dtype`);
}

/** From opset 23 on, the model says in which type to divide: by `precision`, or else by the scale's type. */
function divisionType(op: OpContext): DType {
  if (!op.flag("precision")) return op.version >= 23 && hasArithmetic(op.dtype(1)) ? op.dtype(1) : "float32";
  const dtype = dtypeOfCode(op.int("precision"));
  if (dtype && hasArithmetic(dtype)) return dtype;
  return op.unsupported(`precision is ${dtype ?? op.int("precision")}; it can be a float type of 16 bits or more`);
}

function checkedShape(op: OpContext): (readonly D.Dim[])[] {
  ifDetermined(() => checkGranularity(op));
  return [op.shape(0)];
}

/** saturate(round(x / scale) + zero), where only integers are rounded ahead of the cast. */
function quantise(op: OpContext, graph: Composer, x: OutletId, scale: OutletId, zero?: OutletId): OutletId[] {
  checkGranularity(op);
  const [to, precision] = [quantisedType(op), divisionType(op)];
  const quotient = graph.op("Div", [castTo(graph, x, precision), spread(op, graph, castTo(graph, scale, precision))]);
  const steps = precision === "float64" ? precision : "float32";
  const shifted = (y: OutletId) => (zero ? graph.op("Add", [y, spread(op, graph, castTo(graph, zero, steps))]) : y);
  const widened = castTo(graph, quotient, steps);
  if (isFloat(to))
    return [graph.op("Cast", [shifted(widened)], { to: DTYPES[to].code, saturate: op.int("saturate", 1) })];
  const clipped = graph.op("Clip", [shifted(graph.op("Round", [widened])), ...integerRange(to).map(Number)]);
  return [castTo(graph, clipped, to)];
}

/** (x - zero) · scale. float32 holds the difference exactly for every type but int32. */
function dequantise(op: OpContext, graph: Composer, x: OutletId, scale: OutletId, zero?: OutletId): OutletId[] {
  checkGranularity(op);
  const exact = op.dtype(0) === "int32" ? "int32" : "float32";
  const centred = zero ? graph.op("Sub", [castTo(graph, x, exact), spread(op, graph, castTo(graph, zero, exact))]) : x;
  const factor = spread(op, graph, castTo(graph, scale, "float32"));
  return [castTo(graph, graph.op("Mul", [castTo(graph, centred, "float32"), factor]), dequantisedType(op))];
}

/**
 * A QuantizeLinear or DequantizeLinear between float32 and bytes as a formula of its first input, if it has one constant
 * scale and zero point. The steps are those of its composition.
 */
export function quantiserFormulaOf(op: OpContext): ((x: F.Formula) => F.Formula) | undefined {
  if (!isOp(op.applied.op, "QuantizeLinear", "DequantizeLinear")) return undefined;
  const numberAt = (slot: number) => {
    const { constant } = op.fact(slot);
    return constant?.size === 1 && constant.shape.length <= 1 ? Number(constant.tensor().numbers()[0]) : undefined;
  };
  const scale = numberAt(1);
  const zero = op.has(2) ? numberAt(2) : 0;
  if (scale === undefined || zero === undefined || op.dtype(1) !== "float32") return undefined;
  if (isOp(op.applied.op, "DequantizeLinear")) {
    if (!isByte(op.dtype(0)) || dequantisedType(op) !== "float32") return undefined;
    return (x) => F.mul(F.sub(F.cast(x, "float32"), zero), scale);
  }
  const to = quantisedType(op);
  if (op.dtype(0) !== "float32" || op.flag("precision") || !isByte(to)) return undefined;
  const [low, high] = integerRange(to).map(Number);
  return (x) => F.cast(F.min(F.max(F.add(F.unary("round")(F.div(x, scale)), zero), low), high), to);
}

/** The standard's formula divides by 0 where every input is 0. The scale is then 1, as in onnxruntime. */
function quantiseDynamically(_: OpContext, graph: Composer, x: OutletId): OutletId[] {
  const low = graph.op("Min", [graph.op("ReduceMin", [x], { keepdims: 0 }), 0]);
  const high = graph.op("Max", [graph.op("ReduceMax", [x], { keepdims: 0 }), 0]);
  const step = graph.op("Div", [graph.op("Sub", [high, low]), 255]);
  const scale = graph.op("Where", [graph.op("Equal", [high, low]), 1, step]);
  const zero = graph.op("QuantizeLinear", [graph.op("Neg", [low]), scale]);
  return [graph.op("QuantizeLinear", [x, scale, zero]), scale, zero];
}

export const quantisation: Definition[] = [
  {
    type: "QuantizeLinear",
    axes: quantiserAxes,
    axisParameters: quantiserParameters,
    marksQuantisation: true,
    sensitivity: "quantised",
    dtypes: (op) => [quantisedType(op)],
    infer: checkedShape,
    compose: quantise,
  },
  {
    type: "DequantizeLinear",
    axes: quantiserAxes,
    axisParameters: quantiserParameters,
    dequantises: true,
    marksQuantisation: true,
    sensitivity: "smooth",
    dtypes: (op) => [dequantisedType(op)],
    infer: checkedShape,
    compose: dequantise,
  },
  { type: "DynamicQuantizeLinear", sensitivity: "quantised", compose: quantiseDynamically },
];
