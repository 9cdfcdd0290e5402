/**
 * Measures what rounding alone can do to a model's outputs, by running it with each computed float a little off.
 * That covers what no fixed tolerance can: cancellation, float16 inside a float32 model, a quantised step that flips.
 */
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp } from "../graph/op.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import type { DType } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { handsOn } from "./domains.ts";
import { generator } from "./inputs.ts";

/** The largest relative error. A sum gathers several roundings, but narrow floats are summed in a wider type. */
const NOISE: Partial<Record<DType, number>> = {
  float64: 2 ** -48,
  float32: 2 ** -19,
  float16: 2 ** -10,
  bfloat16: 2 ** -7,
};

/** These pick values and never round, so that `x == max(x)` holds in any runtime. */
const SELECTIONS = ["Abs", "Clip", "Max", "MaxPool", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu", "TopK", "Where"];

const rounds = (node: Node) => !handsOn(node, 0) && !isOp(node.op, ...SELECTIONS) && bodiesOf(node.op).length === 0;

export class NoisyInterpreter extends Interpreter {
  private readonly random: () => number;
  private readonly sign: number;

  /** Runs 2k and 2k + 1 err in opposite directions, so one of them crosses any threshold that is near. */
  constructor(model: Model, run: number) {
    super(model.functions);
    this.random = generator(run >> 1);
    this.sign = run % 2 === 0 ? 1 : -1;
  }

  override runNode(model: Model, node: Node, inputs: readonly (Value | undefined)[], captures?: readonly Value[]) {
    const results = super.runNode(model, node, inputs, captures);
    if (!rounds(node)) return results;
    return results.map((value, slot) =>
      value instanceof Tensor && !node.outputs[slot].fact.constant ? this.disturbed(value) : value,
    );
  }

  private disturbed(tensor: Tensor): Tensor {
    const noise = NOISE[tensor.dtype];
    if (!noise) return tensor;
    const copy = tensor.copy();
    const data = copy.numbers();
    for (let at = 0; at < data.length; at++) {
      const error = this.sign * noise * (2 * this.random() - 1);
      // A whole number is most likely exact, and may be a size.
      if (!Number.isInteger(data[at])) data[at] *= 1 + error;
    }
    return copy;
  }
}
