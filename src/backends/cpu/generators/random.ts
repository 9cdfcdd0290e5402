/** Random numbers. Each is a hash of its position and a key, so tasks and lanes need no state. */
import * as D from "../../../dims/index.ts";
import type { RandomSpec } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrValue, pack } from "../ir/value.ts";
import { blockOf, TASK_ELEMENTS } from "../loops/axes.ts";
import { forEachVector, write } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

/** The finaliser of MurmurHash3, in which each bit of the input flips each bit of the result about half of the time. */
function mixed(k: KernelBuilder, word: IrValue): IrValue {
  function folded(given: IrValue, bits: number): IrValue {
    const x = k.let(given);
    return apply("xor", x, x.shr(bits).and(2 ** (32 - bits) - 1));
  }
  return folded(folded(folded(word, 16).mul(0x85ebca6b), 13).mul(0xc2b2ae35), 16);
}

const FRACTION_BITS = 24;

function emitRandom(k: KernelBuilder, { key, output }: RandomSpec): LaunchSize {
  const [extent] = output.shape;
  const [first, second] = [0, 1].map((i) => k.let(Pointer.to(k, "read", key).plus(i).load("i32").splat()));
  const [start, count] = blockOf(k, extent, TASK_ELEMENTS, k.task);
  const to = { first: Pointer.to(k, "write", output).plus(start).pin(k), stride: k.size(1) };
  const laneNumbers = k.let(pack(range(k.target.lanes).map((lane) => constant(lane, "i32"))));
  forEachVector(k, extent, count, (lanes) => {
    const position = start.add(lanes.start).convert("i32").splat().add(laneNumbers);
    const bits = mixed(k, apply("xor", mixed(k, position.add(first)), second)).and(2 ** FRACTION_BITS - 1);
    write(k, to, lanes, k.let(bits.convert("vf32").mul(2 ** -FRACTION_BITS)));
  });
  return { tasks: D.ceilDiv(extent, TASK_ELEMENTS) };
}

export function random(s: Schedule, spec: RandomSpec): void {
  s.launch("random", emitRandom, spec);
}
