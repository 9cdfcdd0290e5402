/**
 * How much each layer loses by itself. The float model and the quantised one run on the same sample, and after each layer
 * the quantised one goes on with the float model's value. So no layer is blamed for the error of those before it.
 * It also takes the float model's decisions, such as the order of a TopK, so that later layers get the same rows.
 */
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import type { SlotValues } from "../interpreter/interpreter.ts";
import { progress } from "../progress.ts";
import { isFloat } from "../tensor/dtype.ts";
import { sameShape } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import type { EvaluatedNode } from "../verify/evaluator.ts";
import { Deviation } from "../verify/fidelity/figures.ts";
import type { Sample } from "../verify/fidelity/samples.ts";
import { TappedModel } from "./calibration.ts";
import type { Layer } from "./form.ts";

/** The most elements of the float model's values that are held at once. More layers take another pair of runs. */
const MAX_HELD_ELEMENTS = 2 ** 25;

/** A layer in a loop is measured on its first turns. */
const MAX_TURNS = 4;

/** By tensor name, the values that layers and decisions gave, in the order in which they gave them. */
type Recording = Map<string, { layer?: Layer; value: Tensor }[]>;

const isFloats = (value: Value | undefined) => value instanceof Tensor && isFloat(value.dtype);

/** Whether a node has turned floats into indices, counts or truths, which the least error could change. */
const isDecision = (inputs: SlotValues, results: SlotValues) =>
  inputs.some(isFloats) && results.some((value) => value instanceof Tensor && !isFloats(value));

/** Records the outputs of as many layers as there is room for, and returns the layers that did not fit. */
async function record(
  float: TappedModel,
  sample: Sample,
  layers: readonly Layer[],
): Promise<{ recording: Recording; deferred: Set<Layer> }> {
  const byNode = new Map(layers.map((layer) => [layer.node, layer]));
  const recording: Recording = new Map();
  const turns = new Map<Node, number>();
  const deferred = new Set<Layer>();
  let room = MAX_HELD_ELEMENTS;
  const replace = ({ node, inputs, results }: EvaluatedNode) => {
    const layer = byNode.get(node);
    const turn = turns.get(node) ?? 0;
    if (layer && room <= 0 && turn === 0) deferred.add(layer);
    if (room <= 0 || turn >= MAX_TURNS || !(layer || isDecision(inputs, results))) return results;
    turns.set(node, turn + 1);
    for (const [slot, { name }] of node.outputs.entries()) {
      const value = results[slot];
      if (name === undefined || !(value instanceof Tensor)) continue;
      recording.set(name, [...(recording.get(name) ?? []), { layer, value }]);
      room -= value.size;
    }
    return results;
  };
  await float.run(sample, { replace });
  return { recording, deferred };
}

/** Runs the quantised model, compares each recorded value with its namesake, and puts it in that one's place. */
function replay(quantised: TappedModel, sample: Sample, recording: Recording, deviations: Map<Layer, Deviation>) {
  const replace = ({ node, results }: EvaluatedNode) =>
    results.map((result, slot) => {
      const recorded = recording.get(node.outputs[slot]?.name ?? "")?.shift();
      if (!recorded || !(result instanceof Tensor) || isFloats(result) !== isFloats(recorded.value)) return result;
      const { layer, value } = recorded;
      if (layer) {
        if (!sameShape(value.shape, result.shape)) return result;
        deviations.set(layer, (deviations.get(layer) ?? new Deviation()).add(value, result));
      }
      return value.dtype === result.dtype ? value : value.cast(result.dtype);
    });
  return quantised.run(sample, { replace });
}

/**
 * The deviation of each layer that these samples reach. `whole` has all the layers at the lower precision, and `write`
 * gives a model that has some of them so.
 */
export async function measureLosses(
  model: Model,
  layers: readonly Layer[],
  whole: Model,
  write: (lowered: ReadonlySet<Layer>) => Model,
  samples: readonly Sample[],
): Promise<Map<Layer, Deviation>> {
  const deviations = new Map<Layer, Deviation>();
  const float = new TappedModel(model);
  const first = new TappedModel(whole);
  try {
    for (const [index, sample] of samples.entries()) {
      for (let pending = layers; pending.length > 0; ) {
        progress("measuring the layers", (index + 1 - pending.length / layers.length) / samples.length);
        const { recording, deferred } = await record(float, sample, pending);
        // The layers that have been measured stay float, or their errors would reach the others.
        const quantised = pending === layers ? first : new TappedModel(write(new Set(pending)));
        await replay(quantised, sample, recording, deviations).finally(() => {
          if (quantised !== first) quantised.release();
        });
        pending = [...deferred];
      }
    }
  } finally {
    float.release();
    first.release();
  }
  return deviations;
}
