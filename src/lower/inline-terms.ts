/**
 * Has a call compute its own terms, so that they are never stored: those of a reduction or an average pool, and a
 * formula's operand that is only scaled. The terms keep their bits. The call that stored them is dropped later, if
 * nothing else reads its result.
 */
import * as D from "../dims/index.ts";
import { accessesOf, kernelAccesses, type Location } from "../plan/accesses.ts";
import type { View } from "../plan/buffers.ts";
import type { ByteGrid, Pointwise } from "../plan/kernel-calls.ts";
import type { HostCall, KernelCall, Segment } from "../plan/plan.ts";
import { isByte } from "../tensor/dtype.ts";
import { type Formula, input, partsOf, withInputs } from "../tensor/formula.ts";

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

/** Whether a call multiplies or divides its only input by a constant, and leaves each element in its place. */
function isScaling({ formula, inputs, output }: CallOf<"pointwise">): boolean {
  if ((formula.op !== "mul" && formula.op !== "div") || inputs.length !== 1) return false;
  const scales = formula.args[0].op === "input" && formula.args[1].op === "constant";
  return scales && D.sameDims(inputs[0].strides, output.strides);
}

/** The formula that a call applies to each element. */
const formulaOf = (call: Call): Pointwise | undefined =>
  call.kind === "pointwise" ? call : call.kind === "matmul" || call.kind === "conv" ? call.epilogue : undefined;

/** How often each location is read, and how many of those reads are by formulas. */
type Readers = Record<"all" | "formulas", Map<Location, number>>;

function inlineInSegment(calls: readonly Call[], readers: Readers): Call[] {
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

  /** Scaling again in each reader costs less than a pass over memory, as for the x/√2 that a GELU's gradient shares. */
  function withScalings(call: CallOf<"pointwise" | "matmul" | "conv">): Call {
    const own = formulaOf(call);
    const makers = own?.inputs.map((view) => {
      const maker = readers.all.get(view.buffer) === readers.formulas.get(view.buffer) ? makerOf(view) : undefined;
      return maker && isScaling(maker) && maker.inputs[0].buffer !== call.output.buffer ? maker : undefined;
    });
    if (!own || !makers?.some(Boolean)) return call;
    const inputs = own.inputs.map((view, index) => makers[index]?.inputs[0] ?? view);
    const formula = withInputs(own.formula, (index, dtype) => {
      const scaling = makers[index]?.formula;
      return scaling ? withInputs(scaling, (_, stored) => input(index, stored)) : input(index, dtype);
    });
    const nodes = [...new Set([...call.nodes, ...makers.flatMap((maker) => maker?.nodes ?? [])])];
    return call.kind === "pointwise"
      ? { ...call, formula, inputs, nodes }
      : { ...call, epilogue: { formula, inputs }, nodes };
  }

  function inlined(call: Call): Call {
    if (call.kind === "pointwise" || call.kind === "matmul" || call.kind === "conv") return withScalings(call);
    if ((call.kind !== "reduce" && call.kind !== "pool") || !("buffer" in call.input)) return call;
    const maker = makerOf(call.input);
    if (!maker) return call;
    const { formula, inputs } = maker;
    const grid = gridOf(maker);
    const nodes = [...maker.nodes, ...call.nodes];
    if (call.kind === "pool")
      return grid && call.operation === "average" ? { ...call, input: inputs[0], grid, nodes } : call;
    // Bytes are quicker to read than floats, even if those are stored for another reader.
    const saves = grid !== undefined || readers.all.get(call.input.buffer) === 1;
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
  const hasTerms = (call: Call) =>
    call.kind === "reduce" || call.kind === "pool" || (call.kind === "pointwise" && isScaling(call));
  if (!calls.some(hasTerms)) return segments;
  const readers: Readers = { all: new Map(), formulas: new Map() };
  const count = (counts: Map<Location, number>, read: Location) => counts.set(read, (counts.get(read) ?? 0) + 1);
  for (const call of calls) {
    for (const read of accessesOf(call, kernelAccesses).reads) count(readers.all, read);
    for (const { buffer } of formulaOf(call)?.inputs ?? []) count(readers.formulas, buffer);
  }
  return segments.map((segment) => ({ ...segment, calls: inlineInSegment(segment.calls, readers) }));
}
