/** Conversions that are not needed. */
import { scalarAt } from "../../src/rewrite/pattern.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { DTYPES, type DType, integerRange, isInteger } from "../../src/tensor/dtype.ts";

/** The bits of the significand and of the exponent. */
const FLOAT_BITS: Partial<Record<DType, readonly [number, number]>> = {
  bfloat16: [8, 8],
  float16: [11, 5],
  float32: [24, 8],
  float64: [53, 11],
};

const isWhole = (dtype: DType) => dtype === "bool" || (isInteger(dtype) && DTYPES[dtype].bits >= 8);

/** Whether `wide` has every value of `narrow`. */
function holds(wide: DType, narrow: DType): boolean {
  const [room, need] = [FLOAT_BITS[wide], FLOAT_BITS[narrow]];
  if (need) return room !== undefined && need.every((bits, part) => bits <= room[part]);
  if (!isWhole(narrow)) return false;
  const [least, greatest] = integerRange(narrow);
  if (room) return greatest < 2 ** room[0];
  return isWhole(wide) && integerRange(wide)[0] <= least && greatest <= integerRange(wide)[1];
}

export const skipCast = rule({
  name: "skip-cast",
  equation: "cast(x, the type of x) = x",
  exact: true,
  on: ["Cast", "CastLike"],
  rewrite: (node, patch) =>
    patch.dtype(node.input()) === patch.dtype(node.output()) ? patch.replace(node, node.input()) : undefined,
});

export const mergeCasts = rule({
  name: "merge-casts",
  equation: "cast(cast(x, a), b) = cast(x, b), where a has every value of x's type",
  exact: true,
  on: ["Cast"],
  rewrite(outer, patch) {
    const inner = patch.producer(outer, 0, "Cast");
    if (!inner) return;
    const [from, via, to] = [inner.input(), inner.output(), outer.output()].map((outlet) => patch.dtype(outlet));
    if (!holds(via, from) || !(isWhole(to) || FLOAT_BITS[to])) return;
    return patch.replace(outer, from === to ? inner.input() : patch.add(outer.op, [inner.input()])[0]);
  },
});

export const resolveCastLike = rule({
  name: "resolve-cast-like",
  equation: "castlike(x, y) = cast(x, the type of y)",
  exact: true,
  on: ["CastLike"],
  rewrite(node, patch) {
    const to = { kind: "int", value: DTYPES[patch.dtype(node.input(1))].code } as const;
    const attributes = new Map(node.op.attributes).set("to", to);
    return patch.replaceAll(node, patch.add({ ...node.op, type: "Cast", attributes }, [node.input()]));
  },
});

export const skipRequantise = rule({
  name: "skip-requantise",
  equation: "quantize(dequantize(q, s, z), s, z) = q, for 8 bits and one float32 scale",
  exact: true,
  on: ["QuantizeLinear"],
  rewrite(outer, patch) {
    const inner = patch.producer(outer, 0, "DequantizeLinear");
    if (!inner || outer.op.attributes.has("precision")) return;
    const dtype = patch.dtype(inner.input());
    if (!["int8", "uint8"].includes(dtype) || patch.dtype(outer.output()) !== dtype) return;
    if ([inner.output(), inner.input(1)].some((outlet) => patch.dtype(outlet) !== "float32")) return;
    const [[scale = 0, zero], [outerScale, outerZero]] = [inner, outer].map(({ inputs }) =>
      [1, 2].map((slot) => (inputs[slot] ? scalarAt(patch, inputs[slot]) : 0)),
    );
    const isNormal = scale > 2 ** -100 && scale < 2 ** 100;
    if (!isNormal || scale !== outerScale || zero === undefined || zero !== outerZero) return;
    return patch.replace(outer, inner.input());
  },
});
