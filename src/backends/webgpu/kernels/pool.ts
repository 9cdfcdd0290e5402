import * as D from "../../../dims/index.ts";
import type { PoolSpec } from "../../../plan/kernel-calls.ts";
import { integerRange, isInteger } from "../../../tensor/dtype.ts";
import { forEachIndex } from "../loops/elements.ts";
import { forEachTap, isInside } from "../loops/windows.ts";
import type { Schedule } from "../schedule.ts";
import { float, typeOf } from "../wgsl/types.ts";

export function pool(s: Schedule, spec: PoolSpec): void {
  const { operation, input, output, padsAfter, countPadding, grid, epilogue } = spec;
  forEachIndex(s, { name: "pool", flops: D.mul(...spec.window, ...output.shape) }, output, (k, index) => {
    const [image, channel, ...place] = index;
    const element = (places: readonly string[]) => `f32(${k.load(input, [image, channel, ...places])})`;
    if (operation === "max") {
      // A window that lies wholly in the padding gives -Infinity, which for bytes is their least value.
      const least = isInteger(output.dtype) ? Number(integerRange(output.dtype)[0]) : Number.NEGATIVE_INFINITY;
      return /* wgsl */ `var greatest = ${float(least)};
  ${forEachTap(k, spec, place, (places) => `if (${isInside(k, input, places)}) { greatest = maximum(greatest, ${element(places)}); }`)}
  ${k.store(output, index, `${typeOf(output.dtype)}(greatest)`)}`;
    }
    const isInPadding = (places: readonly string[]) =>
      places.map((at, axis) => `(${at} < ${k.size(D.add(input.shape[axis + 2], padsAfter[axis]))})`).join(" & ");
    const visit = (places: readonly string[]) => {
      const term = grid
        ? `settled((${element(places)} - ${float(grid.zero)}) * ${float(grid.scale)})`
        : element(places);
      return /* wgsl */ `if (${isInside(k, input, places)}) { total += ${term}; }
    cells += i32(${countPadding ? isInPadding(places) : isInside(k, input, places)});`;
    };
    return /* wgsl */ `var total = 0f;
  var cells = 0;
  ${forEachTap(k, spec, place, visit)}
  ${k.store(output, index, k.apply(epilogue, index, "divide(total, f32(max(cells, 1)))"))}`;
  });
}
