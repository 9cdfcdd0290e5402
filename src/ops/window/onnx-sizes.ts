/** Where ONNX's shape inference gives a pool or a ConvTranspose other sizes than runtimes do. */
import type { Dim } from "../../dims/index.ts";
import { concrete, type OpContext } from "../context.ts";

/** From this opset on, it knows that rounding up makes no window that would start in the end padding. */
const FIRST_WITH_TRUE_CEILING = 22;

/** A spatial axis whose size is a number, as no other is inferred. */
interface StaticAxis {
  readonly index: number;
  readonly size: number;
  readonly stride: number;
  readonly span: number;
  /** Absent where SAME decides them. Written pads win over `auto_pad`. */
  readonly pads?: readonly [before: number, after: number];
}

function fixedAxes(op: OpContext, kernel: readonly number[]): StaticAxis[] {
  const pads = op.ints("pads", []);
  const isSame = pads.length === 0 && op.string("auto_pad", "").startsWith("SAME");
  return kernel.flatMap((taps, index) => {
    const size = op.shape(0)[index + 2];
    if (typeof size !== "number") return [];
    return {
      index,
      size,
      stride: op.ints("strides", [])[index] ?? 1,
      span: (taps - 1) * (op.ints("dilations", [])[index] ?? 1) + 1,
      pads: isSame ? undefined : [pads[index] ?? 0, pads[index + kernel.length] ?? 0],
    };
  });
}

export const misjudgesPool = (op: OpContext, output: readonly Dim[]): boolean =>
  fixedAxes(op, op.ints("kernel_shape")).some(({ index, size, stride, span, pads }) => {
    const padding = pads ? pads[0] + pads[1] : Math.max(span - (size % stride || stride), 0);
    const steps = (size + padding - span) / stride;
    if (!op.flag("ceil_mode")) return Math.trunc(steps) + 1 !== output[index + 2];
    const dropsLast = op.version >= FIRST_WITH_TRUE_CEILING && Math.ceil(steps) * stride >= size + (pads?.[0] ?? 0);
    return Math.ceil(steps) + (dropsLast ? 0 : 1) !== output[index + 2];
  });

export function misjudgesTransposed(op: OpContext, output: readonly Dim[]): boolean {
  const target = op.ints("output_shape", []);
  return fixedAxes(op, concrete(op.shape("W").slice(2))).some(({ index, size, stride, span, pads }) => {
    // It leaves out the axes from the first that `output_shape` makes smaller than the input's.
    if (target.length > 0) return target.length === output.length - 2 && target[index] < size;
    const padding = pads ? pads[0] + pads[1] : Math.max(span - stride, 0);
    return stride * (size - 1) + (op.ints("output_padding", [])[index] ?? 0) + span - padding !== output[index + 2];
  });
}
