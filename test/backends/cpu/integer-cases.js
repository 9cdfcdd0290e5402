/** Products of bytes for a `Bench`. Each function schedules one, and gives its output with what plain loops make of it. */
import { integerConv, integerMatmul } from "../../../src/backends/cpu/generators/integer-products.ts";
import * as F from "../../../src/tensor/formula.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { seededBytes } from "../../support/tensors.js";
import { tabulate } from "./harness.js";

const SUMS = { formula: F.input(0, "int32"), inputs: [] };

function sumOver(count, term) {
  let sum = 0;
  for (let d = 0; d < count; d++) sum += term(d);
  return sum;
}

/** Bytes that lie within 64 of the middle of their range. */
function smallBytes(shape, dtype) {
  const middle = dtype === "uint8" ? 128 : 0;
  return Tensor.from(
    Array.from(seededBytes(shape, "uint8", 3).data, (byte) => middle + (byte % 129) - 64),
    shape,
    dtype,
  );
}

/** An operand is "fed", "constant", or a constant that the generator can read: "stored", or "small" in its values too. */
function operand(bench, form, tensor, fixed) {
  if (form === "stored" || form === "small") return bench.schedule.constant(tensor);
  return form === "none" ? undefined : bench.input(tensor, { fixed, constant: form === "constant" });
}

const weightsOf = (form, shape, dtype) => (form === "small" ? smallBytes(shape, dtype) : seededBytes(shape, dtype, 3));

export function productCase(bench, { types = ["uint8", "int8"], sizes: [m, depth, n], ...given }) {
  const { zeroForm = "fed", weightForm = "stored", weightZero = 0 } = given;
  const { a = seededBytes([m, depth], types[0]), b = weightsOf(weightForm, [depth, n], types[1]) } = given;
  const zero = seededBytes([zeroForm === "stored" ? 1 : m, 1], types[0], 2);
  const isFixed = weightForm === "stored" || weightForm === "small";
  const output = bench.output("int32", [m, n], { fixed: isFixed ? [1] : [] });
  const inputZero = operand(bench, zeroForm, zero, [1]);
  const operands = { a: bench.input(a, { fixed: isFixed ? [1] : [] }), b: operand(bench, weightForm, b, []) };
  integerMatmul(bench.schedule, { ...operands, inputZero, weightZero, output, epilogue: SUMS });
  const dot = ([i, j]) => {
    const origin = inputZero ? zero.get(i % zero.size, 0) : 0;
    return sumOver(depth, (d) => (a.data[i * depth + d] - origin) * (b.data[d * n + j] - weightZero));
  };
  return { output, wanted: tabulate([m, n], dot, "int32") };
}

export function convCase(bench, { types = ["uint8", "int8"], sizes, length = 6, pad = 1, stride = 1, ...given }) {
  const { dilation = 1, zeroForm = "fed", weightForm = "stored", weightZero = 0 } = given;
  const [groups, channels, filters, window] = sizes;
  const x = seededBytes([2, groups * channels, length], types[0]);
  const w = weightsOf(weightForm, [groups * filters, channels, window], types[1]);
  const zero = seededBytes([], types[0], 2);
  const shape = [2, groups * filters, Math.floor((length + 2 * pad - (window - 1) * dilation - 1) / stride) + 1];

  const output = bench.output("int32", shape, { fixed: [1] });
  const inputZero = operand(bench, zeroForm, zero, []);
  const operands = { input: bench.input(x, { fixed: [1] }), weights: operand(bench, weightForm, w, [0, 1, 2]) };
  const sliding = { strides: [stride], dilations: [dilation], padsBefore: [pad], groups };
  integerConv(bench.schedule, { ...sliding, ...operands, inputZero, weightZero, output, epilogue: SUMS });

  const centred = (n, c, at) => (at < 0 || at >= length ? 0 : x.get(n, c, at) - (inputZero ? zero.get() : 0));
  const dot = ([n, m, i]) =>
    sumOver(channels, (c) =>
      sumOver(window, (tap) => {
        const value = centred(n, Math.floor(m / filters) * channels + c, i * stride - pad + tap * dilation);
        return value * (w.get(m, c, tap) - weightZero);
      }),
    );
  return { output, wanted: tabulate(shape, dot, "int32") };
}

/** Runs the cases that a bench holds. */
export function assertExact(bench, cases) {
  const results = bench.results(cases.map(({ output }) => output));
  for (const [i, { wanted }] of cases.entries()) assertClose(results[i], wanted, { rtol: 0, atol: 0 });
}
