/** Reading and writing strided elements a vector at a time. */
import * as D from "../../dims/index.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import type { Builder } from "../ir/builder.ts";
import { constant, lift, pack, Value } from "../ir/value.ts";
import type { Axis } from "./axes.ts";
import type { Pointer } from "./pointer.ts";

/** Evenly spaced elements. */
export interface Stream {
  readonly first: Pointer;
  readonly stride: Value;
}

/** A vector's worth of a stream. In a tail only `count` lanes are real: the rest read junk and are never written. */
export interface Lanes {
  readonly start: Value;
  readonly count?: Value;
}

/** Floats and bools are vectors. Integers, of any width, are one i64 for each lane. */
export type Elements = Value | readonly Value[];

export function asVector(elements: Elements): Value {
  if (elements instanceof Value) return elements;
  throw new TypeError("kernel IR: integers are not held in vectors");
}

export const asScalars = (k: Builder, elements: Elements): readonly Value[] =>
  elements instanceof Value ? lanesOf(k, elements) : elements;

function lanesOf(k: Builder, vector: Value): Value[] {
  const isMask = vector.type === "vbool";
  const numbers = k.let(isMask ? vector.select(constant(1, "vi32"), 0) : vector);
  return range(k.target.lanes).map((lane) => (isMask ? numbers.lane(lane).convert("i64") : numbers.lane(lane)));
}

export const streamsAlong = (k: Builder, pointers: readonly Pointer[], { strides }: Axis): Stream[] =>
  pointers.map((first, i) => ({ first, stride: k.size(strides[i]) }));

/** Visits `count` elements: a block of an axis of `extent`, whose other blocks hold whole vectors. */
export function forEachVector(k: Builder, extent: D.Dim, count: Value, body: (lanes: Lanes) => void): void {
  const { lanes } = k.target;
  const tail = D.mod(extent, lanes);
  const whole = tail === 0 ? count : k.let(count.and(-lanes));
  k.for(0, whole, lanes, (start) => body({ start }));
  if (tail !== 0) k.if(whole.lt(count), () => body({ start: whole, count: k.size(tail) }));
}

export function read(k: Builder, { first, stride }: Stream, { start, count }: Lanes): Elements {
  const at = first.plus(start.mul(stride));
  const gather = (type: "f32" | "i32" | "i64") => {
    const pinned = at.pin(k);
    const real = (lane: number) => (count && lane > 0 ? count.sub(1).min(lane) : lift(lane));
    return range(k.target.lanes).map((lane) => pinned.plus(real(lane).mul(stride)).load(type));
  };
  if (first.dtype === "bool") return k.let(pack(gather("i32")).ne(0));
  if (!isFloat(first.dtype)) return gather("i64").map((lane) => k.let(lane));
  const vector = k.variable(constant(0, "vf32"));
  const spread = () =>
    k.if(
      stride.eq(0),
      () => k.set(vector, at.load("f32").splat()),
      () => k.set(vector, pack(gather("f32"))),
    );
  k.if(stride.eq(1), () => k.set(vector, at.load("vf32")), spread);
  return vector;
}

export function write(k: Builder, { first, stride }: Stream, { start, count }: Lanes, elements: Elements): void {
  const at = first.plus(start.mul(stride)).pin(k);
  const scatter = () => {
    for (const [lane, value] of asScalars(k, elements).entries()) {
      k.if(lift(lane).lt(count ?? k.target.lanes), () => at.plus(stride.mul(lane)).store(k, value));
    }
  };
  if (isFloat(first.dtype)) k.if(stride.eq(1), () => at.store(k, asVector(elements), count), scatter);
  else scatter();
}
