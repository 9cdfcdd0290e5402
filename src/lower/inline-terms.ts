/**
 * Has a reduction or an average pool compute its own terms, so that they are never stored. The terms keep their bits. The
 * call that stored them is dropped later, if nothing else reads its result.
 */
import * as D from "../dims/index.ts";
import { accessesOf, kernelAccesses, type Location } from "../plan/accesses.ts";
import type { View } from "../plan/buffers.ts";
import type { ByteGrid, Pointwise } from "../plan/kernel-calls.ts";
import type { HostCall, KernelCall, Segment } from "../plan/plan.ts";
import { isByte } from "../tensor/dtype.ts";
import { type Formula, partsOf } from "../tensor/formula.ts";

type Call = KernelCall | HostCall;
type CallOf<Kind> = Extract<KernelCall, { kind: Kind }>;

/** A reduction's kernel repeats the code of its terms several times, so it takes only short formulas. */
const MAX_PARTS = 8;

/** `op(rest, constant)` as its two operands. Any other formula is its own rest, with the op's `identity`. */
function withoutConstant(formula: Formula, op: "mul" | "sub", identity: number): [rest: Formula, constant: number] {
  if (formula.op !== op || formula.dtype !== "float32" || formula.args[1].op !== "constant") return [formula, identity];
  return [formula.args[0], Number(formula.args[1].value)];
}

/** The grid of a formula that dequantises its only input. */
function gridOf({ formula, inputs }: Pointwise): ByteGrid | undefined {
  const [centred, scale] = withoutConstant(formula, "mul", 1);
  const [cast, zero] = withoutConstant(centred, "sub", 0);
  const readsBytes =
    inputs.length === 1 && isByte(inputs[0].dtype) && cast.op === "cast" && cast.args[0].op === "input";
  return readsBytes && Number.isInteger(zero) && Math.abs(zero) < 256 ? { scale, zero } : undefined;
}

/** A reduction's loops follow its first operand, so that must lie as the stored terms would. */
function suitsReduction({ formula, inputs: [first], output }: CallOf<"pointwise">): boolean {
  if (!first || partsOf(formula).length > MAX_PARTS) return false;
  const isBroadcast = first.strides.some((stride, axis) => stride === 0 && first.shape[axis] !== 1);
  const orderOf = (view: View) => D.axisOrder(view).filter((axis) => output.shape[axis] !== 1);
  return !isBroadcast && `${orderOf(first)}` === `${orderOf(output)}`;
}

function inlineInSegment(calls: readonly Call[], readers: ReadonlyMap<Location, number>): Call[] {
  const lastWriters = new Map<Location, number>();

  /** The call that wrote just this view, if it would still give the same values. */
  function makerOf(view: View): CallOf<"pointwise"> | undefined {
    const place = lastWriters.get(view.buffer) ?? -1;
    const maker: Call | undefined = calls[place];
    if (maker?.kind !== "pointwise" || !D.sameLayout(maker.output, view)) return undefined;
    const holdsFloat32 = [view.dtype, maker.formula.dtype, view.buffer.storage].every((dtype) => dtype === "float32");
    const areUnchanged = maker.inputs.every(({ buffer }) => (lastWriters.get(buffer) ?? -1) < place);
    return holdsFloat32 && areUnchanged ? maker : undefined;
  }

  function inlined(call: Call): Call {
    if ((call.kind !== "reduce" && call.kind !== "pool") || !("buffer" in call.input)) return call;
    const maker = makerOf(call.input);
    if (!maker) return call;
    const { formula, inputs } = maker;
    const grid = gridOf(maker);
    const nodes = [...maker.nodes, ...call.nodes];
    if (call.kind === "pool")
      return grid && call.operation === "average" ? { ...call, input: inputs[0], grid, nodes } : call;
    // Bytes are quicker to read than floats, even if those are stored for another reader.
    const saves = grid !== undefined || readers.get(call.input.buffer) === 1;
    return saves && suitsReduction(maker) ? { ...call, input: { formula, inputs }, nodes } : call;
  }

  return calls.map((call, place) => {
    const result = inlined(call);
    for (const written of accessesOf(call, kernelAccesses).writes) lastWriters.set(written, place);
    return result;
  });
}

export function withTermsInlined(segments: readonly Segment<KernelCall>[]): readonly Segment<KernelCall>[] {
  const calls = segments.flatMap((segment) => segment.calls);
  if (!calls.some(({ kind }) => kind === "reduce" || kind === "pool")) return segments;
  const readers = new Map<Location, number>();
  for (const call of calls) {
    for (const read of accessesOf(call, kernelAccesses).reads) readers.set(read, (readers.get(read) ?? 0) + 1);
  }
  return segments.map((segment) => ({ ...segment, calls: inlineInSegment(segment.calls, readers) }));
}
