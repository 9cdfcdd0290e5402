import { expect, test } from "vitest";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { runOp } from "../../support/graphs.js";
import { counting, inferred, listOf, tensor } from "../literals.js";

/** The defining sum, on pairs of real and imaginary parts. */
const bySummation = (signal, n = signal.length) =>
  range(n).map((k) =>
    signal.slice(0, n).reduce(
      ([re, im], [a, b = 0], j) => {
        const [cos, sin] = [Math.cos, Math.sin].map((f) => f((-2 * Math.PI * j * k) / n));
        return [re + a * cos - b * sin, im + a * sin + b * cos];
      },
      [0, 0],
    ),
  );

const doubles = (list) => tensor(list, "float64");
const wave = (n, parts) => range(n).map((j) => range(parts).map((part) => Math.sin(j * j + part + 1)));
const dft = (...spec) => runOp("DFT", ...spec)[0];
const exactly = { rtol: 0, atol: 1e-11 };

test.each([1, 2, 3, 4, 6, 7, 16, 45, 97])("DFT of length %i is its defining sum, and inverts", (n) => {
  const [complex, real] = [wave(n, 2), wave(n, 1)];
  const spectrum = dft([doubles(complex)]);
  assertClose(spectrum, doubles(bySummation(complex)), exactly);
  assertClose(dft([spectrum], { inverse: 1 }), doubles(complex), exactly);
  const half = dft([doubles(real)], { onesided: 1 });
  assertClose(half, doubles(bySummation(real).slice(0, (n >> 1) + 1)), exactly);
  assertClose(dft([half, n % 2 ? n : undefined], { onesided: 1, inverse: 1 }), doubles(real), exactly);
});

test.each([3, 8])("DFT cuts or pads its signal to the length %i", (n) => {
  assertClose(dft([doubles(wave(5, 2)), n]), doubles(bySummation(wave(5, 2), n)), exactly);
});

test("DFT runs along axis 1 in opset 17, and along the last of the signal from 20 on", () => {
  const x = counting(1, 2, 2, 1);
  const realParts = (y) =>
    listOf(y)
      .flat(2)
      .map(([re]) => re);
  expect(realParts(dft([x], {}, { opset: 17 }))).toEqual([2, 4, -2, -2]);
  expect(realParts(dft([x]))).toEqual([1, -1, 5, -1]);
  expect(realParts(dft([x], { axis: -3 }))).toEqual([2, 4, -2, -2]);
  expect(dft([Tensor.zeros([0, 4, 1])]).shape).toEqual([0, 4, 2]);
  expect(() => dft([x], { axis: 3 })).toThrow("cannot be transformed");
  expect(() => dft([counting(2, 3)])).toThrow("it can hold 1 or 2");
});

test("STFT transforms each frame under the window", () => {
  const [signal, window] = [wave(8, 2), [1, 2, 3]];
  const frames = [0, 2, 4].map((start) => window.map((weight, j) => signal[start + j].map((part) => part * weight)));
  const [y] = runOp("STFT", [doubles([signal]), 2, doubles(window)], { onesided: 0 });
  assertClose(y, doubles([frames.map((frame) => bySummation(frame))]), exactly);
  expect(inferred({ x: ["b", "n", 1] }, (g, { x }) => g.op("STFT", [x, 1, undefined, 8]))).toEqual([
    "float32[b, n - 7, 5, 2]",
  ]);
  expect(() => runOp("STFT", [counting(1, 4, 1), 1, undefined, 5])).toThrow("a frame has 5 samples");
  expect(() => runOp("STFT", [counting(1, 4, 1), 0, undefined, 2])).toThrow("frame_step is 0");
});

test("STFT takes a real signal without its last axis", () => {
  const [y] = runOp("STFT", [
    doubles([
      [1, 2, 3, 5],
      [0, 1, 1, 0],
    ]),
    2,
    undefined,
    2,
  ]);
  const sumsAndDifferences = [
    [
      [3, -1],
      [8, -2],
    ],
    [
      [1, -1],
      [1, 1],
    ],
  ];
  assertClose(
    y,
    doubles(sumsAndDifferences.map((frames) => frames.map((bins) => bins.map((bin) => [bin, 0])))),
    exactly,
  );
  expect(() => runOp("STFT", [counting(4), 2, undefined, 2])).toThrow("must have 3 axes");
});

test.each([
  ["HannWindow", {}, [0, 0.5, 1, 0.5]],
  ["HannWindow", {}, []],
  ["HammingWindow", { periodic: 0 }, [2 / 23, 1, 2 / 23]],
  ["BlackmanWindow", { periodic: 0 }, [0, 0.34, 1, 0.34, 0]],
])("%s %j is %j", (type, attributes, expected) => {
  assertClose(runOp(type, [expected.length], { ...attributes, output_datatype: 11 })[0], doubles(expected));
});

test("MelWeightMatrix has triangles between corners that are evenly spaced in mels", () => {
  // 700 Hz · (2ⁱ - 1) is i steps up, and a bin is 660 Hz wide, so the corners are the bins 0, 1, 3 and 7.
  const mel = (high) => runOp("MelWeightMatrix", [2, 14, 9900, 0, high])[0];
  assertClose(
    mel(10500),
    tensor([
      [0, 1, 0.5, 0, 0, 0, 0, 0],
      [0, 0, 0.5, 1, 0.75, 0.5, 0.25, 0],
    ]).transpose([1, 0]),
  );
  expect(() => mel(50000)).toThrow("do not lie in the spectrum");
});
