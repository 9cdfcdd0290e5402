/** Convolutions of floats and of bytes. Most are a product whose rows are windows, and whose batches are the groups. */
import * as D from "../../../dims/index.ts";
import { channelsLastOrder, type View } from "../../../plan/buffers.ts";
import type { ConvSpec, IntegerConvSpec, ZeroPoints } from "../../../plan/kernel-calls.ts";
import { range } from "../../../tensor/shape.ts";
import { forEachIndex } from "../loops/elements.ts";
import { forEachTap, isInside, tapPlaces } from "../loops/windows.ts";
import { multiply } from "../products/multiply.ts";
import { FLOATS, type Product } from "../products/product.ts";
import { BYTES, fourAlong, returnQuad, withoutZeroPoints, zeroAt } from "../products/quads.ts";
import { multiplyTiles } from "../products/tiles.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";
import { typeOf } from "../wgsl/types.ts";
import { laidOut } from "./weights.ts";

/** With fewer filters in a group, as in a depthwise convolution, most of a tile would be empty. */
const MIN_FILTERS_FOR_TILES = 8;

/** The zero points of the image and of the weights, for an index of the output. The image has one for all. */
const zerosAt = (k: Shader, { inputZero, weightZero }: ZeroPoints, output: View, index: readonly string[]) => [
  zeroAt(k, inputZero, inputZero?.shape.map(() => "0i") ?? []),
  zeroAt(k, typeof weightZero === "object" ? D.broadcastLayout(weightZero, output.shape) : weightZero, index),
];

/** An invocation for each result. */
function convolveDirectly(s: Schedule, spec: ConvSpec, zeros?: ZeroPoints): void {
  const { input, output, groups, epilogue } = spec;
  const [filters, channels, ...window] = spec.weights.shape as number[];
  const weights = laidOut(s, spec.weights, [...range(window.length + 2).slice(1), 0]);
  const label = {
    name: zeros ? "integer direct conv" : "direct conv",
    flops: D.mul(2, channels, ...window, ...output.shape),
  };
  forEachIndex(s, label, output, (k, index) => {
    const [image, filter, ...place] = index;
    const points = zeros && zerosAt(k, zeros, output, index);
    const nothing = zeros ? "0i" : "0f";
    const term = (value: string, side: number) => (points ? `(i32(${value}) - ${points[side]})` : value);
    const visit = (places: readonly string[], tap: readonly string[]) => {
      const element = k.load(input, [image, `${filter} / ${filters / groups} * ${channels} + channel`, ...places]);
      return /* wgsl */ `let isInside = ${isInside(k, input, places)};
    for (var channel = 0; channel < ${channels}; channel++) {
      var element = ${nothing};
      if (isInside) { element = ${term(element, 0)}; }
      sum += element * ${term(k.load(weights, [filter, "channel", ...tap]), 1)};
    }`;
    };
    return /* wgsl */ `var sum = ${nothing};
  ${forEachTap(k, { ...spec, window }, place, visit)}
  ${k.store(output, index, k.apply(epilogue, index, "sum"))}`;
  });
}

/** The terms of a sum go by taps, and within a tap by channels. */
function windowProduct(s: Schedule, spec: ConvSpec, zeros?: ZeroPoints): Product {
  const { input, output, groups, epilogue } = spec;
  const [filters, channels, ...window] = spec.weights.shape as number[];
  const columns = filters / groups;
  const depth = D.mul(channels, ...window);
  const rowExtents = output.shape.toSpliced(1, 1);
  const weights = {
    ...laidOut(s, spec.weights, channelsLastOrder(window.length + 2)),
    shape: [filters, depth],
    strides: [depth, 1],
  };
  /** The elements of a row's window from a term on, or else what stands for the padding. */
  const reader = (k: Shader, count: 1 | 4) => {
    const [image, ...place] = k.unravel("line", rowExtents);
    const tap = k.unravel("term", [...window, channels]);
    const places = tapPlaces(k, spec, place, tap);
    const index = [image, `batch * ${channels} + ${tap[window.length]}`, ...places];
    const scalar = typeOf(input.dtype);
    const type = count === 4 ? `vec4<${scalar}>` : scalar;
    const padding = `${type}(${scalar}(${zeros ? zerosAt(k, { ...zeros, weightZero: 0 }, output, [])[0] : 0}))`;
    const text = /* wgsl */ `(batch: i32, line: i32, term: i32) -> ${type} {
  if (${isInside(k, input, places)}) { return ${count === 4 ? fourAlong(k, input, 1, index) : k.load(input, index)}; }
  return ${padding};
}`;
    return k.function("window", text);
  };
  const elements = (k: Shader) =>
    channels % 4 === 0
      ? `${reader(k, 4)}(batch, line, term)`
      : `vec4(${range(4).map((lane) => `${reader(k, 1)}(batch, line, term + ${lane})`)})`;
  return {
    name: zeros ? "integer conv" : "conv",
    arithmetic: zeros ? BYTES : FLOATS,
    batches: groups,
    rows: D.product(rowExtents),
    columns,
    depth,
    left: { isAlongTerms: input.strides[1] === 1, quad: (k) => returnQuad(k, elements(k), input.dtype, depth) },
    right: {
      isAlongTerms: true,
      quad: (k) => returnQuad(k, fourAlong(k, weights, 1, [`batch * ${columns} + line`, "term"]), weights.dtype, depth),
    },
    finish(k) {
      const index = k.unravel("row", rowExtents).toSpliced(1, 0, `batch * ${columns} + column`);
      const result = zeros
        ? withoutZeroPoints(k, zerosAt(k, zeros, output, index), [input.dtype, weights.dtype], depth)
        : "sum";
      return k.store(output, index, k.apply(epilogue, index, result));
    },
  };
}

export function conv(s: Schedule, spec: ConvSpec, zeros?: ZeroPoints): void {
  const { weights, output, groups } = spec;
  if ((weights.shape[0] as number) / groups < MIN_FILTERS_FOR_TILES) convolveDirectly(s, spec, zeros);
  // An image of unknown size is hardly ever tiny, so the kernel for a few rows is not worth compiling for it.
  else if (D.isStatic(output.shape.slice(2))) multiply(s, windowProduct(s, spec, zeros));
  else multiplyTiles(s, windowProduct(s, spec, zeros), 1);
}

export const integerConv = (s: Schedule, spec: IntegerConvSpec): void => conv(s, spec, spec);
