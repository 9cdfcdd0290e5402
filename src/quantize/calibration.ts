/** Runs a model node by node on samples, so that each of its tensors can be seen. */
import { quote } from "../errors.ts";
import { within } from "../formats/within.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import type { SlotValues } from "../interpreter/interpreter.ts";
import { progress, quietly } from "../progress.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { type EvaluatedNode, Evaluator, Workbench } from "../verify/evaluator.ts";
import { forMeasuring, inputsOf } from "../verify/fidelity/baseline.ts";
import type { Sample } from "../verify/fidelity/samples.ts";
import { seedByName } from "../verify/randomness.ts";
import type { Calibration, Watcher } from "./form.ts";

export interface Taps {
  /** Sees every tensor, in bodies too. */
  readonly watch?: Watcher;
  /** Gives the values with which the run goes on, in place of a node's results. */
  readonly replace?: (step: EvaluatedNode) => SlotValues;
}

class TappedEvaluator extends Evaluator {
  constructor(
    bench: Workbench,
    private readonly taps: Taps,
  ) {
    super(bench, { mayUseKernels: true });
  }

  override run(graph: Model, inputs: SlotValues, captures?: readonly Value[]): Value[] {
    return super.run(graph, inputs, captures, (outlet, value) => {
      if (value instanceof Tensor) this.taps.watch?.(graph, outlet, value);
    });
  }

  override runNode(graph: Model, node: Node, inputs: SlotValues, captures?: readonly Value[]): SlotValues {
    const results = super.runNode(graph, node, inputs, captures);
    return this.taps.replace?.({ graph, node, inputs, results }) ?? results;
  }
}

/** Runs one model on any number of samples. The model must not change until this is released. */
export class TappedModel {
  private readonly bench: Workbench;
  private readonly unseed: () => void;

  constructor(private readonly model: Model) {
    this.unseed = seedByName(model);
    this.bench = forMeasuring(new Workbench(model));
  }

  async run(sample: Sample, taps: Taps): Promise<void> {
    const inputs = inputsOf(this.model, await sample.read());
    within(
      () => `sample ${quote(sample.name)}`,
      () => quietly(() => new TappedEvaluator(this.bench, taps).run(this.model, inputs)),
    );
  }

  release(): void {
    this.bench.kernels.release();
    this.unseed();
  }
}

export class SampleCalibration implements Calibration {
  /** How many times a form has run the samples. With 0, it has not seen them. */
  passes = 0;

  constructor(
    private readonly samples: readonly Sample[],
    readonly isMadeUp: boolean,
    readonly hasGivenInputs: boolean,
  ) {}

  get sampleCount(): number {
    return this.samples.length;
  }

  readonly watch: Calibration["watch"] = async (model, wants, watcher) => {
    const activity = `calibrating: pass ${++this.passes}`;
    const watch: Watcher = (graph, outlet, value) => {
      if (wants(graph, outlet)) watcher(graph, outlet, value);
    };
    const tapped = new TappedModel(model);
    try {
      for (const [index, sample] of this.samples.entries()) {
        progress(activity, index / this.samples.length);
        await tapped.run(sample, { watch });
      }
    } finally {
      tapped.release();
    }
  };
}
