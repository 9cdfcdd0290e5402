/** How to take an op up across an opset in which its meaning changed. */
import * as D from "../../src/dims/index.ts";
import { axisSize } from "../../src/ops/attention/heads.ts";
import { ifDetermined, type OpContext } from "../../src/ops/context.ts";
import { isGiven, targetOf } from "../../src/ops/resample/resize.ts";
import { DTYPES } from "../../src/tensor/dtype.ts";
import { type Change, composed, numbersOf, type Old, type Rewrite, refuse } from "./rewrite.ts";

export const SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"];

/** In the older opsets, these ops work on all the axes from `axis` on. */
function overTrailingAxes({ op, graph, inputs: [x], respell }: Old) {
  const axis = op.int("axis");
  const rank = graph.fact(x).shape?.length;
  if (axis === -1 || axis + 1 === rank) return respell({ axis: -1 });
  const [rows] = respell({ axis: -1 }, [graph.op("Flatten", [x], { axis })]);
  return [graph.op("Reshape", [rows, graph.op("Shape", [x])], { allowzero: 1 })];
}

/** The nearest entry was found by rounding down when enlarging, and up when shrinking. */
function upsampling({ op, graph, inputs: [x, given] }: Old) {
  if (!op.has("scales")) refuse("it has no scales");
  const factors = ifDetermined(() => op.floats("scales"));
  const scales = given ?? graph.op("Constant", [], { value_floats: factors });
  const mode = op.string("mode");
  const mayShrink = op.applied.op.type === "Resize" && mode === "nearest" && !factors?.every((scale) => scale >= 1);
  if (mayShrink && !factors?.every((scale) => scale <= 1)) {
    refuse("it may shrink one axis and enlarge another, and rounds differently for each");
  }
  const style = { mode, coordinate_transformation_mode: "asymmetric", nearest_mode: mayShrink ? "ceil" : "floor" };
  return [graph.op("Resize", [x, undefined, scales], style)];
}

/** Whether each size of a Resize's input, times its scale, is known to be a whole number. */
export function hasWholeLengths({ op, graph, inputs: [, , given] }: Old): boolean {
  const stretches = op.string("keep_aspect_ratio_policy", "stretch") === "stretch";
  if (isGiven(op, "scales") ? numbersOf(graph, given)?.every(Number.isInteger) : stretches) return true;
  const isWhole = (scale: number, size: D.Dim) => Number.isInteger(typeof size === "number" ? size * scale : scale);
  return ifDetermined(() => targetOf(op).scales?.every((scale, axis) => isWhole(scale, op.shape(0)[axis]))) ?? false;
}

/** From opset 19 on, two modes of Resize use the output's length before it is rounded down. */
export function refuseFractionalLength(old: Old): void {
  const mode = old.op.string("coordinate_transformation_mode");
  const readsLength = mode === "align_corners" || mode === "tf_crop_and_resize";
  if (readsLength && !hasWholeLengths(old)) refuse(`${mode} treats lengths that are not whole differently`);
}

function resizing(old: Old) {
  const { op, graph, version, inputs, respell } = old;
  const mode = op.string("coordinate_transformation_mode");
  if (mode === "tf_half_pixel_for_nn") refuse(`${mode} has been removed`);
  if (version >= 19) refuseFractionalLength(old);
  // An empty tensor stood for an omitted input.
  return respell(
    {},
    inputs.map((input, slot) => (slot > 0 && input && graph.fact(input).shape?.[0] === 0 ? undefined : input)),
  );
}

function inference({ op, respell }: Old) {
  if ((op.version < 7 && !op.flag("is_test")) || op.int("spatial", 1) === 0)
    refuse("it is in training or per-element mode");
  return respell({ is_test: undefined, spatial: undefined });
}

/** Whether the last axis of an Attention's mask is known to have an entry for each key. */
export function masksEveryKey(op: OpContext): boolean {
  if (!op.has("attn_mask")) return true;
  const covers = () => {
    const keys = D.add(op.shape("K")[op.rank("K") - 2], op.has("past_key") ? op.shape("past_key")[2] : 0);
    return D.equals(op.shape("attn_mask").at(-1) ?? keys, keys);
  };
  return ifDetermined(covers) ?? false;
}

/** A mask with one entry for all the keys was broadcast. Now it would shut out every key but the first. */
function broadcastMask({ op, graph, inputs, respell }: Old) {
  if (masksEveryKey(op)) return undefined;
  const [, key, , mask, pastKey] = inputs;
  const fresh = axisSize(graph, key, -2);
  const keys = pastKey ? graph.op("Add", [fresh, axisSize(graph, pastKey, 2)]) : fresh;
  return respell({}, inputs.with(3, graph.op("Expand", [mask, keys])));
}

/** The first that applies does all the work: its `respell` writes the op in the target opset. */
export const UPGRADES: readonly Change[] = [
  [SOFTMAXES, 13, overTrailingAxes],
  ["Resize", 11, upsampling],
  ["Resize", 13, resizing],
  ["Resize", 19, resizing],
  ["Dropout", 7, inference],
  ["Dropout", 12, inference],
  [
    "BatchNormalization",
    14,
    (old) => (old.op.applied.outputs.includes(true, 1) ? refuse("it is in training mode") : inference(old)),
  ],
  ["BatchNormalization", 7, inference],
  ["BatchNormalization", 9, inference],
  ["GroupNormalization", 21, composed],
  ["MeanVarianceNormalization", 9, composed],
  ["Scan", 9, () => refuse("it has a batch axis")],
  ["Concat", 4, ({ op, respell }) => respell({ axis: op.int("axis", 1) })],
  ["TopK", 10, ({ op, respell }) => respell({ k: [op.int("k")] })],
  ["RoiAlign", 16, ({ respell }) => respell({ coordinate_transformation_mode: "output_half_pixel" })],
  ["GridSample", 20, ({ op, respell }) => respell({ mode: op.string("mode").replace(/^bi/, "") })],
  [
    "Pad",
    2,
    ({ op, graph, inputs: [x] }) => [
      graph.op("Pad", [x, op.ints("paddings"), op.float("value")], { mode: op.string("mode") }),
    ],
  ],
  ["Pad", 11, ({ op, respell }) => respell({ constant_value: op.float("value"), value: undefined })],
  ["Split", 18, ({ op, respell }) => respell(op.has("split") ? {} : { num_outputs: op.applied.outputs.length })],
  // It divided in float32 whatever its types.
  [
    "QuantizeLinear",
    23,
    ({ op, respell }) =>
      op.version < 19 || op.dtype(1) === "float32" ? undefined : respell({ precision: DTYPES.float32.code }),
  ],
  ["Attention", 24, broadcastMask],
];

/** Deprecated ops, for the opsets that have their successors. */
export const SUCCESSORS = new Map<string, Rewrite>([
  ["Upsample", upsampling],
  ["Scatter", ({ op, graph, inputs }) => [graph.op("ScatterElements", inputs, { axis: op.int("axis") })]],
]);
