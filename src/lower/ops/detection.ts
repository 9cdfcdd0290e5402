/** The ops with which a detector picks its boxes and reads their features. */
import * as D from "../../dims/index.ts";
import { concrete } from "../../ops/context.ts";
import { alignmentOf, notFinite, outsideBatch } from "../../ops/detect/regions.ts";
import { badThreshold } from "../../ops/detect/suppression.ts";
import { sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { decline, type LateLowering, type Lowering, requireType } from "../lowering.ts";
import { checked, firstOf } from "../views.ts";

export const nonMaxSuppression: LateLowering = ({ op, plan, input, constant, read, settle }) => {
  /** An empty input counts as left out. */
  function setting(slot: number) {
    const size = op.has(slot) ? sizeOf(concrete(op.shape(slot))) : 0;
    if (size > 1) decline("one of its settings has several values");
    return size === 1 ? firstOf(input(slot)) : undefined;
  }
  const [batch, classes, boxes] = op.shape(1);
  const most = setting(2) ?? constant(Tensor.scalar(0, "int64"));
  const threshold = setting(3) ?? constant(Tensor.scalar(0, "float32"));
  const room = setting(2) && op.fact(2).constant ? D.clamp(op.int(2), 0, boxes) : boxes;
  const selected = plan.allocate("int64", [D.mul(batch, classes, room), 3]);
  const count = plan.allocate("int64", []);
  plan.add({
    kind: "suppress",
    boxes: input(0),
    centred: op.flag("center_point_box"),
    scores: input(1),
    leastScore: setting(4),
    threshold: checked(plan, threshold, "atMost", badThreshold, 1),
    most,
    room,
    selected,
    count,
  });
  settle([...read(count), 3]);
  return [selected];
};

export const roiAlign: Lowering = ({ op, plan, input, output }) => {
  requireType(op.dtype(0));
  const { ratio, averages, centred } = alignmentOf(op);
  const result = output(plan.capabilities.imageOrder(4));
  plan.add({
    kind: "alignRegions",
    input: input(0),
    regions: checked(plan, input(1), "finite", notFinite),
    images: checked(plan, input(2), "below", outsideBatch, op.shape(0)[0]),
    scale: op.float("spatial_scale"),
    centred,
    samples: ratio,
    operation: averages ? "average" : "max",
    output: result,
  });
  return [result];
};
