/** Ops that view parts of their input. */
import * as D from "../../dims/index.ts";
import { dependsOnData } from "../../graph/fact.ts";
import { range } from "../../tensor/shape.ts";
import { ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";

/** `count` entries of an axis, from `start`. A start or step that data decides is a "value" symbol. */
export interface SliceRange {
  readonly axis: number;
  readonly start: D.Dim;
  readonly count: D.Dim;
  readonly step: D.Dim;
}

const decidedByData = (axis: number): SliceRange => ({
  axis,
  start: D.fresh("value"),
  count: D.fresh("data"),
  step: D.fresh("value"),
});

/** A position counted from the front. One that is beyond every axis comes to just outside this one. */
function fromFront(position: D.Dim, size: D.Dim): D.Dim {
  if (typeof position !== "number") return D.select(D.isLess(position, 0), D.add(position, size), position);
  const limit = typeof size === "number" ? size : D.MAX_SIZE;
  if (position >= limit) return size;
  if (position < -limit) return -1;
  return position < 0 ? D.add(position, size) : position;
}

/** Some exporters write the greatest int32 or int64 for "to the end" on a backward walk too, which onnxruntime honours. */
export const isOpenEnd = (end: D.Dim): boolean => end === D.MAX_SIZE || end === Number.MAX_SAFE_INTEGER;

function rangeAlong(axis: number, size: D.Dim, starts: D.Dim, ends: D.Dim, step: D.Dim): SliceRange {
  const forwards = D.knownAtMost(0, step);
  if ([starts, ends, step].some(dependsOnData) || !(forwards || D.knownAtMost(step, 0))) return decidedByData(axis);
  const [first, end] = [D.max(fromFront(starts, size), 0), !forwards && isOpenEnd(ends) ? -1 : fromFront(ends, size)];
  // The walk covers [low, high) within [0, size). As one minimum, equal lengths get equal forms.
  const [low, high] = forwards ? [fromFront(starts, size), end] : [D.add(end, 1), D.add(first, 1)];
  const span = D.max(D.min(D.sub(high, low), high, D.sub(size, low), size), 0);
  const start = D.min(first, forwards ? size : D.sub(size, 1));
  const distance = forwards ? step : D.neg(step);
  // A step that leaves every axis at once is never taken, and would overflow a stride.
  if (typeof distance === "number" && distance >= D.MAX_SIZE) return { axis, start, count: D.min(span, 1), step: 1 };
  return { axis, start, count: D.ceilDiv(span, distance), step };
}

/** What a Slice keeps of each axis that it names, clamped to the axis. */
export function sliceRanges(op: OpContext): SliceRange[] {
  const shape = op.shape(0);
  const ranges = ifDetermined(() => {
    const [starts, ends] = [op.dims("starts"), op.dims("ends")];
    const axes = op.axes(op.ints("axes", range(starts.length)), shape.length);
    const steps = op.has("steps") ? op.dims("steps") : starts.map(() => 1);
    const lengths = [starts, ends, axes, steps].map(({ length }) => length);
    if (new Set(lengths).size > 1) op.fail(`starts, ends, axes and steps differ in length: ${lengths.join(", ")}`);
    return axes.map((axis, i) => {
      const step = steps[i];
      if (!dependsOnData(step)) {
        const distance = typeof step === "number" ? Math.abs(step) : D.max(step, D.neg(step));
        op.atMost(1, distance, () => `the step along axis ${axis} is 0`);
      }
      return rangeAlong(axis, shape[axis], starts[i], ends[i], step);
    });
  });
  if (ranges) return ranges;
  const all = range(shape.length);
  return op.axes(ifDetermined(() => op.ints("axes", all)) ?? all, shape.length).map(decidedByData);
}

/** Requires the parts to fill an axis. */
export function partsOfAxis(op: OpContext, parts: readonly D.Dim[], size: D.Dim): D.Dim[] {
  const sizes = parts.map((part) => op.size(part));
  op.equal(D.sum(sizes), size, (sum, whole) => `the parts add up to ${sum}, but the axis has size ${whole}`);
  return sizes;
}

function partsOfSplit(op: OpContext, size: D.Dim): readonly D.Dim[] {
  const count = op.outputCount;
  const given = op.has("split") ? ifDetermined(() => op.dims("split")) : [];
  if (!given) return range(count).map(() => D.fresh("value"));
  if (given.length > 0) {
    if (op.has("num_outputs")) op.fail("it has both split and num_outputs; it takes only one");
    return given.length === count ? given : op.fail(`split has ${given.length} sizes, for ${count} outputs`);
  }
  if (op.version >= 18 && !op.has("num_outputs")) op.lapse("it has neither split nor num_outputs");
  if (!op.has("num_outputs")) {
    op.equal(D.mod(size, count), 0, () => `an axis of size ${D.format(size)} does not split into ${count} equal parts`);
    return range(count).map(() => D.floorDiv(size, count));
  }
  if (op.int("num_outputs") !== count) op.fail(`num_outputs is ${op.int("num_outputs")}, but it has ${count} outputs`);
  const part = D.ceilDiv(size, count);
  return range(count).map((slot) => (slot < count - 1 ? part : D.sub(size, D.mul(part, count - 1))));
}

/** The axis of a Split, and each output's size along it. */
export function splitOf(op: OpContext): { axis: number; sizes: D.Dim[] } {
  const shape = op.shape(0);
  const axis = op.axis(op.int("axis", 0), shape.length);
  return { axis, sizes: partsOfAxis(op, partsOfSplit(op, shape[axis]), shape[axis]) };
}

export const slices: Definition[] = [
  {
    type: "Slice",
    // ONNX finds a backward walk to an open end empty.
    misleadsInference: (op) => op.ints("steps", []).some((step, i) => step < 0 && isOpenEnd(op.ints("ends")[i])),
    shapeInputs: ["starts", "ends", "axes", "steps"],
    axisParameters: (op) => [
      { kind: "axes", name: "axes", axes: op.axes(op.ints("axes", range(sliceRanges(op).length)), op.rank(0)) },
    ],
    gradient(op, g, { dy }) {
      const ranges = sliceRanges(op);
      if (ranges.some(({ start, step }) => step !== 1 || dependsOnData(start))) return undefined;
      const after = ranges.map(({ axis, start, count }) => D.sub(op.shape(0)[axis], D.add(start, count)));
      const pads = g.sizes([...ranges.map(({ start }) => start), ...after]);
      return [() => g.op("Pad", [dy, pads], { axes: ranges.map(({ axis }) => axis) })];
    },
    view: (op, input) => [
      sliceRanges(op).reduce(
        (view, { axis, start, count, step }) => D.sliceLayout(view, axis, start, count, step),
        input,
      ),
    ],
  },
  {
    type: "Split",
    countInputs: [1],
    misleadsInference: (op) => op.has(1) && op.shape(1)[0] === 0,
    shapeInputs: ["split"],
    axisParameters: (op) => [{ kind: "axis", name: "axis", axis: splitOf(op).axis }],
    gradient: (op, g, { gradientOf }) => [
      () => g.op("Concat", range(op.outputCount).map(gradientOf), { axis: splitOf(op).axis }),
    ],
    view(op, input) {
      const { axis, sizes } = splitOf(op);
      let end: D.Dim = 0;
      return sizes.map((size) => {
        const start = end;
        end = D.add(start, size);
        return D.sliceLayout(input, axis, start, size);
      });
    },
  },
];
