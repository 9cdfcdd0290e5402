/**
 * Has a call compute its own terms, so that they are never stored: those of a reduction or an average pool, and a
 * formula's operand that is only scaled, or that is a function of another of its operands. The terms keep their bits. The call that stored them is dropped later, if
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

/** The most reads of a value that may each compute it again, unless it is a mere scaling. */
const MAX_REPEATS = 2;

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

const isSameView = (a: View, b: View) => a.buffer === b.buffer && a.dtype === b.dtype && D.sameLayout(a, b);

/** The calls that read each location, once for each of their reads. */
type Readers = ReadonlyMap<Location, readonly Call[]>;

/**
 * Whether the readers of a call's result had better compute it again than have it stored, which takes a pass over memory.
 * That holds for a scaling, such as the x/√2 that a GELU shares with its gradient. It also holds for a short function of
 * an operand that they all load anyway, such as the erf of that GELU.
 */
function isWorthRepeating(maker: CallOf<"pointwise">, readers: Readers): boolean {
  const { formula, inputs, output } = maker;
  const reads = readers.get(output.buffer) ?? [];
  const operandsOfEach = [...new Set(reads)].map((reader) => formulaOf(reader)?.inputs ?? []);
  const readsByFormulas = operandsOfEach.flat().filter(({ buffer }) => buffer === output.buffer);
  if (readsByFormulas.length !== reads.length) return false;
  if (isScaling(maker)) return true;
  if (inputs.length !== 1 || reads.length > MAX_REPEATS || partsOf(formula).length > MAX_PARTS) return false;
  return operandsOfEach.every((operands) => operands.some((view) => isSameView(view, inputs[0])));
}

function inlineInSegment(calls: readonly Call[], readers: Readers): Call[] {
  const lastWriters = new Map<Location, number>();
  const results: Call[] = [];
  const repeated = new Set<Call>();

  /** The call that wrote just this view, if it would still give the same values. */
  function makerOf(view: View): CallOf<"pointwise"> | undefined {
    const place = lastWriters.get(view.buffer) ?? -1;
    const maker: Call | undefined = results[place];
    if (maker?.kind !== "pointwise" || !D.sameLayout(maker.output, view)) return undefined;
    const holdsFloat32 = [view.dtype, maker.formula.dtype, view.buffer.storage].every((dtype) => dtype === "float32");
    const areUnchanged = maker.inputs.every(({ buffer }) => (lastWriters.get(buffer) ?? -1) < place);
    return holdsFloat32 && areUnchanged ? maker : undefined;
  }

  function withOperandsComputed(call: CallOf<"pointwise" | "matmul" | "conv">): Call {
    const own = formulaOf(call);
    const makers = own?.inputs.map((view) => {
      const maker = makerOf(view);
      return maker && repeated.has(maker) && maker.inputs[0].buffer !== call.output.buffer ? maker : undefined;
    });
    if (!own || !makers?.some(Boolean)) return call;
    const sources = own.inputs.map((view, index) => makers[index]?.inputs[0] ?? view);
    const inputs = sources.filter((view, index) => sources.findIndex((other) => isSameView(view, other)) === index);
    const formula = withInputs(own.formula, (index, dtype) => {
      // The input after the views is the result that an epilogue is applied to.
      if (index === sources.length) return input(inputs.length, dtype);
      const place = inputs.findIndex((view) => isSameView(view, sources[index]));
      const term = makers[index]?.formula;
      return term ? withInputs(term, (_, stored) => input(place, stored)) : input(place, dtype);
    });
    const nodes = [...new Set([...call.nodes, ...makers.flatMap((maker) => maker?.nodes ?? [])])];
    return call.kind === "pointwise"
      ? { ...call, formula, inputs, nodes }
      : { ...call, epilogue: { formula, inputs }, nodes };
  }

  function inlined(call: Call): Call {
    if (call.kind === "pointwise" || call.kind === "matmul" || call.kind === "conv") return withOperandsComputed(call);
    if ((call.kind !== "reduce" && call.kind !== "pool") || !("buffer" in call.input)) return call;
    const maker = makerOf(call.input);
    if (!maker) return call;
    const { formula, inputs } = maker;
    const grid = gridOf(maker);
    const nodes = [...maker.nodes, ...call.nodes];
    if (call.kind === "pool")
      return grid && call.operation === "average" ? { ...call, input: inputs[0], grid, nodes } : call;
    // Bytes are quicker to read than floats, even if those are stored for another reader.
    const saves = grid !== undefined || readers.get(call.input.buffer)?.length === 1;
    return saves && suitsReduction(maker) ? { ...call, input: { formula, inputs }, nodes } : call;
  }

  for (const [place, call] of calls.entries()) {
    const result = inlined(call);
    results.push(result);
    if (result.kind === "pointwise" && isWorthRepeating(result, readers)) repeated.add(result);
    for (const written of accessesOf(call, kernelAccesses).writes) lastWriters.set(written, place);
  }
  return results;
}

export function withTermsInlined(segments: readonly Segment<KernelCall>[]): readonly Segment<KernelCall>[] {
  const calls = segments.flatMap((segment) => segment.calls);
  const hasTerms = (call: Call) =>
    call.kind === "reduce" || call.kind === "pool" || (call.kind === "pointwise" && call.inputs.length === 1);
  if (!calls.some(hasTerms)) return segments;
  const readers = new Map<Location, Call[]>();
  for (const call of calls) {
    for (const read of accessesOf(call, kernelAccesses).reads) {
      const own = readers.get(read) ?? [];
      own.push(call);
      readers.set(read, own);
    }
  }
  return segments.map((segment) => ({ ...segment, calls: inlineInSegment(segment.calls, readers) }));
}
