/** Takes pools and resampling down across the opsets in which they changed. */
import * as D from "../../../src/dims/index.ts";
import { concrete, ifDetermined, type OpContext } from "../../../src/ops/context.ts";
import { isGiven, settingsOf, targetOf } from "../../../src/ops/resample/resize.ts";
import { padsToSame, poolWindowOf } from "../../../src/ops/window/geometry.ts";
import { range } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { type Change, type Old, refuse } from "../rewrite.ts";
import { hasWholeLengths, refuseFractionalLength } from "../upgrades.ts";
import { boundPositions, entriesOf } from "./layout.ts";

/** For each spatial axis of a pool: how far rounding up may reach beyond the input, and the most that a window can. */
function overhangsOf(op: OpContext): { wanted: number; most: number }[] {
  const { kernel, strides, dilations, padsAfter } = poolWindowOf(op);
  return concrete(padsAfter).map((pad, axis) => ({
    wanted: pad + strides[axis] - 1,
    most: (kernel[axis] - 1) * dilations[axis],
  }));
}

/** Rounding the count of windows up is the same as rounding it down after more padding, which no average counts. */
function roundDown({ op, graph, inputs: [x], respell }: Old) {
  if (!op.flag("ceil_mode")) return undefined;
  if (padsToSame(op)) return respell({ ceil_mode: undefined });
  const window = poolWindowOf(op);
  const [before, after] = [concrete(window.padsBefore), concrete(window.padsAfter)];
  const reach = overhangsOf(op).map(({ wanted, most }) => Math.min(wanted, most));
  if (reach.some((amount, axis) => amount >= window.kernel[axis])) refuse("it is dilated and rounds its size up");
  const changes = { ceil_mode: undefined, auto_pad: undefined, count_include_pad: undefined };
  if (!op.flag("count_include_pad")) return respell({ ...changes, pads: [...before, ...reach] });
  const padded = graph.op("Pad", [x, [0, 0, ...before, 0, 0, ...after]]);
  const pads = [...before.map(() => 0), ...reach.map((amount, axis) => amount - after[axis])];
  return respell({ ...changes, pads }, [padded]);
}

/** Before opset 22, ONNX's shape inference also counts a last window that would start in the padding. */
function withoutDroppedWindow(old: Old) {
  const mayDrop = () => old.op.flag("ceil_mode") && overhangsOf(old.op).some(({ wanted, most }) => wanted > most);
  return ifDetermined(mayDrop) ? roundDown(old) : undefined;
}

function undilated({ op, respell }: Old) {
  if (!op.has("dilations")) return undefined;
  if (op.ints("dilations").some((dilation) => dilation !== 1)) refuse("it is dilated");
  return respell({ dilations: undefined });
}

/** A pool with neither `dilations` nor `ceil_mode`. */
function plainPool(old: Old) {
  const { op, respell } = old;
  if (op.ints("dilations", []).some((dilation) => dilation !== 1)) refuse("it is dilated");
  return (
    roundDown({ ...old, respell: (changes, x) => respell({ ...changes, dilations: undefined }, x) }) ?? undilated(old)
  );
}

function resizeBefore19(old: Old) {
  refuseFractionalLength(old);
  if (old.op.string("coordinate_transformation_mode") !== "half_pixel_symmetric") return undefined;
  if (!hasWholeLengths(old)) refuse("half_pixel_symmetric needs whole lengths to be the same as half_pixel");
  return old.respell({ coordinate_transformation_mode: "half_pixel" });
}

function neverShrinks(op: OpContext): boolean {
  if (isGiven(op, "scales")) return op.floats("scales").every((scale) => scale >= 1);
  return targetOf(op).output.every((size, axis) => D.knownAtMost(op.shape(0)[axis], size));
}

/** The inputs of a Resize, with an entry for every axis and no policy left to apply. */
function overAllAxes({ op, graph, inputs }: Old) {
  const [x, roi, scales, sizes] = inputs;
  if (isGiven(op, "sizes") && op.string("keep_aspect_ratio_policy") !== "stretch") {
    const target = targetOf(op);
    const [input, output] = [concrete(op.shape(0)), concrete(target.output)];
    if (target.scales?.some((scale, axis) => output[axis] / input[axis] !== scale)) {
      refuse("it keeps the aspect ratio by a scale that gives no whole sizes");
    }
    return [x, undefined, undefined, output];
  }
  if (op.ints("axes", []).length === 0) return inputs;
  const rank = op.rank(0);
  const axes = op.axes(op.ints("axes"), rank);
  const positions = (other: (axis: number) => number) =>
    range(rank).map((axis) => (axes.includes(axis) ? axes.indexOf(axis) : axes.length + other(axis)));
  const crops = op.string("coordinate_transformation_mode") === "tf_crop_and_resize" && isGiven(op, "roi");
  const whole = [2 * axes.length, 2 * axes.length + 1];
  const region = crops ? entriesOf(graph, roi, [0, 1], boundPositions(axes, rank, whole)) : undefined;
  if (!isGiven(op, "sizes")) {
    const ofOne = positions(() => 0);
    return [x, region, entriesOf(graph, scales, [1], ofOne)];
  }
  const ofInput = positions((axis) => axis);
  const shape = op.shape(0);
  if (D.isStatic(shape)) return [x, region, undefined, entriesOf(graph, sizes, [...shape], ofInput)];
  const all = graph.op("Concat", [sizes, graph.op("Shape", [x])], { axis: 0 });
  return [x, region, undefined, graph.op("Gather", [all, ofInput])];
}

function resizeBefore18(old: Old) {
  const { op, respell } = old;
  const filters = op.flag("antialias") && op.string("mode") !== "nearest";
  if (filters && !ifDetermined(() => neverShrinks(op))) refuse("it may shrink with antialiasing");
  return respell({ antialias: undefined, axes: undefined, keep_aspect_ratio_policy: undefined }, overAllAxes(old));
}

/** An omitted input was written as an empty tensor. */
function resizeBefore13({ inputs: [x, roi, scales, sizes], respell }: Old) {
  const empty = Tensor.zeros([0]);
  return respell({}, [x, roi ?? empty, scales ?? empty, sizes]);
}

/** The scales that give a Resize's sizes, where they are whole. */
function scalesForSizes(op: OpContext): Tensor {
  const scales = targetOf(op).output.map((size, axis) => D.exactDiv(size, op.shape(0)[axis]));
  const isWhole = scales.every((scale) => typeof scale === "number");
  return isWhole
    ? Tensor.from(scales, [scales.length], "float32")
    : refuse("its sizes are no multiples of its input's");
}

/** Opset 10 has only the asymmetric coordinates. It rounds them down where it enlarges, and up where it shrinks. */
function resizeBefore11({ op, graph, inputs: [x, , given], renamed }: Old) {
  const { mode, transform, rounding, excludeOutside } = settingsOf(op);
  const scales = isGiven(op, "sizes") ? graph.constant(scalesForSizes(op)) : given;
  const every = (test: (scale: number) => boolean) => graph.fact(scales).constant?.tensor().numbers().every(test);
  const isCentred = transform === "half_pixel" || transform === "pytorch_half_pixel";
  const picksAlike =
    transform === "asymmetric"
      ? (rounding === "floor" && every((scale) => scale >= 1)) || (rounding === "ceil" && every((scale) => scale <= 1))
      : isCentred && rounding?.startsWith("round") && every(Number.isInteger);
  const blendsAlike = mode === "linear" && transform === "asymmetric" && !excludeOutside;
  if (!(mode === "nearest" ? picksAlike : blendsAlike))
    refuse(`it resizes in ${mode} mode with ${transform} coordinates`);
  return renamed("Resize", [x, scales], { mode });
}

function upsample({ op, inputs, renamed }: Old) {
  if (!neverShrinks(op)) refuse("it shrinks an axis");
  return renamed("Upsample", inputs, { mode: op.string("mode") });
}

function planarGridSample({ op, respell }: Old) {
  if ((op.fact(0).shape?.length ?? op.rank(1)) !== 4) refuse("its input does not have two spatial axes");
  return respell({ mode: op.string("mode").replace(/^(linear|cubic)/, "bi$1") });
}

/** The old op also widens each region to at least one pixel, so moving the regions by half a pixel is not enough. */
function uncentredRegions({ op, respell }: Old) {
  if (op.string("coordinate_transformation_mode") === "half_pixel") refuse("it has half_pixel coordinates");
  return respell({ coordinate_transformation_mode: undefined });
}

export const WINDOW_CHANGES: readonly Change[] = [
  [["MaxPool", "AveragePool", "LpPool"], 22, withoutDroppedWindow],
  // Before opset 19, some runtimes count the overhang of `ceil_mode` as padding.
  ["AveragePool", 19, (old) => (old.op.flag("count_include_pad") ? plainPool(old) : undilated(old))],
  ["LpPool", 18, plainPool],
  [["MaxPool", "AveragePool"], 10, plainPool],
  ["Resize", 19, resizeBefore19],
  ["Resize", 18, resizeBefore18],
  ["Resize", 13, resizeBefore13],
  ["Resize", 11, resizeBefore11],
  ["Resize", 10, upsample],
  ["GridSample", 20, planarGridSample],
  ["RoiAlign", 16, uncentredRegions],
];
