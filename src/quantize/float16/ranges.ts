/** How large the values of a model are: weights by reading them, and other values on the samples. */
import type { Model } from "../../graph/model.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Calibration } from "../form.ts";
import type { FloatValue, Flow } from "./flow.ts";

export const GREATEST_FLOAT16 = 65504;
export const LEAST_NORMAL_FLOAT16 = 2 ** -14;

/** The greatest finite magnitude. Infinities do not count, as float16 has them too. */
export function greatestOf(tensor: Tensor): number {
  const values = tensor.numbers();
  let greatest = 0;
  for (let i = 0; i < values.length; i++) {
    const size = Math.abs(values[i]);
    if (size > greatest && size !== Number.POSITIVE_INFINITY) greatest = size;
  }
  return greatest;
}

/** The greatest magnitude of each tensor. One that no sample reaches has no entry. */
export async function measureRanges(
  model: Model,
  { steps }: Flow,
  calibration: Calibration,
): Promise<Map<FloatValue, number>> {
  const ranges = new Map<FloatValue, number>();
  for (const { weight, writes } of steps) {
    if (weight) for (const value of writes) ranges.set(value, greatestOf(weight.tensor()));
  }
  const computed = steps.flatMap(({ weight, writes }) => (weight ? [] : writes));
  const watched = new Map(
    computed.filter(({ fact }) => fact.kind === "tensor").map((value) => [value.graph.outlet(value.outlet), value]),
  );
  await calibration.watch(
    model,
    (graph, outlet) => watched.has(graph.outlet(outlet)),
    (graph, outlet, tensor) => {
      const value = watched.get(graph.outlet(outlet));
      if (value) ranges.set(value, Math.max(ranges.get(value) ?? 0, greatestOf(tensor)));
    },
  );
  return ranges;
}
