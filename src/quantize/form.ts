/** What `quantize` and each of its forms know of one another. */
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import type { Tensor } from "../tensor/tensor.ts";

/** A node, with the graph that it is in: the model, or a body at any depth. */
export interface Site {
  readonly graph: Model;
  readonly node: Node;
}

/** A node that a form can put at a lower precision, and that a user or the search can keep as it is. */
export interface Layer extends Site {
  /** The bytes of weights that lowering its precision saves. */
  readonly savedBytes: number;
}

/** Sees a tensor as a run computes it: in a loop, once on each turn. It must not keep the tensor. */
export type Watcher = (graph: Model, outlet: OutletId, value: Tensor) => void;

/** The samples on which a form may measure a model. One of them is in memory at a time. */
export interface Calibration {
  readonly sampleCount: number;
  /** Whether the samples are made up, so that they say little about real ranges. */
  readonly isMadeUp: boolean;
  /** Whether some input is real. A generator's tokens may be, while its mask and its cache are made up. */
  readonly hasGivenInputs: boolean;
  /** Runs a model on each sample, and shows the watcher the tensors that it wants, in bodies too. */
  watch(model: Model, wants: (graph: Model, outlet: OutletId) => boolean, watcher: Watcher): Promise<void>;
}

/** A form that has measured a model, and can now write it with any choice of its layers at the lower precision. */
export interface Quantiser {
  /** In the order in which they run. */
  readonly layers: readonly Layer[];
  /** What the user should know, such as a layer that the form cannot take, and why. */
  readonly notes: readonly string[];
  /**
   * A new model in which these layers have the lower precision. It runs no sample, and its weights are computed only
   * when they are read, so the search can call it often. A layer's output keeps its name.
   */
  write(layers: ReadonlySet<Layer>): Model;
}

export interface Form<Options> {
  /** Whether it cannot work without real samples. */
  readonly needsSamples: boolean;
  /** The oldest opset in which the result can be written. */
  opsetFor(model: Model, options: Options): number;
  /**
   * The model is optimised, analysed, in that opset or a later one, and the form's own to change, as long as it computes
   * the same. `isChosen` tells which nodes the user lets it take.
   */
  measure(
    model: Model,
    isChosen: (site: Site) => boolean,
    calibration: Calibration,
    options: Options,
  ): Promise<Quantiser>;
}
