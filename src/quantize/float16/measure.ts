/** Measures the values of a model: weights by reading them, and other values on the samples. */
import { present } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Calibration } from "../form.ts";
import type { FloatValue, Flow, Step } from "./flow.ts";
import { LayerWeight } from "./weights.ts";

export interface Measurements {
  /** The greatest magnitude of each tensor. One that no sample reaches has no entry. */
  readonly ranges: ReadonlyMap<FloatValue, number>;
  /** By the step that holds each. */
  readonly layerWeights: ReadonlyMap<Step, LayerWeight>;
  /** Made-up samples can show that a value does not fit, but never that it does. */
  readonly isMadeUp: boolean;
}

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

export async function measure(model: Model, { steps }: Flow, calibration: Calibration): Promise<Measurements> {
  const ranges = new Map<FloatValue, number>();
  const layerWeights = new Map<Step, LayerWeight>();
  const multipliers = new Map<FloatValue, LayerWeight[]>();
  for (const step of steps) {
    const { weight, writes } = step;
    if (weight) for (const value of writes) ranges.set(value, greatestOf(weight.tensor()));
    const layerWeight = LayerWeight.of(step);
    if (!layerWeight) continue;
    layerWeights.set(step, layerWeight);
    multipliers.get(layerWeight.input)?.push(layerWeight) ?? multipliers.set(layerWeight.input, [layerWeight]);
  }
  const computed = steps.flatMap(({ weight, writes }) => (weight ? [] : writes));
  const watched = new Map(computed.map((value) => [value.graph.outlet(value.outlet), value]));
  await calibration.watch(
    model,
    (graph, outlet) => watched.has(graph.outlet(outlet)),
    (graph, outlet, tensor) => {
      const value = present(watched.get(graph.outlet(outlet)));
      ranges.set(value, Math.max(ranges.get(value) ?? 0, greatestOf(tensor)));
      for (const { means, axis } of multipliers.get(value) ?? []) means.add(tensor, axis);
    },
  );
  return { ranges, layerWeights, isMadeUp: calibration.isMadeUp };
}
