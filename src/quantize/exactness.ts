/** Tells the layers that must not be rounded at all. */
import { Analysis } from "../analysis/index.ts";
import { isIrregular } from "../analysis/roundoff.ts";
import { Sensitivities } from "../analysis/sensitivity.ts";
import type { Model } from "../graph/model.ts";
import type { Weight } from "../tensor/weight.ts";
import type { Site } from "./form.ts";

export const WHY_EXACT = "the weights are not learned ones, and a discontinuous op follows";

export class Exactness {
  private readonly sensitivities = new Map<Model, Sensitivities>();

  /** Whether a layer has made-to-measure numbers, such as indices or a one-hot matrix, on which a later op may jump. */
  isNeeded({ graph, node }: Site, weights: readonly Weight[]): boolean {
    if (weights.some(isIrregular)) return false;
    const known = this.sensitivities.get(graph) ?? new Sensitivities(graph, new Analysis());
    this.sensitivities.set(graph, known);
    return node.outputs.some(({ id }) => known.after(id) === "discontinuous");
  }
}
