/**
 * Non-maximum suppression. A task takes one class of one image. It draws the boxes from a heap, best first, and holds
 * each against the boxes that it has kept, a vector of them at a time. A second kernel joins the tasks' lists.
 */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { SuppressSpec } from "../../../plan/selection-calls.ts";
import { range } from "../../../tensor/shape.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { apply, constant, type IrValue, lift } from "../ir/value.ts";
import { unravel } from "../loops/axes.ts";
import { anyLane } from "../loops/lanes.ts";
import { Pointer } from "../loops/pointer.ts";
import type { LaunchSize, Schedule } from "../schedule.ts";

/** For each image and class: the boxes that are kept, and how many they are. Both are dense. */
interface Lists {
  readonly kept: View;
  readonly counts: View;
}

/** The vectors of kept boxes that are compared between two looks at whether one of them overlaps. */
const VECTORS_PER_LOOK = 8;

const MAGNITUDE = 2 ** 31 - 1;

/** An integer that is greater for a better box: one with a higher score, or else an earlier one. NaN scores lowest. */
function keyOf(k: KernelBuilder, score: IrValue, box: IrValue): IrValue {
  const bits = k.let(score.splat().bitcast("vi32").lane(0).convert("i64"));
  const rank = bits.lt(0).select(bits.and(MAGNITUDE).mul(-1), bits);
  return score.eq(score).select(rank, -MAGNITUDE).shl(32).sub(box.convert("i64"));
}

const boxOf = (key: IrValue) => key.mul(-1).and(MAGNITUDE).convert("index");

/** Sifts a key down from a vacant position in a heap of `size` keys, whose greatest is on top. */
function sink(k: KernelBuilder, heap: Pointer, key: IrValue, start: IrValue, size: IrValue): void {
  const at = (i: IrValue) => heap.plus(i).load("i64");
  const gap = k.variable(start);
  const left = k.variable(start.mul(2).add(1));
  const descend = () => {
    const right = k.let(left.add(1).min(size.sub(1)));
    const child = k.let(left.add(at(left).lt(at(right)).convert("index")));
    const lower = k.let(at(child));
    k.set(left, size);
    k.if(key.lt(lower), () => {
      heap.plus(gap).store(k, lower);
      k.set(gap, child);
      k.set(left, child.mul(2).add(1));
    });
  };
  k.if(left.lt(size), () => k.repeat(descend, left.lt(size)));
  heap.plus(gap).store(k, key);
}

/** The least corner, the greatest corner and the area, each as a vector. */
type Box = readonly IrValue[];
const BOX_FIELDS = 5;

function boxFrom(k: KernelBuilder, given: readonly IrValue[], centred: boolean): Box {
  const corner = (end: "min" | "max", axis: number) => {
    const [a, b] = [given[axis], given[axis + 2]];
    return k.let(centred ? apply(end === "min" ? "sub" : "add", a, b.mul(0.5)) : apply(end, a, b));
  };
  const corners = [corner("min", 0), corner("min", 1), corner("max", 0), corner("max", 1)];
  const side = (axis: number) => corners[axis + 2].sub(corners[axis]).max(0);
  return [...corners, k.let(side(0).mul(side(1)))];
}

function overlaps(k: KernelBuilder, a: Box, b: Box, threshold: IrValue): IrValue {
  const side = (axis: number) =>
    a[axis + 2]
      .min(b[axis + 2])
      .sub(a[axis].max(b[axis]))
      .max(0);
  const shared = k.let(side(0).mul(side(1)));
  return constant(0, "vf32")
    .lt(shared)
    .and(threshold.lt(shared.div(a[4].add(b[4]).sub(shared))));
}

function emitSuppress(k: KernelBuilder, spec: Omit<SuppressSpec, "selected" | "count"> & Lists): LaunchSize {
  const { boxes, scores, leastScore, room } = spec;
  const { lanes } = k.target;
  const [batch, classes, boxCount] = scores.shape;
  const [image, category] = unravel(k, k.task, [batch, classes]);
  const element = (view: View, ...index: IrValue[]) =>
    index.reduce((at, i, axis) => at.plus(i.mul(k.size(view.strides[axis]))), Pointer.to(k, "read", view));
  const fieldLength = D.mul(D.ceilDiv(room, lanes), lanes);
  const fields = range(BOX_FIELDS).map((i) =>
    new Pointer("float32", k.scratch).plus(k.size(fieldLength).mul(i)).pin(k),
  );
  const fieldBytes = D.mul(4 * BOX_FIELDS, fieldLength);
  const heap = new Pointer("int64", k.let(k.scratch.add(k.size(fieldBytes))));

  const waiting = k.variable(lift(0));
  const firstScore = element(scores, image, category).pin(k);
  const least = leastScore && k.let(element(leastScore).load("f32"));
  k.for(0, k.size(boxCount), 1, (box) => {
    const score = k.let(firstScore.plus(box.mul(k.size(scores.strides[2]))).load("f32"));
    k.if(least ? least.lt(score) : constant(1, "bool"), () => {
      heap.plus(waiting).store(k, keyOf(k, score, box));
      k.set(waiting, waiting.add(1));
    });
  });
  const parents = k.let(waiting.shr(1));
  k.for(0, parents, 1, (done) => {
    const parent = k.let(parents.sub(done).sub(1));
    sink(k, heap, k.let(heap.plus(parent).load("i64")), parent, waiting);
  });

  const most = k.let(element(spec.most).load("i64").min(k.size(room).convert("i64")).max(0).convert("index"));
  const threshold = k.let(element(spec.threshold).load("f32").splat());
  const kept = Pointer.to(k, "write", spec.kept).plus(k.task.mul(k.size(room)));
  const count = k.variable(lift(0));
  function isSuppressed(box: Box): IrValue {
    const found = k.variable(constant(0, "bool"));
    const start = k.variable(lift(0));
    const look = () => {
      const hits = k.variable(constant(0, "vbool"));
      k.for(start, count.min(start.add(VECTORS_PER_LOOK * lanes)), lanes, (i) => {
        const others = fields.map((field) => k.let(field.plus(i).load("vf32")));
        k.set(hits, hits.or(overlaps(k, box, others, threshold)));
      });
      k.set(found, anyLane(k, hits));
      k.set(start, found.select(count, start.add(VECTORS_PER_LOOK * lanes)));
    };
    k.repeat(look, start.lt(count));
    return found;
  }
  function takeBest(): void {
    const best = k.let(boxOf(heap.load("i64")));
    k.set(waiting, waiting.sub(1));
    sink(k, heap, k.let(heap.plus(waiting).load("i64")), lift(0), waiting);
    const first = element(boxes, image, best).pin(k);
    const given = range(4).map((i) => k.let(first.plus(k.size(boxes.strides[2]).mul(i)).load("f32").splat()));
    const box = boxFrom(k, given, spec.centred);
    k.if(apply("xor", isSuppressed(box), 1), () => {
      // The spare lanes of the last vector hold empty boxes, which overlap nothing.
      k.if(count.and(lanes - 1).eq(0), () => {
        for (const field of fields) field.plus(count).store(k, constant(0, "vf32"));
      });
      for (const [i, field] of fields.entries()) field.plus(count).store(k, box[i].lane(0));
      kept.plus(count).store(k, best.convert("i32"));
      k.set(count, count.add(1));
    });
  }
  const goesOn = lift(0).lt(waiting).and(count.lt(most));
  k.if(goesOn, () => k.repeat(takeBest, goesOn));
  Pointer.to(k, "write", spec.counts).plus(k.task).store(k, count.convert("i32"));
  return {
    tasks: D.mul(batch, classes),
    scratchBytes: D.add(fieldBytes, D.mul(8, boxCount)),
    flops: D.product(scores.shape),
  };
}

function emitSelection(k: KernelBuilder, spec: Pick<SuppressSpec, "selected" | "count"> & Lists): LaunchSize {
  const [batch, classes, room] = spec.kept.shape.map((extent) => k.size(extent));
  const [kept, counts] = [spec.kept, spec.counts].map((view) => Pointer.to(k, "read", view));
  const selected = Pointer.to(k, "write", spec.selected);
  const total = k.variable(lift(0));
  k.for(0, batch, 1, (image) =>
    k.for(0, classes, 1, (category) => {
      const row = k.let(image.mul(classes).add(category));
      k.for(0, counts.plus(row).load("i32").convert("index"), 1, (i) => {
        const triple = [image, category, kept.plus(row.mul(room).add(i)).load("i64")];
        for (const [column, value] of triple.entries())
          selected.plus(total.mul(3).add(column)).store(k, value.convert("i64"));
        k.set(total, total.add(1));
      });
    }),
  );
  Pointer.to(k, "write", spec.count).store(k, total.convert("i64"));
  return { tasks: 1 };
}

export function suppress(s: Schedule, { selected, count, ...spec }: SuppressSpec): void {
  const rows = spec.scores.shape.slice(0, 2);
  const lists = { kept: s.allocate("int32", [...rows, spec.room]), counts: s.allocate("int32", rows) };
  s.launch("suppress", emitSuppress, { ...spec, ...lists });
  s.launch("selection", emitSelection, { selected, count, ...lists });
}
