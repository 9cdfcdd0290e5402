import fc from "fast-check";
import { expect, test } from "vitest";
import { conv } from "../../../src/backends/cpu/generators/conv.ts";
import { pool } from "../../../src/backends/cpu/generators/pool.ts";
import { forEachIndex, offsetOf, stridesOf } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { assertClose } from "../../support/close.js";
import { seededTensor } from "../../support/tensors.js";
import { biasAndResidual } from "./epilogue.js";
import { Bench, styles, tabulate, withSpecialValues } from "./harness.js";

const upTo = (max) => fc.integer({ min: 1, max });

const spatialAxes = fc.array(
  fc.record({
    size: fc.nat(7),
    window: upTo(4),
    stride: upTo(3),
    dilation: upTo(2),
    before: fc.nat(2),
    after: fc.nat(2),
  }),
  { minLength: 1, maxLength: 3 },
);

const outputExtents = (axes, round) =>
  axes.map(({ size, window, stride, dilation, before, after }) =>
    Math.max(round((size + before + after - (window - 1) * dilation - 1) / stride) + 1, 0),
  );

const slidingOf = (bench, axes) => ({
  strides: axes.map(({ stride }) => stride),
  dilations: axes.map(({ dilation }) => dilation),
  padsBefore: axes.map(({ before }) => before && bench.dim(before)),
});

/** The taps of the window at a position, each with its place in the input. */
function tapsAt(axes, position) {
  const taps = [];
  const window = axes.map((axis) => axis.window);
  forEachIndex(window, (tap) => {
    const at = axes.map(({ stride, before, dilation }, i) => position[i] * stride - before + tap[i] * dilation);
    const inside = axes.every(({ size }, i) => at[i] >= 0 && at[i] < size);
    taps.push({ tap: [...tap], at, inside, padded: axes.every(({ size, after }, i) => at[i] < size + after) });
  });
  return taps;
}

/** Gives the names of the kernels that ran. */
function checkConv(style, axes, batch, [groups, inputs, outputs], constant, { spoil = (x) => x, atol = 2e-5 } = {}) {
  const bench = new Bench(style);
  const x = spoil(seededTensor([batch, groups * inputs, ...axes.map(({ size }) => size)]));
  const w = seededTensor([groups * outputs, inputs, ...axes.map(({ window }) => window)], { seed: 2 });
  const shape = [batch, groups * outputs, ...outputExtents(axes, Math.floor)];
  const output = bench.output("float32", shape, { fixed: [1] });
  const { epilogue, finish } = biasAndResidual(bench, shape, 1, { fixed: [1] });
  const [input, weights] = [bench.input(x, { fixed: [1] }), bench.input(w, { constant, fixed: [0, 1, 2, 3, 4] })];
  conv(bench.schedule, { input, weights, output, groups, epilogue, ...slidingOf(bench, axes) });
  const [xs, ws, xSteps, wSteps] = [x.data, w.data, stridesOf(x.shape), stridesOf(w.shape)];
  const expected = tabulate(shape, ([n, o, ...position]) => {
    let sum = 0;
    for (const { tap, at } of tapsAt(axes, position).filter(({ inside }) => inside)) {
      const inX = offsetOf([n, Math.floor(o / outputs) * inputs, ...at], xSteps);
      const inW = offsetOf([o, 0, ...tap], wSteps);
      for (let c = 0; c < inputs; c++) sum += xs[inX + c * xSteps[1]] * ws[inW + c * wSteps[1]];
    }
    return finish(sum, [n, o, ...position]);
  });
  assertClose(bench.result(output), expected, { atol });
  return bench.schedule.launches.map(({ kernel }) => kernel.name);
}

test.each([
  ["dense and grouped", fc.tuple(upTo(3), upTo(4), upTo(11))],
  ["depthwise, with a multiplier,", fc.tuple(upTo(5), fc.constant(1), upTo(5))],
  ["in groups that lie in a vector,", fc.tuple(upTo(5), fc.constantFrom(2, 4, 8)).map(([n, size]) => [n, size, size])],
  ["depthwise", upTo(13).map((channels) => [channels + 1, 1, 1])],
])("%s convolution equals the plain loops", (_, channels) => {
  fc.assert(
    fc.property(
      styles,
      spatialAxes,
      fc.constantFrom(1, 1, 2, 0),
      channels,
      fc.boolean(),
      (...args) => void checkConv(...args),
    ),
  );
});

test("long and wide windows equal the plain loops", () => {
  const axis = fc.record({
    size: fc.nat(40),
    window: upTo(16),
    stride: upTo(3),
    dilation: upTo(2),
    before: fc.nat(9),
    after: fc.nat(9),
  });
  fc.assert(
    fc.property(styles, axis, fc.constantFrom(2, 9, 261), (style, along, channels) => {
      const spoil = (x) => withSpecialValues(x, style.seed);
      expect(checkConv(style, [along], 1, [channels, 1, 1], true, { spoil }).filter((name) => name === "conv")).toEqual(
        [],
      );
    }),
  );
});

test("a convolution with few outputs runs along its rows, and equals the plain loops", () => {
  const axis = (size) =>
    fc.record({ size, window: upTo(5), stride: upTo(3), dilation: upTo(3), before: fc.nat(7), after: fc.nat(7) });
  const rows = fc.array(axis(fc.nat(2)), { maxLength: 1 });
  const widths = fc.oneof(fc.integer({ min: 40, max: 150 }), fc.constantFrom(0, 3, 1100));
  const names = [];
  fc.assert(
    fc.property(
      styles,
      rows,
      axis(widths),
      upTo(3),
      upTo(2),
      fc.boolean(),
      (style, outer, last, inputs, outputs, constant) => {
        const spoil = (x) => withSpecialValues(x, style.seed);
        names.push(...checkConv(style, [...outer, last], 1, [1, inputs, outputs], constant, { spoil }));
      },
    ),
    { numRuns: 30, seed: 14 },
  );
  expect(names.filter((name) => name === "planar-conv").length).toBeGreaterThan(10);
});

const axisOf3 = (size, before = 1, after = 1) => ({ size, window: 3, stride: 1, dilation: 1, before, after });

test.each([
  ["parts of a run", 130, 1],
  ["several runs", 130, 2],
])("a deep convolution is summed in slabs of %s", (_, channels, dilation) => {
  const axes = [axisOf3(5), { ...axisOf3(5), dilation }];
  for (const symbolic of ["nothing", "extents"]) {
    for (const size of [1, 5]) {
      checkConv({ symbolic }, axes.with(0, axisOf3(size)), 1, [1, channels, 11], true, { atol: 2e-4 });
    }
  }
});

test.each([
  [2, 12, 14],
  [4, 19, 23],
])("Winograd's patches of side %i equal the plain loops, with NaN and infinity in their places", (_, min, max) => {
  const axis = fc.tuple(fc.integer({ min, max }), fc.nat(2), fc.nat(2)).map((sizes) => axisOf3(...sizes));
  const special = fc.array(fc.tuple(fc.nat(), fc.constantFrom(Number.NaN, Infinity, -Infinity)), { maxLength: 4 });
  fc.assert(
    fc.property(
      styles,
      fc.tuple(axis, axis),
      upTo(2),
      fc.integer({ min: 16, max: 21 }),
      special,
      (style, axes, batch, outputs, values) => {
        const spoil = (x) =>
          Tensor.from(
            values.reduce((data, [at, value]) => data.with(at % x.size, value), x.data),
            x.shape,
          );
        expect(checkConv(style, axes, batch, [1, 16, outputs], true, { spoil, atol: 1e-4 })).toContain("winograd");
      },
    ),
    { numRuns: 12 },
  );
});

test("Winograd's tasks split the outputs too", () => {
  const spoil = (x) => Tensor.from(x.data.with(700, Infinity), x.shape);
  expect(checkConv({}, [axisOf3(11), axisOf3(10)], 1, [1, 32, 150], true, { spoil, atol: 1e-4 })).toContain("winograd");
});

test("convolutions span several tasks", () => {
  const long = [{ size: 701, window: 3, stride: 1, dilation: 1, before: 1, after: 1 }];
  checkConv({ layout: "channels-last" }, long, 1, [30, 1, 1], true);
  checkConv({ symbolic: "extents" }, long, 2, [1, 6, 50], true);
});

test("a window that is mostly padding works at the start of memory", () => {
  const axis = { size: 1, window: 3, stride: 1, dilation: 1, before: 1, after: 1 };
  const bench = new Bench({ layout: "channels-last" });
  const x = seededTensor([1, 64, 1, 1]);
  const [input, output] = [bench.input(x), bench.output("float32", x.shape)];
  const sliding = { ...slidingOf(bench, [axis, axis]), window: [3, 3], padsAfter: [1, 1] };
  pool(bench.schedule, { operation: "max", input, output, countPadding: false, ...sliding });
  assertClose(bench.result(output), x);
});

test("pooling equals the plain loops", () => {
  const options = fc.record({
    kind: fc.constantFrom("max", "average"),
    countPadding: fc.boolean(),
    round: fc.constantFrom(Math.floor, Math.ceil),
  });
  fc.assert(
    fc.property(styles, spatialAxes, upTo(2), fc.nat(9), options, (style, axes, batch, channels, how) => {
      const { kind, countPadding, round } = how;
      const bench = new Bench(style);
      const x = withSpecialValues(seededTensor([batch, channels, ...axes.map(({ size }) => size)]), style.seed);
      const shape = [batch, channels, ...outputExtents(axes, round)];
      const [input, output] = [bench.input(x), bench.output("float32", shape)];
      const [window, padsAfter] = [axes.map((axis) => axis.window), axes.map(({ after }) => after)];
      pool(bench.schedule, {
        operation: kind,
        input,
        output,
        window,
        padsAfter,
        countPadding,
        ...slidingOf(bench, axes),
      });
      const expected = tabulate(shape, ([n, c, ...position]) => {
        const taps = tapsAt(axes, position);
        const values = taps.filter(({ inside }) => inside).map(({ at }) => x.get(n, c, ...at));
        // As in onnxruntime, the average of a window that holds only padding is 0.
        const cells = countPadding ? taps.filter(({ padded }) => padded).length : values.length;
        return kind === "max" ? Math.max(...values) : values.reduce((a, b) => a + b, 0) / Math.max(cells, 1);
      });
      assertClose(bench.result(output), expected);
    }),
  );
});
