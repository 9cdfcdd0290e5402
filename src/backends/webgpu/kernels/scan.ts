/** Running totals, and reductions of integers. */
import * as D from "../../../dims/index.ts";
import type { ScanSpec } from "../../../plan/kernel-calls.ts";
import { integerRange } from "../../../tensor/dtype.ts";
import * as F from "../../../tensor/formula.ts";
import { range } from "../../../tensor/shape.ts";
import { regrouped } from "../loops/axes.ts";
import { forEachLine } from "../loops/lines.ts";
import type { Monoid } from "../loops/monoids.ts";
import type { Schedule } from "../schedule.ts";
import type { Shader } from "../wgsl/shader.ts";
import { literal, typeOf } from "../wgsl/types.ts";

const ON_NUMBERS = { sum: F.add, prod: F.mul, min: F.min, max: F.max };
const ON_BOOLS = { sum: F.or, prod: F.and, min: F.and, max: F.or };

function monoidOf(k: Shader, { operation, input: { dtype } }: ScanSpec): Monoid {
  const identity =
    operation === "sum" ? 0 : operation === "prod" ? 1 : integerRange(dtype)[operation === "min" ? 1 : 0];
  const formula = (dtype === "bool" ? ON_BOOLS : ON_NUMBERS)[operation](F.input(0, dtype), F.input(1, dtype));
  return { type: typeOf(dtype), identity: literal(identity, dtype), combine: (a, b) => k.compute(formula, [a, b]) };
}

export function scan(s: Schedule, spec: ScanSpec): void {
  const { input, axes, keeps, output } = spec;
  const label = { name: "scan", flops: D.product(input.shape) };
  if (keeps === "last") {
    forEachLine(s, { ...label, views: [input, D.broadcastLayout(output, input.shape)], axes }, (k, line) => {
      const [from, to] = line.views;
      return /* wgsl */ `${line.fold("total", monoidOf(k, spec), (index) => k.load(from, index))}
  ${line.once((index) => k.store(to, index, "total"))}`;
    });
    return;
  }
  const others = range(input.shape.length).filter((axis) => !axes.includes(axis));
  const { views, extents } = regrouped([input, output], others, axes);
  s.forEach(label, D.product(extents[0]), (k) => {
    const { identity, combine } = monoidOf(k, spec);
    const index = [...k.unravel("item", extents[0]), ...k.unravel("along", extents[1])];
    return /* wgsl */ `var after = ${identity};
  for (var along = 0; along < ${k.size(D.product(extents[1]))}; along++) {
    let before = after;
    after = ${combine("before", k.load(views[0], index))};
    ${k.store(views[1], index, keeps)}
  }`;
  });
}
