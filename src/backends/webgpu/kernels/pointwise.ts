/** Kernels in which each element is worked out by itself. */
import * as D from "../../../dims/index.ts";
import type { BlendSpec, CopySpec, PointwiseSpec, ProgressionSpec, RandomSpec } from "../../../plan/kernel-calls.ts";
import type { CheckSpec } from "../../../plan/selection-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { forEachElement, forEachIndex } from "../loops/elements.ts";
import type { Schedule } from "../schedule.ts";
import { typeOf } from "../wgsl/types.ts";

export function pointwise(s: Schedule, { formula, inputs, output }: PointwiseSpec): void {
  const flops = D.mul(F.partsOf(formula).filter((part) => "args" in part).length, ...output.shape);
  forEachElement(s, { name: "pointwise", flops }, [output, ...inputs], (k, index, [to, ...from]) => {
    const values = from.map((view) => k.load(view, index));
    return k.store(to, index, k.compute(formula, values));
  });
}

export function copy(s: Schedule, { input, output }: CopySpec): void {
  forEachElement(s, { name: "copy" }, [output, input], (k, index, [to, from]) =>
    k.store(to, index, k.load(from, index)),
  );
}

export function check(s: Schedule, { input, allowed, limit, complaint, output }: CheckSpec): void {
  const dtype = typeOf(input.dtype) === "f32" ? "float32" : "int64";
  const x = F.cast(F.input(0, input.dtype), dtype);
  const end = F.cast(F.input(1, "int32"), dtype);
  const isAllowed = {
    nonZero: F.not(F.eq(x, 0)),
    finite: F.eq(F.sub(x, x), 0),
    below: F.and(F.le(0, x), F.lt(x, end)),
    atMost: F.and(F.le(0, x), F.le(x, end)),
  }[allowed];
  forEachElement(s, { name: "check" }, [output, input], (k, index, [to, from]) => {
    const failure = k.fail({ kind: allowed, values: input, size: limit, complaint }, "x");
    return /* wgsl */ `let x = ${k.load(from, index)};
  if (!${k.compute(isAllowed, ["x", k.size(limit)])}) { ${failure} }
  ${k.store(to, index, "x")}`;
  });
}

export function progression(s: Schedule, { count, start, step, within, output }: ProgressionSpec): void {
  s.forEach({ name: "progression" }, count, (k) => {
    const value = `add64(widened(${k.argument(start)}), mul64(widened(item), widened(${k.argument(step)})))`;
    if (!within) return k.store(output, "item", value);
    const period = k.size(D.max(within.mode === "wrap" ? within.size : D.sub(D.mul(2, within.size), 2), 1));
    return /* wgsl */ `let phase = i32(mod64(${value}, widened(${period})).x);
  ${k.store(output, "item", `widened(${within.mode === "wrap" ? "phase" : `min(phase, ${period} - phase)`})`)}`;
  });
}

/** Each number is a hash of its position and the key, by the finaliser of MurmurHash3. */
export function random(s: Schedule, { key, output }: RandomSpec): void {
  s.forEach({ name: "random" }, output.shape[0], (k) => {
    const mixed = k.function(
      "mixed",
      /* wgsl */ `(word: u32) -> u32 {
  let first = (word ^ (word >> 16u)) * 0x85ebca6bu;
  let second = (first ^ (first >> 13u)) * 0xc2b2ae35u;
  return second ^ (second >> 16u);
}`,
    );
    const bits = `${mixed}(${mixed}(u32(item + ${k.load(key, ["0i"])})) ^ u32(${k.load(key, ["1i"])}))`;
    return k.store(output, "item", `f32(${bits} & 0xffffffu) * 0x1p-24f`);
  });
}

export function blend(s: Schedule, { input, axis, indices, weights, output }: BlendSpec): void {
  const taps = indices.shape[1] as number;
  forEachIndex(s, { name: "blend", flops: D.mul(2 * taps, ...output.shape) }, output, (k, index) => {
    // A sample with a weight of 0 may be infinite, and must not turn the sum into NaN.
    const terms = range(taps).map((tap) => {
      const entry = [index[axis], `${tap}i`];
      const sample = k.load(input, index.with(axis, `i32(${k.load(indices, entry)})`));
      return `{ let weight = ${k.load(weights, entry)}; if (!is_zero(weight)) { sum += weight * ${sample}; } }`;
    });
    return ["var sum = 0f;", ...terms, k.store(output, index, "sum")].join("\n  ");
  });
}
