/** Range: output[i] = start + i * delta, for the max(ceil((limit - start) / delta), 0) values of i. */
import * as D from "../../dims/index.ts";
import { dependsOnData, Fact, MAX_VALUES } from "../../graph/fact.ts";
import { DTYPES, type DType, type Elements, isFloat, isNarrow } from "../../tensor/dtype.ts";
import { range } from "../../tensor/shape.ts";
import type { OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { heldIn, mayRelyOn, ratiosOf } from "../ratios.ts";

const NAMES = ["start", "limit", "delta"];

export const ZERO_DELTA = "delta is 0, so the range has no end";

function constantLength(op: OpContext): number {
  const [start, limit, delta] = NAMES.map((name) => op.tensor(name).get());
  if (Number(delta) === 0) op.fail(ZERO_DELTA);
  const gap = typeof start === "bigint" ? Number(BigInt(limit) - start) : Number(limit) - Number(start);
  const length = Math.ceil((op.dtype(0) === "float32" ? Math.fround(gap) : gap) / Number(delta));
  if (!(length <= Number.MAX_SAFE_INTEGER)) op.fail(`the range from ${start} to ${limit} by ${delta} has no end`);
  return Math.max(length, 0);
}

/** Where limit - start is exact, and so is the count that the quotient rounds up to. */
function floatLength(op: OpContext, dtype: DType): D.Dim | undefined {
  const [start, limit, delta] = op.facts().map((fact) => ratiosOf(fact)?.[0]);
  if (!start || !limit || !delta || [start, limit, delta].some(({ rounded }) => rounded)) return undefined;
  if (typeof delta.top !== "number" || delta.top === 0) return undefined;
  const gap = D.sub(D.mul(limit.top, start.bottom), D.mul(start.top, limit.bottom));
  const top = D.mul(gap, delta.bottom);
  const bottom = D.mul(start.bottom, limit.bottom, delta.top);
  const quotient = heldIn(dtype, { top, bottom, rounded: true, preconditions: [] });
  if (!quotient || ![start, limit, delta, quotient].every((ratio) => mayRelyOn(op, ratio))) return undefined;
  return D.max(D.ceilDiv(top, bottom), 0);
}

function rangeFact(op: OpContext): Fact {
  for (const name of NAMES) {
    op.equal(D.product(op.fact(name).shape ?? []), 1, (count) => `${name} must be one value, not ${count}`);
  }
  const { dtype } = op.fact(0);
  const stash = op.int("stash_type", DTYPES.float32.code);
  if (dtype && isFloat(dtype) && isNarrow(dtype) && stash !== DTYPES.float32.code && stash !== DTYPES.float64.code) {
    op.unsupported(`stash_type is ${stash}; it can be float32 or float64`);
  }
  if (op.facts().every(({ constant }) => constant)) return { shape: [constantLength(op)] };
  if (dtype && isFloat(dtype)) return { shape: [floatLength(op, dtype) ?? D.fresh("data")] };
  const [start, limit, delta] = op.facts().map((fact) => Fact.valuesOf(fact)?.[0]);
  if (delta === 0) op.fail(ZERO_DELTA);
  if (start === undefined || limit === undefined || delta === undefined) return { shape: [D.fresh("data")] };
  if (!dependsOnData(delta)) op.atMost(1, D.max(delta, D.neg(delta)), () => ZERO_DELTA);
  const length = op.size(D.max(D.ceilDiv(D.sub(limit, start), delta), 0));
  const isSmall = typeof length === "number" && length <= MAX_VALUES;
  return { shape: [length], values: isSmall ? range(length).map((i) => D.add(start, D.mul(i, delta))) : undefined };
}

export const ranges: Definition[] = [
  {
    type: "Range",
    countInputs: [1, 2],
    shapeInputs: ["start", "limit", "delta"],
    infer: (op) => [rangeFact(op)],
    evaluate(op) {
      const start = op.tensor("start").get();
      const delta = op.tensor("delta").get();
      const result = op.allocate();
      const to: Elements = result.storage;
      for (let i = 0; i < to.length; i++) {
        to[i] = typeof start === "bigint" ? start + BigInt(i) * BigInt(delta) : Number(start) + i * Number(delta);
      }
      return [result];
    },
  },
];
