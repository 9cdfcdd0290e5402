/** Ops whose contents come from attributes and sizes. */

import * as D from "../../dims/index.ts";
import { Fact } from "../../graph/fact.ts";
import type { ScalarLike } from "../../tensor/convert.ts";
import type { DType, Scalar } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { labelled, UNREAD, WHOLE } from "../axes.ts";
import { concrete, ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { type SignatureRow, standardRows } from "../signature.ts";

const LITERAL_TYPES: Record<string, DType> = { int: "int64", float: "float32", string: "string" };

/** onnxruntime turns a Constant into an initializer before it checks it, and so takes today's attributes in any opset. */
const CONSTANT_ROWS = standardRows("Constant")?.map(
  ([since, inputs, outputs, , types], _, rows): SignatureRow => [
    since,
    inputs,
    outputs,
    rows[rows.length - 1][3],
    types,
  ],
);

/** The value of a Constant, unread. */
export function constantOf(op: OpContext): Weight {
  const attributes = [...op.applied.op.attributes.values()];
  const complaint = `it must have exactly one value attribute, not ${attributes.length}`;
  if (attributes.length === 0) op.fail(complaint);
  if (attributes.length > 1) op.lapse(complaint);
  const [{ kind, value }] = attributes;
  if (kind === "tensor" || kind === "sparse_tensor") return value.weight;
  if (op.version < 12) op.lapse("before opset 12 its value must be a tensor");
  const values = [value].flat() as ScalarLike[];
  return Weight.of(
    Tensor.from(values, Array.isArray(value) ? [values.length] : [], LITERAL_TYPES[kind.replace(/s$/, "")]),
  );
}

/** The scalar that a ConstantOfShape repeats. */
export function fillValueOf(op: OpContext): Tensor {
  const weight = op.attribute("value", "tensor")?.weight;
  if (weight && weight.size !== 1) op.fail(`value must hold one element, not ${weight.size}`);
  return weight?.tensor().reshape([]) ?? Tensor.scalar(0, "float32");
}

/** ONNX counts and clamps `start` and `end` as `slice` does. */
const shapeRead = (op: OpContext) => op.shape(0).slice(op.int("start", 0), op.int("end", op.rank(0)));

export const constants: Definition[] = [
  {
    type: "Constant",
    signatures: CONSTANT_ROWS,
    moves: [],
    infer: (op) => [Fact.constant(constantOf(op))],
    evaluate: (op) => [constantOf(op).tensor()],
  },
  {
    type: "ConstantOfShape",
    countInputs: [0],
    shapeInputs: ["input"],
    moves: [],
    dtypes: (op) => [fillValueOf(op).dtype],
    infer(op) {
      op.shape(0, 1);
      return [op.dims(0).map((dim) => op.size(dim))];
    },
    evaluate(op) {
      const result = op.allocate();
      (result.storage as Scalar[]).fill(fillValueOf(op).get());
      return [result];
    },
  },
  {
    type: "Shape",
    axes(op) {
      const axes = range(op.rank(0));
      const read = axes.slice(op.int("start", 0), op.int("end", axes.length));
      return labelled([axes], [], { passage: (axis) => (read.includes(Number(axis)) ? WHOLE : UNREAD) });
    },
    safeToSpeculate: true,
    sensitivity: "none",
    infer(op) {
      const values = op.fact(0).shape && shapeRead(op);
      return [{ shape: [values?.length ?? D.fresh("unknown")], values }];
    },
    evaluate: (op) => [op.result(concrete(shapeRead(op)))],
  },
  {
    type: "Size",
    safeToSpeculate: true,
    sensitivity: "none",
    infer: (op) => [{ shape: [], values: ifDetermined(() => [D.product(op.shape(0))]) }],
    evaluate: (op) => [op.result([op.tensor(0).size])],
  },
];
