import { float } from "../wgsl/types.ts";

/** A way to combine values in any order. */
export interface Monoid {
  readonly type: string;
  readonly identity: string;
  combine(a: string, b: string): string;
  /** The built-in function that does it across a subgroup, if there is one. */
  readonly acrossSubgroup?: string;
}

export const sumOf = (type: string): Monoid => ({
  type,
  identity: `${type}(0)`,
  combine: (a, b) => `${a} + ${b}`,
  acrossSubgroup: "subgroupAdd",
});

export const SUM = sumOf("f32");

export const PRODUCT: Monoid = {
  type: "f32",
  identity: "1f",
  combine: (a, b) => `${a} * ${b}`,
  acrossSubgroup: "subgroupMul",
};

const extremum = (name: string, identity: number): Monoid => ({
  type: "f32",
  identity: float(identity),
  combine: (a, b) => `${name}(${a}, ${b})`,
});

export const MAX = extremum("maximum", Number.NEGATIVE_INFINITY);
export const MIN = extremum("minimum", Number.POSITIVE_INFINITY);
