/** TensorProto and SparseTensorProto to and from stored tensors. */

import { InvalidModelError } from "../../errors.ts";
import { checkLimit, MAX_SPARSE_ELEMENTS } from "../../limits.ts";
import { allocate, DTYPES, type Elements, isInteger } from "../../tensor/dtype.ts";
import { type Shape, sameShape, sizeOf } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import type { DataFiles } from "../data-files.ts";
import { readContents, shapeOf } from "./contents.ts";
import type { Proto } from "./messages.ts";
import { type FileTensor, notesOf, withNotes } from "./notes.ts";

export function importTensor(proto: Proto<"Tensor">, files: DataFiles): FileTensor {
  const { weight, storage: found } = readContents(proto, files);
  const storage = proto.storage ?? found;
  const held = storage === "raw" ? { inline: true } : { storage };
  return {
    weight,
    name: proto.name,
    notes: notesOf("Tensor", proto.blankLocation ? ({ ...proto, dataLocation: 0 } as Proto<"Tensor">) : proto),
    ...held,
  };
}

/** The contents are left for the file format to spell out. */
export function exportTensor(stored: FileTensor, name = stored.name): Proto<"Tensor"> {
  const { weight, inline, storage = inline ? "raw" : undefined, notes } = stored;
  const contents = { weight, storage } as const;
  return withNotes({ name, dims: weight.shape, dataType: DTYPES[weight.dtype].code, contents }, notes);
}

/** Where each value of a sparse tensor lies in the dense one. An index is a position, or a row of coordinates. */
function positionsOf(indices: Weight, count: number, shape: Shape): Float64Array {
  const extents = indices.shape.length === 1 ? [sizeOf(shape)] : shape;
  if (
    !isInteger(indices.dtype) ||
    !(sameShape(indices.shape, [count]) || sameShape(indices.shape, [count, shape.length]))
  ) {
    throw new InvalidModelError(
      `its ${count} values cannot have the indices ${indices.dtype}[${indices.shape.join(", ")}]`,
    );
  }
  const coordinates = indices.tensor().numbers();
  return Float64Array.from({ length: count }, (_, row) =>
    extents.reduce((position, extent, axis) => {
      const index = coordinates[row * extents.length + axis];
      if (index < 0 || index >= extent)
        throw new InvalidModelError(`its index ${index} is outside [${shape.join(", ")}]`);
      return position * extent + index;
    }, 0),
  );
}

export function importSparse(proto: Proto<"SparseTensor">, files: DataFiles): FileTensor {
  if (!proto.values) throw new InvalidModelError("it is sparse, and has no values");
  const values = importTensor(proto.values, files);
  const indices = proto.indices
    ? importTensor(proto.indices, files)
    : { weight: Weight.of(Tensor.zeros([0], "int64")) };
  const [{ dtype, size }, shape] = [values.weight, shapeOf(proto.dims)];
  checkLimit(sizeOf(shape), MAX_SPARSE_ELEMENTS, `its dense size of ${sizeOf(shape)} elements`);
  const positions = positionsOf(indices.weight, size, shape);
  const weight = Weight.ofRecipe(dtype, shape, () => {
    const [storage, { data }] = [allocate(dtype, sizeOf(shape)), values.weight.tensor()];
    const dense: Elements = storage;
    for (const [i, position] of positions.entries()) dense[position] = data[i];
    return new Tensor(dtype, shape, storage);
  });
  return { weight, sparse: { values, indices }, notes: proto.unread && { unread: proto.unread } };
}

export function exportSparse({ weight, sparse, notes }: FileTensor, name?: string): Proto<"SparseTensor"> {
  // A dense tensor is a sparse one that lists every position.
  const { values, indices } = sparse ?? {
    values: { weight: weight.reshape([weight.size]) },
    indices: { weight: Weight.of(Tensor.from(BigInt64Array.from({ length: weight.size }, (_, i) => BigInt(i)))) },
  };
  return {
    values: exportTensor(values, name),
    indices: exportTensor(indices),
    dims: weight.shape,
    unread: notes?.unread,
  };
}
