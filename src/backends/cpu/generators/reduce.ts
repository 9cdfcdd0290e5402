/** Reductions, and the functions that are built from them. */
import * as D from "../../../dims/index.ts";
import type { NormaliseSpec, ReduceSpec, SoftmaxSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { comparingWords } from "../attention/masks.ts";
import { storedTypeOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, type IrValue } from "../ir/value.ts";
import { computeFormula, emitFormula, NO_EPILOGUE } from "../loops/formula.ts";
import { asVector, type Lanes, read, type Stream, write } from "../loops/lanes.ts";
import { forEachLine, MAX, type Monoid, SUM } from "../loops/lines.ts";
import * as math from "../loops/math.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

const MONOIDS = {
  sum: SUM,
  mean: SUM,
  max: MAX,
  min: { identity: Infinity, combine: (a, b) => a.min(b) },
  prod: { identity: 1, combine: (a, b) => a.mul(b) },
} satisfies Record<string, Monoid>;

const OUTPUT = 0;
const INPUT = 1;

const reader =
  (k: KernelBuilder, view: number) =>
  (streams: readonly Stream[], lanes: Lanes): IrValue =>
    asVector(read(k, streams[view], lanes));

function emitReduce(k: KernelBuilder, { operation, input, axes, output }: ReduceSpec): LaunchSize {
  const { formula, inputs } = "buffer" in input ? { formula: F.input(0, input.dtype), inputs: [input] } : input;
  // The order of the loops follows the first view after the output.
  const guide = inputs.find(({ strides }) => axes.some((axis) => strides[axis] !== 0)) ?? inputs[0];
  const views = [guide, ...inputs.filter((view) => view !== guide)];
  const strides = output.strides.map((stride, axis) => (axes.includes(axis) ? 0 : stride));
  const tasks = forEachLine(k, [{ ...output, shape: guide.shape, strides }, ...views], axes, (line) => {
    const total = line.fold(MONOIDS[operation], (streams, lanes) => {
      const operands = inputs.map((view) => streams[INPUT + views.indexOf(view)]);
      return asVector(computeFormula(k, formula, operands, lanes));
    });
    line.store(operation === "mean" ? total.div(line.length.max(1)) : total);
  });
  return { tasks, flops: D.product(guide.shape) };
}

export function reduce(s: Schedule, spec: ReduceSpec): void {
  s.launch("reduce", emitReduce, { ...spec, input: "buffer" in spec.input ? spec.input : comparingWords(spec.input) });
}

/** softmax(x) = e^(x - max x) / Σ e^(x - max x) */
function emitSoftmax(k: KernelBuilder, { input, axis, log, output }: SoftmaxSpec): LaunchSize {
  const x = reader(k, INPUT);
  // The powers wait in the output, unless that would round them.
  const keepsPowers = !log && !isHalf(storedTypeOf(output));
  const tasks = forEachLine(k, [output, input], [axis], (line) => {
    const greatest = line.fold(MAX, x);
    const raised: typeof x = (streams, lanes) => {
      const power = k.let(math.raisedExp(k, k.let(x(streams, lanes).sub(greatest))));
      if (keepsPowers) write(k, streams[OUTPUT], lanes, power);
      return power;
    };
    const total = line.fold(SUM, raised, true);
    const power = keepsPowers ? reader(k, OUTPUT) : raised;
    const correction = k.let(log ? math.log(k, k.let(total.mul(2 ** -math.RAISE))) : math.floats(1).div(total));
    line.sweep((streams, lanes) => {
      const result = log ? x(streams, lanes).sub(greatest).sub(correction) : power(streams, lanes).mul(correction);
      write(k, streams[OUTPUT], lanes, result);
    });
  });
  return { tasks, flops: D.mul(5, D.product(input.shape)) };
}

export function softmax(s: Schedule, spec: SoftmaxSpec): void {
  s.launch("softmax", emitSoftmax, spec);
}

/** d / √(mean(d²) + ε), where d is x or x - mean(x) */
function emitNormalise(k: KernelBuilder, spec: NormaliseSpec): LaunchSize {
  const { input, axes, epsilon, subtractMean, output, epilogue = NO_EPILOGUE } = spec;
  const x = reader(k, INPUT);
  const tasks = forEachLine(k, [output, input, ...epilogue.inputs], axes, (line) => {
    const mean = subtractMean ? k.let(line.fold(SUM, x).div(line.length)) : undefined;
    const deviation: typeof x = (streams, lanes) => (mean ? k.let(x(streams, lanes).sub(mean)) : x(streams, lanes));
    const squares = line.fold(SUM, (streams, lanes) => math.wholePower(k, deviation(streams, lanes), 2));
    const scale = k.let(math.floats(1).div(apply("sqrt", squares.div(line.length).add(epsilon))));
    line.sweep((streams, lanes) =>
      emitFormula(k, epilogue.formula, streams.toSpliced(INPUT, 1), lanes, deviation(streams, lanes).mul(scale)),
    );
  });
  return { tasks, flops: D.mul(subtractMean ? 6 : 3, D.product(input.shape)) };
}

export function normalise(s: Schedule, spec: NormaliseSpec): void {
  s.launch("normalise", emitNormalise, spec);
}
