import fc from "fast-check";
import { expect, test } from "vitest";
import * as D from "../../src/dims/index.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { permutations } from "../support/tensors.js";

const [a, b, c] = ["a", "b", "c"].map(D.symbol);
const extents = fc.constantFrom(1, 2, 3, a, b, D.add(c, 1));
const bindings = fc.record({ a: fc.nat(3), b: fc.nat(3), c: fc.nat(2) }).map((at) => new Map(Object.entries(at)));

/** A shape of the same size: the factors of `shape`, shuffled or not, regrouped, with 1s added. */
const regroupings = (shape) =>
  fc
    .tuple(
      fc.oneof(fc.constant(shape), fc.shuffledSubarray(shape, { minLength: shape.length })),
      fc.array(fc.constantFrom("keep", "merge", "pad"), { minLength: shape.length, maxLength: shape.length }),
    )
    .map(([factors, moves]) => {
      const regrouped = [];
      for (const [i, extent] of factors.entries()) {
        if (moves[i] === "pad") regrouped.push(1);
        regrouped.push(moves[i] === "merge" && i > 0 ? D.mul(regrouped.pop(), extent) : extent);
      }
      return regrouped;
    });

test("a chain of views reads what Tensor's views read", () => {
  fc.assert(
    fc.property(fc.array(extents, { minLength: 1, maxLength: 4 }), bindings, fc.gen(), (shape, values, draw) => {
      const bind = (d) => D.evaluate(d, values);
      let tensor = Tensor.from(range(sizeOf(shape.map(bind))), shape.map(bind));
      let layout = { ...D.denseLayout(shape), storage: tensor.storage };
      for (let step = 0; step < 5; step++) {
        const rank = layout.shape.length;
        const view = draw(fc.constantFrom, "permute", "slice", "broadcast", "reshape", "reshape");
        if (view === "permute") {
          const perm = draw(permutations, rank);
          [layout, tensor] = [D.permuteLayout(layout, perm), tensor.transpose(perm)];
        } else if (view === "slice") {
          const [axis, by] = [draw(fc.nat, rank - 1), draw(fc.constantFrom, 1, 2, -1)];
          const start = by < 0 ? D.sub(layout.shape[axis], 1) : 0;
          const count = by < 0 ? layout.shape[axis] : D.floorDiv(layout.shape[axis], 2);
          layout = D.sliceLayout(layout, axis, start, count, by);
          tensor = tensor.slice(axis, bind(start), bind(count), by);
        } else if (view === "broadcast") {
          const target = [2, ...layout.shape.map((extent) => (bind(extent) === 1 ? b : extent))];
          [layout, tensor] = [D.broadcastLayout(layout, target), tensor.broadcastTo(target.map(bind))];
        } else {
          const target = draw(regroupings, layout.shape);
          const reshaped = D.reshapeLayout(layout, target);
          if (reshaped) [layout, tensor] = [reshaped, tensor.reshape(target.map(bind))];
        }
        const { storage, strides, offset } = layout;
        const read = new Tensor("float32", layout.shape.map(bind), storage, strides.map(bind), bind(offset));
        expect([read.shape, read.data]).toEqual([tensor.shape, tensor.data]);
        if (D.isDense(layout)) expect(read.isContiguous).toBe(true);
      }
    }),
  );
});

test("a reshape needs no copy where it splits axes, merges neighbours in memory, or moves 1s", () => {
  const stridesFor = (layout, shape) => D.reshapeLayout(layout, shape)?.strides.map(D.format);
  const channelsLast = D.denseLayout([a, 6, b, c], [0, 2, 3, 1]);
  expect(stridesFor(channelsLast, [a, 2, 3, D.mul(b, c)])).toEqual(["6*b*c", "3", "1", "6"]);
  expect(stridesFor(channelsLast, [1, a, 6, 1, b, c, 1])).toHaveLength(7);
  expect(stridesFor(channelsLast, [a, D.mul(6, b), c])).toBeUndefined();
  expect(stridesFor(D.denseLayout([a, b]), [c, 4])).toEqual(["4", "1"]);
});

test("a broadcast stride is 0 exactly where the extent is 1", () => {
  const { strides } = D.broadcastLayout(D.denseLayout([a, 1, c]), [2, D.broadcast(a, b), 5, c]);
  const at = (size) => strides.map((d) => D.evaluate(d, new Map(Object.entries({ a: size, c: 7 }))));
  expect([at(1), at(3)]).toEqual([
    [0, 0, 0, 1],
    [0, 7, 0, 1],
  ]);
});

test("axisOrder recovers the order of a dense layout", () => {
  fc.assert(
    fc.property(permutations(4), (order) => {
      const layout = D.denseLayout([a, 3, D.floorDiv(b, 32), c], order);
      expect(D.axisOrder(layout)).toEqual(order);
      expect(D.isDense(layout, order)).toBe(true);
      expect(D.isDense(layout)).toBe(order.every((axis, i) => axis === i));
    }),
  );
});

test("axes of size 1 or stride 0 keep their place", () => {
  expect(D.axisOrder({ shape: [4, 1, 5, 3], strides: [1, 99, 0, 4], offset: 0 })).toEqual([3, 1, 2, 0]);
});
