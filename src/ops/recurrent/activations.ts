/** The activations that recurrent ops name in their attributes. */
import { quote } from "../../errors.ts";
import * as F from "../../tensor/formula.ts";
import type { OpContext } from "../context.ts";
import {
  exponentialUnit,
  hardSigmoid,
  leakyRelu,
  relu,
  sigmoid,
  softplus,
  softsign,
} from "../elementwise/activations.ts";

export interface Activation {
  /** In lower case, as exporters differ. */
  readonly name: string;
  readonly alpha: number;
  readonly beta: number;
  readonly formula: (x: F.Formula) => F.Formula;
}

/** A formula, then the defaults of the parameters that it takes. */
type ActivationRow = readonly [
  formula: (x: F.Formula, alpha: number, beta: number) => F.Formula,
  alpha?: number,
  beta?: number,
];

const ROWS = new Map<string, ActivationRow>([
  ["relu", [relu]],
  ["tanh", [F.tanh]],
  ["sigmoid", [sigmoid]],
  ["affine", [(x, alpha, beta) => F.add(F.mul(x, alpha), beta), 1, 0]],
  ["leakyrelu", [leakyRelu, 0.01]],
  // This keeps a NaN, which the operator ThresholdedRelu turns into 0.
  ["thresholdedrelu", [(x, alpha) => F.select(F.le(x, alpha), 0, x), 1]],
  ["scaledtanh", [(x, alpha, beta) => F.mul(F.tanh(F.mul(x, beta)), alpha), 1, 1]],
  ["hardsigmoid", [hardSigmoid, 0.2, 0.5]],
  ["elu", [(x, alpha) => exponentialUnit(x, alpha), 1]],
  ["softsign", [softsign]],
  ["softplus", [softplus]],
]);

/** The activations of each direction. Each takes the next alpha and beta only if it has such a parameter. */
export function activationsOf(op: OpContext, defaults: readonly string[], directions: number): Activation[][] {
  const names = op.strings("activations", []);
  const count = defaults.length;
  // RNN's default lists both directions, whichever it has.
  if (![0, count * directions, count * 2].includes(names.length)) {
    op.fail(`activations must have ${count * directions} entries, not ${names.length}`);
  }
  const alphas = [...op.floats("activation_alpha", [])];
  const betas = [...op.floats("activation_beta", [])];
  const next = (given: number[], fallback?: number) => (fallback === undefined ? 0 : (given.shift() ?? fallback));
  const parse = (written: string): Activation => {
    const name = written.toLowerCase();
    const [formula, ...fallbacks] =
      ROWS.get(name) ?? op.unsupported(`the activation ${quote(written)} is not known`, "attribute");
    const alpha = next(alphas, fallbacks[0]);
    const beta = next(betas, fallbacks[1]);
    return { name, alpha, beta, formula: (x) => formula(x, alpha, beta) };
  };
  return Array.from({ length: directions }, (_, d) => defaults.map((name, i) => parse(names[d * count + i] ?? name)));
}
