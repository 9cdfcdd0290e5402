/** Reading and writing strided elements a vector at a time. */
import * as D from "../../../dims/index.ts";
import type { LoopAxis } from "../../../plan/loop-axes.ts";
import { type DType, isFloat } from "../../../tensor/dtype.ts";
import { isHalf } from "../../../tensor/halves.ts";
import { range } from "../../../tensor/shape.ts";
import { widthOf } from "../contract.ts";
import type { KernelBuilder } from "../ir/builder.ts";
import { constant, IrValue, lift, pack, shuffle } from "../ir/value.ts";
import { decodeHalves, encodeHalves } from "./halves.ts";
import type { Pointer } from "./pointer.ts";

/** Evenly spaced elements. */
export interface Stream {
  readonly first: Pointer;
  readonly stride: IrValue;
}

/**
 * One vector's position in a stream. A partial vector has only `count` valid lanes: the rest read junk and are never
 * written.
 */
export interface Lanes {
  readonly start: IrValue;
  readonly count?: IrValue;
}

/** Whether a vector's lane holds every value of a type. */
export const fitsLane = (dtype: DType): boolean => widthOf(dtype) <= 4 && dtype !== "uint32";

/** The lanes that may be valid. Work that goes a lane at a time leaves the others out. */
export const liveLanes = (k: KernelBuilder, { count }: Pick<Lanes, "count">): number => count?.known ?? k.target.lanes;

/** A vector that starts with these scalars. */
export const packLanes = (k: KernelBuilder, scalars: readonly IrValue[]): IrValue =>
  scalars.length === 1
    ? scalars[0].splat()
    : pack(range(k.target.lanes).map((lane) => scalars[lane] ?? constant(0, scalars[0].type)));

/** A vector, or one i64 for each live lane where the type does not fit. */
export type LaneValues = IrValue | readonly IrValue[];

export function asVector(elements: LaneValues): IrValue {
  if (elements instanceof IrValue) return elements;
  throw new TypeError("kernel IR: wide integers are not held in vectors");
}

export const asScalars = (k: KernelBuilder, elements: LaneValues, live: number): readonly IrValue[] =>
  elements instanceof IrValue ? lanesOf(k, elements).slice(0, live) : elements;

/** Converts a mask to ones and zeros. Any other vector is returned as it is. */
export const asNumbers = (vector: IrValue): IrValue =>
  vector.type === "vbool" ? vector.select(constant(1, "vi32"), 0) : vector;

function lanesOf(k: KernelBuilder, vector: IrValue): IrValue[] {
  const numbers = k.let(asNumbers(vector));
  return range(k.target.lanes).map((lane) => numbers.lane(lane).convert(vector.type === "vf32" ? "f32" : "i64"));
}

export const streamsAlong = (k: KernelBuilder, pointers: readonly Pointer[], { strides }: LoopAxis): Stream[] =>
  pointers.map((first, i) => ({ first, stride: k.size(strides[i]) }));

/**
 * Loops over a block of `count` elements, a vector at a time. Only the last block of an axis of `extent` may end in a
 * partial vector.
 */
export function forEachVector(k: KernelBuilder, extent: D.Dim, count: IrValue, body: (lanes: Lanes) => void): void {
  const { lanes } = k.target;
  const tail = D.mod(extent, lanes);
  const whole = tail === 0 ? count : k.let(count.and(-lanes));
  k.for(0, whole, lanes, (start) => body({ start }));
  if (tail !== 0) k.if(whole.lt(count), () => body({ start: whole, count: k.size(tail) }));
}

/** Puts `filler` in the lanes of a partial vector that lie past the end. */
export function padded(k: KernelBuilder, vector: IrValue, { count }: Pick<Lanes, "count">, filler: number): IrValue {
  const numbers = pack(range(k.target.lanes).map((lane) => constant(lane, "i32")));
  return count ? numbers.lt(count.convert("i32").splat()).select(vector, filler) : vector;
}

/** Combines all the lanes of a vector, and gives the result in each. */
export function acrossLanes(k: KernelBuilder, vector: IrValue, combine: (a: IrValue, b: IrValue) => IrValue): IrValue {
  let folded = k.let(vector);
  for (let distance = k.target.lanes / 2; distance >= 1; distance /= 2) {
    const partners = range(k.target.lanes).map((lane) => lane ^ distance);
    folded = k.let(combine(folded, shuffle(folded, folded, partners)));
  }
  return folded;
}

/** Whether a mask is true in some lane. */
export const anyLane = (k: KernelBuilder, mask: IrValue): IrValue =>
  acrossLanes(k, mask.select(constant(1, "vf32"), 0), (a, b) => a.add(b))
    .lane(0)
    .ne(0);

/** Lane i of the result is the sum of the lanes of vector i. There are as many vectors as lanes. */
export function sumsOfEach(k: KernelBuilder, vectors: readonly IrValue[]): IrValue {
  if (vectors.length === 1) return vectors[0];
  const half = vectors.length / 2;
  // Each round halves the vectors. In a merged one, the lanes whose number has the bit `half` belong to the second.
  const picks = (flip: number) =>
    range(k.target.lanes).map((lane) => (lane ^ flip) + (lane & half ? k.target.lanes : 0));
  const merged = (a: IrValue, b: IrValue) => k.let(shuffle(a, b, picks(0)).add(shuffle(a, b, picks(half))));
  return sumsOfEach(
    k,
    range(half).map((i) => merged(vectors[i], vectors[i + half])),
  );
}

export function read(k: KernelBuilder, { first, stride }: Stream, { start, count }: Lanes): LaneValues {
  const at = first.plus(start.mul(stride));
  const { dtype } = first;
  const gather = (type: "f32" | "i32" | "i64", from = at) => {
    const pinned = from.pin(k);
    const real = (lane: number) => (count && lane > 0 ? count.sub(1).min(lane) : lift(lane));
    return range(liveLanes(k, { count })).map((lane) => pinned.plus(real(lane).mul(stride)).load(type));
  };
  if (!fitsLane(dtype)) return gather("i64").map((lane) => k.let(lane));
  const [scalar, type] = isFloat(dtype) ? (["f32", "vf32"] as const) : (["i32", "vi32"] as const);
  if (stride.known === 2 && !count && widthOf(dtype) === 4) {
    const evens = range(k.target.lanes).map((lane) => 2 * lane);
    const picked = shuffle(at.load("vf32"), at.plus(k.target.lanes).load("vf32"), evens);
    return k.let(type === "vf32" ? picked : picked.bitcast(type));
  }
  const vector = k.variable(constant(0, type));
  const gathered = () =>
    isHalf(dtype) ? decodeHalves(dtype, packLanes(k, gather("i32", at.as("uint16")))) : packLanes(k, gather(scalar));
  const spread = () =>
    k.if(
      stride.eq(0),
      () => k.set(vector, at.load(scalar).splat()),
      () => k.set(vector, gathered()),
    );
  if (count?.known === 1) k.set(vector, at.load(scalar).splat());
  else k.if(stride.eq(1), () => k.set(vector, at.load(type)), spread);
  return dtype === "bool" ? k.let(vector.ne(0)) : vector;
}

export function write(
  k: KernelBuilder,
  { first, stride }: Stream,
  { start, count }: Lanes,
  elements: LaneValues,
): void {
  if (isHalf(first.dtype)) {
    write(k, { first: first.as("uint16"), stride }, { start, count }, encodeHalves(k, first.dtype, asVector(elements)));
    return;
  }
  const at = first.plus(start.mul(stride)).pin(k);
  const scatter = () => {
    for (const [lane, value] of asScalars(k, elements, liveLanes(k, { count })).entries()) {
      k.if(lift(lane).lt(count ?? k.target.lanes), () => at.plus(stride.mul(lane)).store(k, value));
    }
  };
  if (!(elements instanceof IrValue) || count?.known === 1) scatter();
  else k.if(stride.eq(1), () => at.store(k, asNumbers(elements), count), scatter);
}
