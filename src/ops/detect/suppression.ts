/** NonMaxSuppression. Overlaps are computed in float32, as the boxes are, so that one at the threshold is equal to it. */
import * as D from "../../dims/index.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { EvalContext } from "../context.ts";
import type { Definition } from "../definition.ts";

const { fround, min, max } = Math;

/** Each box as its least corner, then its greatest. */
function cornersOf(op: EvalContext): Float32Array {
  const [boxes, centred] = [op.tensor(0).numbers(), op.flag("center_point_box")];
  return new Float32Array(boxes.length).map((_, at) => {
    const isLeast = at % 4 < 2;
    const [first, second] = isLeast ? [boxes[at], boxes[at + 2]] : [boxes[at - 2], boxes[at]];
    if (centred) return isLeast ? first - second / 2 : first + second / 2;
    return isLeast ? min(first, second) : max(first, second);
  });
}

/** The intersection over the union of the boxes that start at `a` and `b`. */
function overlap(corners: Float32Array, a: number, b: number): number {
  const common = (p: number, q: number, axis: number) =>
    max(fround(min(corners[p + axis + 2], corners[q + axis + 2]) - max(corners[p + axis], corners[q + axis])), 0);
  const area = (p: number, q: number) => fround(common(p, q, 0) * common(p, q, 1));
  const shared = area(a, b);
  return shared > 0 ? fround(shared / fround(fround(area(a, a) + area(b, b)) - shared)) : 0;
}

export const badThreshold = (threshold: string) => `iou_threshold must be from 0 to 1, not ${threshold}`;

/** The higher score first, and NaN last. */
const byScore = (a: number, b: number) => b - a || Number(Number.isNaN(a)) - Number(Number.isNaN(b));

function suppress(op: EvalContext): Tensor {
  const setting = (slot: number) => (op.has(slot) && op.tensor(slot).size > 0 ? op.float(slot) : undefined);
  const [most = 0, threshold = 0, leastScore] = [2, 3, 4].map(setting);
  if (!(threshold >= 0 && threshold <= 1)) op.fail(badThreshold(`${threshold}`));
  const [corners, scores, [batch, classes, count]] = [cornersOf(op), op.tensor(1).numbers(), op.tensor(1).shape];
  const [boxes, selected]: number[][] = [range(count), []];
  for (let row = 0; row < batch * classes; row++) {
    const [image, score] = [Math.floor(row / classes), scores.subarray(row * count)];
    const candidates = boxes.filter((box) => leastScore === undefined || score[box] > leastScore);
    const kept: number[] = [];
    for (const box of candidates.sort((a, b) => byScore(score[a], score[b]) || a - b)) {
      if (kept.length >= most) break;
      const at = (image * count + box) * 4;
      if (kept.some((other) => overlap(corners, at, other) > threshold)) continue;
      kept.push(at);
      selected.push(image, row % classes, box);
    }
  }
  return Tensor.from(selected, [selected.length / 3, 3], "int64");
}

export const suppressions: Definition[] = [
  {
    type: "NonMaxSuppression",
    infer(op) {
      const [boxes, scores] = [op.shape(0, 3), op.shape(1, 3)];
      op.equal(boxes[2], 4, (has) => `a box must have 4 coordinates, not ${has}`);
      op.equal(boxes[0], scores[0], (a, b) => `the boxes' batch is ${a}, but the scores' is ${b}`);
      op.equal(boxes[1], scores[2], (a, b) => `there are ${a} boxes, but scores for ${b}`);
      return [[D.fresh("data"), 3]];
    },
    evaluate: (op) => [suppress(op)],
  },
];
