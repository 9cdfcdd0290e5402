import * as F from "../../../src/tensor/formula.ts";
import { seededTensor } from "../../support/tensors.js";

/** max(result + bias, -1) * residual, with the bias along one axis: as a generator takes it, and as a plain function. */
export function biasAndResidual(bench, shape, axis, options) {
  const biasShape = shape.map((extent, i) => (i === axis ? extent : 1));
  const [bias, residual] = [seededTensor(biasShape, { seed: 7 }).broadcastTo(shape), seededTensor(shape, { seed: 8 })];
  const [b, r, result] = [0, 1, 2].map((i) => F.input(i, "float32"));
  return {
    epilogue: {
      formula: F.mul(F.max(F.add(result, b), -1), r),
      inputs: [bench.input(bias, options), bench.input(residual, options)],
    },
    finish: (value, index) => Math.max(value + bias.get(...index), -1) * residual.get(...index),
  };
}
