/** Work that goes along a line an element at a time: running totals, reductions of integers, and searches. */
import type { View } from "../../../plan/buffers.ts";
import type { RankSpec, ScanSpec } from "../../../plan/kernel-calls.ts";
import { coalesce } from "../../../plan/loop-axes.ts";
import { integerRange, isFloat } from "../../../tensor/dtype.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { storedTypeOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrValue, lift } from "../ir/value.ts";
import * as Axes from "../loops/axes.ts";
import { decodeHalves, encodeHalves } from "../loops/halves.ts";
import { forEachScalarLine } from "../loops/scalar-lines.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";
import { extremumEmitter } from "./extremum.ts";

const OPERATIONS = { sum: "add", prod: "mul", min: "min", max: "max" } as const;

const scalarOf = ({ dtype }: View) => (isFloat(dtype) ? "f32" : "i64");

function emitScan(k: KernelBuilder, { operation, input, axes, keeps, output }: ScanSpec): LaunchSize {
  const type = scalarOf(input);
  const extreme = (end: 0 | 1) => (input.dtype === "bool" ? end : integerRange(input.dtype)[end]);
  const identity = operation === "sum" ? 0 : operation === "prod" ? 1 : extreme(operation === "min" ? 1 : 0);
  return forEachScalarLine(k, input, [output], axes, (starts) => {
    const total = k.variable(constant(identity, type));
    Axes.forEachPosition(k, starts, coalesce([input, output], axes), ([from, to]) => {
      if (keeps === "before") to.store(k, total);
      k.set(total, apply(OPERATIONS[operation], total, from.load(type)));
      if (keeps === "after") to.store(k, total);
    });
    if (keeps === "last") starts[1].store(k, total);
  });
}

export function scan(s: Schedule, spec: ScanSpec): void {
  s.launch("scan", emitScan, spec);
}

type RankedElement = readonly [value: IrValue, position: IrValue];

/** Keeps the best so far in the outputs, as a heap with the worst on top, and sorts that at the end. */
function emitRank(
  k: KernelBuilder,
  { input, axis, largest, nanWins, fromEnd, values, positions }: Required<RankSpec>,
): LaunchSize {
  const type = scalarOf(input);
  const [length, room] = [input, values].map(({ shape }) => k.size(shape[axis]));
  function beats(a: IrValue, b: IrValue): IrValue {
    const byValue = largest ? b.lt(a) : a.lt(b);
    const [nan, number] = nanWins ? [a, b] : [b, a];
    return type === "f32" ? byValue.or(nan.ne(nan).and(number.eq(number))) : byValue;
  }
  const stored = storedTypeOf(values);
  /** An element is compared with those in the heap, so it must be rounded as they are. */
  const asStored = (x: IrValue) =>
    isHalf(stored) ? decodeHalves(stored, encodeHalves(k, stored, x.splat())).lane(0) : x;
  const isWorse = ([a, i]: RankedElement, [b, j]: RankedElement) =>
    beats(b, a).or(apply("xor", beats(a, b), 1).and(fromEnd ? i.lt(j) : j.lt(i)));

  return forEachScalarLine(k, input, [values, positions], [axis], (starts) => {
    const [element, value, position] = [input, values, positions].map(
      (view, n) => (i: IrValue) => starts[n].plus(i.mul(k.size(view.strides[axis]))),
    );
    const entryAt = (i: IrValue): RankedElement => [k.let(value(i).load(type)), k.let(position(i).load("i64"))];
    function put(i: IrValue, entry: RankedElement): void {
      value(i).store(k, entry[0]);
      position(i).store(k, entry[1]);
    }
    /** Sifts an entry down from a vacant position in a heap of `size` entries. */
    function sink(entry: RankedElement, start: IrValue, size: IrValue): void {
      const gap = k.variable(start);
      const left = k.variable(start.mul(2).add(1));
      const descend = () => {
        const right = k.let(left.add(1).min(size.sub(1)));
        const child = k.let(isWorse(entryAt(right), entryAt(left)).select(right, left));
        const lower = entryAt(child);
        k.set(left, size);
        k.if(isWorse(lower, entry), () => {
          put(gap, lower);
          k.set(gap, child);
          k.set(left, child.mul(2).add(1));
        });
      };
      if (size.known !== 1) k.if(left.lt(size), () => k.repeat(descend, left.lt(size)));
      put(gap, entry);
    }

    const worst = k.variable(constant(0, type));
    k.for(0, room.eq(0).select(lift(0), length), 1, (seen) => {
      const at = k.let(fromEnd ? length.sub(seen).sub(1) : seen);
      const x = k.let(asStored(element(at).load(type)));
      k.if(seen.lt(room).or(beats(x, worst)), () => {
        sink([x, at.convert("i64")], room.sub(seen).sub(1).max(0), room);
        k.set(worst, value(lift(0)).load(type));
      });
    });
    k.for(1, room, 1, (sorted) => {
      const end = k.let(room.sub(sorted));
      const displaced = entryAt(end);
      put(end, entryAt(lift(0)));
      sink(displaced, lift(0), end);
    });
  });
}

export function rank(s: Schedule, spec: RankSpec): void {
  const { input, values, positions } = spec;
  const emitExtremum = values ? undefined : extremumEmitter(s.target.lanes, spec);
  if (emitExtremum) s.launch("extremum", emitExtremum, spec);
  else s.launch("rank", emitRank, { ...spec, values: values ?? s.allocate(input.dtype, positions.shape) });
}
