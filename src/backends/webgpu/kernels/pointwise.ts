import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import type { CopySpec, PointwiseSpec } from "../../../plan/kernel-calls.ts";
import { coalesce } from "../../../plan/loop-axes.ts";
import { partsOf } from "../../../tensor/formula.ts";
import type { Schedule } from "../schedule.ts";
import type { Index, Shader } from "../wgsl/shader.ts";

/** The same views over as few axes as serve them all. The axes come in the order in which the first view has them lie. */
export function withMergedAxes(views: readonly View[]): View[] {
  const axes = coalesce(views, D.axisOrder(views[0]));
  const shape = axes.map(({ extent }) => extent);
  return views.map((view, i) => ({ ...view, shape, strides: axes.map(({ strides }) => strides[i]) }));
}

/** Adds a kernel with an invocation for each element of views of one shape. Neighbours write next to each other. */
export function forEachElement(
  s: Schedule,
  kernel: { readonly name: string; readonly flops?: D.Dim },
  [output, ...inputs]: readonly View[],
  write: (k: Shader, index: Index, views: readonly View[]) => string,
): void {
  const views = withMergedAxes([output, ...inputs]);
  const { shape } = views[0];
  s.forEach(kernel, D.product(shape), (k) => {
    const index = shape.map((_, axis) => `i${axis}`);
    const unravelled = k.unravel("item", shape).map((value, axis) => `let ${index[axis]} = ${value};`);
    return [...unravelled, write(k, index, views)].join("\n  ");
  });
}

export function pointwise(s: Schedule, { formula, inputs, output }: PointwiseSpec): void {
  const flops = D.mul(partsOf(formula).filter((part) => "args" in part).length, ...output.shape);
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
