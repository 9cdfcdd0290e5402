/** Gather and scatter kernels. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { GatherSpec, Indexed, Lookup, ScatterSpec } from "../../../plan/kernel-calls.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { regrouped } from "../loops/axes.ts";
import { forEachElement } from "../loops/elements.ts";
import type { Schedule } from "../schedule.ts";
import type { Index, Shader } from "../wgsl/shader.ts";

const viewsOf = ({ base, lookups }: Indexed) => [base, ...lookups.map(({ indices }) => indices)];

/** Statements that define `chosen`, the position of an element of `base`. They return at an index that is out of range. */
function choose(k: Shader, lookups: readonly Lookup[], [base, ...indices]: readonly View[], index: Index): string {
  const steps = lookups.map(({ indices: values, extent, stride }, n) => {
    const wide = k.compute(F.cast(F.input(0, values.dtype), "int64"), ["given"]);
    return /* wgsl */ `{
    let given = ${k.load(indices[n], index)};
    let wide = ${wide};
    let entry = select(wide, add64(wide, widened(${k.size(extent)})), is_negative64(wide));
    if (!below64(entry, widened(${k.size(extent)}))) { ${k.fail({ kind: "index", values, size: extent }, "given")} return; }
    chosen += i32(entry.x) * ${k.size(stride)};
  }`;
  });
  return [`var chosen = ${k.position(base, index)};`, ...steps].join("\n  ");
}

export function gather(s: Schedule, { input, output }: GatherSpec): void {
  forEachElement(
    s,
    { name: "gather" },
    [output, ...viewsOf(input)],
    (k, index, [to, ...from]) => /* wgsl */ `${choose(k, input.lookups, from, index)}
  ${k.store(to, index, k.load(input.base, "chosen"))}`,
  );
}

/** Only updates that differ on no axis of `base` can meet at one element. One invocation makes those, in row-major order. */
export function scatter(s: Schedule, { updates, output, combine }: ScatterSpec): void {
  const axes = range(updates.shape.length);
  const mayMeet = (axis: number) => output.base.strides[axis] === 0;
  const { views, extents } = regrouped(
    [updates, ...viewsOf(output)],
    axes.filter((axis) => !mayMeet(axis)),
    axes.filter(mayMeet),
  );
  const [from, ...to] = views;
  s.forEach({ name: "scatter" }, D.product(extents[0]), (k) => {
    const index = [...k.unravel("item", extents[0]), ...k.unravel("turn", extents[1])];
    const update = k.load(from, index);
    return /* wgsl */ `for (var turn = 0; turn < ${k.size(D.product(extents[1]))}; turn++) {
  ${choose(k, output.lookups, to, index)}
  ${k.store(output.base, "chosen", combine ? k.compute(combine, [k.load(output.base, "chosen"), update]) : update)}
  }`;
  });
}
