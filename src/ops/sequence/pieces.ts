/** A tensor into a sequence of its pieces, and back. */
import * as D from "../../dims/index.ts";
import { dependsOnData, Fact } from "../../graph/fact.ts";
import { range, sameShape } from "../../tensor/shape.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { concrete, ifDetermined, known, type OpContext } from "../context.ts";
import { asTensor } from "../control/bodies.ts";
import type { Definition } from "../definition.ts";
import { concatenate } from "../layout/copy.ts";
import { concatenatedShape } from "../layout/joins.ts";
import { partsOfAxis } from "../layout/slices.ts";
import { MAX_ITEMS, sequenceFact, sequenceOfItems, sequenceValue, someTensor } from "./items.ts";

const splitAxis = (op: OpContext) => op.axis(op.int("axis"), op.rank(0));

/** The pieces' sizes along the axis, if there are at most `most`; else the one size that all have, if there is one. */
function pieceSizes(op: OpContext, most: number): readonly D.Dim[] | D.Dim {
  const size = op.shape(0)[splitAxis(op)];
  if (op.has("split") && op.rank("split") > 0) {
    op.shape("split", 1);
    return partsOfAxis(op, op.dims("split"), size);
  }
  const [piece] = op.has("split") ? op.dims("split") : [1];
  if (dependsOnData(piece)) return piece;
  op.atMost(1, piece, (_, given) => `split must be positive, not ${given}`);
  const count = D.ceilDiv(size, piece);
  if (typeof count === "number" && count <= most)
    return range(count).map((i) => D.min(piece, D.sub(size, D.mul(i, piece))));
  return D.mod(size, piece) === 0 ? piece : D.fresh("value");
}

/** The specification ignores keepdims beside a split. onnxruntime heeds it beside a scalar, which PyTorch relies on. */
export const dropsSplitAxis = (op: OpContext): boolean =>
  !op.flag("keepdims") && (!op.has("split") || op.rank("split") === 0);

function pieceShape(op: OpContext, size: D.Dim): D.Dim[] {
  if (!dropsSplitAxis(op)) return op.shape(0).with(splitAxis(op), size);
  if (!dependsOnData(size)) op.equal(size, 1, (has) => `keepdims is 0, but a piece has size ${has} along the axis`);
  return op.shape(0).toSpliced(splitAxis(op), 1);
}

function piecesFact(op: OpContext): Fact {
  if (op.has("split") && ifDetermined(() => dropsSplitAxis(op))) {
    op.lapse("it has both split and keepdims = 0, and its pieces lose the axis");
  }
  const piece = (size: D.Dim) =>
    Fact.tensor(
      op.fact(0).dtype,
      ifDetermined(() => pieceShape(op, size)),
    );
  const sizes = ifDetermined(() => pieceSizes(op, MAX_ITEMS)) ?? D.fresh("value");
  if (typeof sizes === "number" || sizes instanceof D.SymbolicDim) return { kind: "sequence", element: piece(sizes) };
  return sequenceOfItems(sizes.map(piece), Fact.tensor(op.fact(0).dtype));
}

/** An item's shape as it is joined, and the axis along which. */
function asPart<T extends D.Dim>(op: OpContext, shape: readonly T[]): { shape: readonly (T | 1)[]; axis: number } {
  const isStacked = op.flag("new_axis");
  const axis = op.axis(op.int("axis"), shape.length + Number(isStacked));
  return { shape: isStacked ? [...shape.slice(0, axis), 1, ...shape.slice(axis)] : shape, axis };
}

function joinedShape(op: OpContext): readonly D.Dim[] {
  const { items } = sequenceFact(op);
  if (items?.length === 0) op.fail("the sequence is empty");
  if (items?.every(({ shape }) => shape)) {
    const parts = items.map(({ shape }) => asPart(op, known(shape)));
    return concatenatedShape(
      op,
      parts.map(({ shape }) => shape),
      parts[0].axis,
    );
  }
  const { shape, axis } = asPart(op, known(someTensor(op.fact(0)).shape));
  return shape.with(axis, D.fresh("data"));
}

export const pieces: Definition[] = [
  {
    type: "SplitToSequence",
    shapeInputs: ["split"],
    infer: (op) => [piecesFact(op)],
    evaluate(op) {
      const [x, axis] = [op.tensor(0), splitAxis(op)];
      const shapes = new Map<number, readonly number[]>();
      let end = 0;
      const items = concrete([pieceSizes(op, Number.POSITIVE_INFINITY)].flat()).map((size) => {
        end += size;
        const shape = shapes.get(size) ?? concrete(pieceShape(op, size));
        shapes.set(size, shape);
        return x.slice(axis, end - size, size).reshape(shape);
      });
      return [{ kind: "sequence", dtype: x.dtype, items }];
    },
  },
  {
    type: "ConcatFromSequence",
    mayMove: () => [0],
    dtypes: (op) => [someTensor(op.fact(0)).dtype],
    infer: (op) => [joinedShape(op)],
    evaluate(op) {
      const items = sequenceValue(op).items.map((item) => asTensor(op, item));
      const odd = items.find(({ dtype }) => dtype !== items[0].dtype);
      if (odd) op.fail(`its items must have one type: ${items[0].dtype} meets ${odd.dtype}`);
      const { shape, axis } = asPart(op, items[0].shape);
      const asJoined = (item: Tensor) => (sameShape(item.shape, items[0].shape) ? shape : asPart(op, item.shape).shape);
      const parts = items.map((item) => item.reshape(asJoined(item)));
      // Inference has not seen the items of a long sequence, so their shapes are checked here.
      concatenatedShape(
        op,
        parts.map(({ shape }) => shape),
        axis,
      );
      return [concatenate(parts, axis)];
    },
  },
];
