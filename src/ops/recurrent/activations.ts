/** The activations that recurrent ops name in their attributes. */
import { quote } from "../../errors.ts";
import type { OpContext } from "../context.ts";

export interface Activation {
  /** In lower case, as exporters differ. */
  readonly name: string;
  readonly alpha: number;
  readonly beta: number;
  readonly apply: (x: number) => number;
}

/** A function, then the defaults of the parameters that it takes. */
type Row = readonly [apply: (x: number, alpha: number, beta: number) => number, alpha?: number, beta?: number];

const ROWS = new Map<string, Row>([
  ["relu", [(x) => Math.max(x, 0)]],
  ["tanh", [Math.tanh]],
  ["sigmoid", [(x) => 1 / (1 + Math.exp(-x))]],
  ["affine", [(x, alpha, beta) => alpha * x + beta, 1, 0]],
  ["leakyrelu", [(x, alpha) => (x < 0 ? alpha * x : x), 0.01]],
  ["thresholdedrelu", [(x, alpha) => (x <= alpha ? 0 : x), 1]],
  ["scaledtanh", [(x, alpha, beta) => alpha * Math.tanh(beta * x), 1, 1]],
  ["hardsigmoid", [(x, alpha, beta) => Math.min(Math.max(alpha * x + beta, 0), 1), 0.2, 0.5]],
  ["elu", [(x, alpha) => (x < 0 ? alpha * Math.expm1(x) : x), 1]],
  ["softsign", [(x) => x / (1 + Math.abs(x))]],
  ["softplus", [(x) => Math.max(x, 0) + Math.log1p(Math.exp(-Math.abs(x)))]],
]);

/** The activations of each direction. Each takes the next alpha and beta only if it has such a parameter. */
export function activationsOf(op: OpContext, defaults: readonly string[], directions: number): Activation[][] {
  const names = op.strings("activations", []);
  const count = defaults.length;
  // RNN's default lists both directions, whichever it has.
  if (![0, count * directions, count * 2].includes(names.length)) {
    op.fail(`activations must have ${count * directions} entries, not ${names.length}`);
  }
  const [alphas, betas] = [[...op.floats("activation_alpha", [])], [...op.floats("activation_beta", [])]];
  const next = (given: number[], fallback?: number) => (fallback === undefined ? 0 : (given.shift() ?? fallback));
  const parse = (written: string): Activation => {
    const name = written.toLowerCase();
    const [apply, ...fallbacks] =
      ROWS.get(name) ?? op.unsupported(`the activation ${quote(written)} is not known`, "attribute");
    const [alpha, beta] = [next(alphas, fallbacks[0]), next(betas, fallbacks[1])];
    return { name, alpha, beta, apply: (x) => apply(x, alpha, beta) };
  };
  return Array.from({ length: directions }, (_, d) => defaults.map((name, i) => parse(names[d * count + i] ?? name)));
}
