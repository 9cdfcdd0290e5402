/** What the operators of onnxruntime's own domain share. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { shapeOf } from "../attention/heads.ts";
import type { OpContext } from "../context.ts";
import type { Composer, Definition, Parameters } from "../definition.ts";
import { castTo, workingFloat } from "../elementwise/operands.ts";
import type { SignatureRow } from "../signature.ts";

export type Attributes = SignatureRow[3];
export type Composition = NonNullable<Definition["compose"]>;

const FLOATS = "float16 bfloat16 float32 float64";
const BYTES = "int8 uint8";

/** A signature that holds at every version. T and V are floats, and Q, QB and QY are 8-bit integers. */
export const signed = (
  inputs: string,
  outputs: string,
  attributes: Attributes = {},
  types: SignatureRow[4] = {},
): Pick<Definition, "signatures"> => ({
  signatures: [[1, inputs, outputs, attributes, { T: FLOATS, V: FLOATS, Q: BYTES, QB: BYTES, QY: BYTES, ...types }]],
});

/** The attributes of a convolution. */
export const CONV: Attributes = {
  auto_pad: ["string", "NOTSET"],
  dilations: "ints",
  group: ["int", 1],
  kernel_shape: "ints",
  pads: "ints",
  strides: "ints",
};

export const microsoft = (definitions: readonly Definition[]): Definition[] =>
  definitions.map((definition) => ({ domain: "com.microsoft", ...definition }));

/** Those of the attributes that the node writes, to hand on to a standard op. */
export const written = (op: OpContext, attributes: Attributes): Parameters =>
  Object.fromEntries(
    Object.keys(attributes).map((name) => [name, op.applied.op.attributes.get(name)?.value as Parameters[string]]),
  );

/** Works on 16-bit floats in float32, so that only the results are rounded. */
export const widened =
  (compose: Composition): Composition =>
  (op, g, ...inputs) => {
    const { signature } = op.applied;
    const dtype = op.dtype(signature.inputs.findIndex(({ variable }) => variable === "T"));
    const wide = inputs.map((x, slot) =>
      x && signature.inputs[slot].variable === "T" ? castTo(g, x, workingFloat(dtype)) : x,
    );
    return compose(op, g, ...wide).map((y, slot) =>
      y && signature.outputs[slot].variable === "T" ? castTo(g, y, dtype) : y,
    );
  };

export const plus = (g: Composer, x: OutletId, addend?: OutletId): OutletId => (addend ? g.op("Add", [x, addend]) : x);

/** Applies standard ops, which take the channels as axis 1, to images that have them last. */
export function onChannelsFirst(g: Composer, x: OutletId, apply: (images: OutletId) => OutletId): OutletId {
  const axes = range(shapeOf(g, x).length);
  const images = g.op("Transpose", [x], { perm: [0, axes.length - 1, ...axes.slice(1, -1)] });
  return g.op("Transpose", [apply(images)], { perm: [0, ...axes.slice(2), 1] });
}

/** 0, 1, … up to a vector's one entry. */
export const countTo = (g: Composer, length: OutletId): OutletId => g.op("Range", [0, g.op("Squeeze", [length]), 1]);

/** Requires an input to hold this many values, under any shape. */
export function checkCount(op: OpContext, name: string, count: D.Dim): void {
  if (!op.has(name)) return;
  op.equal(D.product(op.shape(name)), count, (has, needs) => `${name} has ${has} values, but must have ${needs}`);
}

/** Requires each of these inputs that is given to be a vector of this length. */
export function checkVectors(op: OpContext, length: D.Dim, ...names: string[]): void {
  for (const name of names) if (op.has(name)) op.shaped(name, [length]);
}

export const lastSize = (op: OpContext, slot: number): D.Dim =>
  op.shape(slot).at(-1) ?? op.fail(`input ${slot} must have at least one axis`);

/** Refuses these inputs where given, and these attributes where not 0. */
export function refuse(op: OpContext, ...names: string[]): void {
  const isSet = (name: string) => (op.applied.signature.attributes.has(name) ? op.flag(name) : op.has(name));
  const found = names.find(isSet);
  if (found) op.unsupported(`${found} is not supported`);
}

/** An integer attribute with one of these values. A vendor may add others, so another is unsupported and not invalid. */
export function oneOf(op: OpContext, name: string, options: readonly number[]): number {
  const value = op.int(name);
  return options.includes(value) ? value : op.unsupported(`${name} is ${value}; it can be ${options.join(", ")}`);
}
