/** The table of samples for resizing an axis. It needs float64 and follows from the sizes, so the host works it out. */
import { type AxisTable, axisTable } from "../../../ops/resample/tables.ts";
import type { SamplesSpec } from "../../../plan/kernel-calls.ts";
import type { Sizes } from "../../../plan/sizes.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Schedule } from "../schedule.ts";

/** A scale or a crop that the run computes is not known on the host. */
export const hasFixedSettings = ({ scale, crop }: SamplesSpec): boolean =>
  [scale, ...(crop ?? [])].every((setting) => typeof setting !== "object");

function tableAt(spec: SamplesSpec, { of }: Sizes): AxisTable {
  const size = of(spec.size);
  const length = of(spec.length);
  const scale = (spec.scale as number | undefined) ?? length / size;
  const crop = spec.crop as readonly [number, number] | undefined;
  // An axis that is neither scaled nor cropped stays as it is, whatever the transform.
  const isUnchanged = scale === 1 && (!crop || (crop[0] === 0 && crop[1] === 1));
  const settings = {
    ...spec,
    mode: !spec.weights ? "nearest" : spec.cubic === undefined ? "linear" : "cubic",
    transform: isUnchanged ? "asymmetric" : spec.transform,
    cubicA: spec.cubic ?? 0,
    antialias: false,
    extrapolation: 0,
    output: [length],
    scales: [scale],
    region: crop && [crop],
  } as const;
  return axisTable(settings, { axis: 0, size, length, scale });
}

export function samples(s: Schedule, spec: SamplesSpec): void {
  /** One table serves all three buffers, which are filled for the same sizes. */
  let last: { sizes: Sizes; table: AxisTable } | undefined;
  function tableFor(sizes: Sizes): AxisTable {
    if (last?.sizes !== sizes) last = { sizes, table: tableAt(spec, sizes) };
    return last.table;
  }
  for (const part of ["indices", "weights", "outside"] as const) {
    const view = spec[part];
    if (view) s.tabulate(view, (sizes) => Tensor.from(tableFor(sizes)[part], undefined, view.dtype));
  }
}
