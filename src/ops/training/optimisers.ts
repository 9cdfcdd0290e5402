/** One step of an optimiser. After the rate and the step's count come all tensors, all gradients, then each state. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { known, type OpContext } from "../context.ts";
import type { Composer, ComposerInput, Definition } from "../definition.ts";
import { castTo } from "../elementwise/operands.ts";

/** The rate and the count of earlier steps are doubles, as 1 - βᵗ loses most digits of a float. */
interface OptimiserStep {
  readonly rate: OutletId;
  readonly count: OutletId;
  readonly x: OutletId;
  /** With the gradient of the penalty on x's norm added. */
  readonly gradient: OutletId;
  readonly states: readonly OutletId[];
}

function arithmeticOn(graph: Composer) {
  const named =
    (type: string) =>
    (...terms: ComposerInput[]) =>
      graph.op(type, terms);
  const [add, sub, mul, div, sqrt, pow, where, greater] = [
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Sqrt",
    "Pow",
    "Where",
    "Greater",
  ].map(named);
  const like = (y: OutletId, x: OutletId) => castTo(graph, y, known(graph.fact(x).dtype));
  return { add, sub, mul, div, sqrt, pow, where, greater, like };
}

/** Gives the new x, then each new state. */
type Update = (op: OpContext, arithmetic: ReturnType<typeof arithmeticOn>, step: OptimiserStep) => OutletId[];

const adagrad: Update = (op, { add, sub, mul, div, sqrt, like }, { rate, count, x, gradient, states: [squares] }) => {
  const decayed = like(div(rate, add(1, mul(count, op.float("decay_factor")))), x);
  const h = add(squares, mul(gradient, gradient));
  return [sub(x, div(mul(decayed, gradient), add(sqrt(h), op.float("epsilon")))), h];
};

const adam: Update = (op, arithmetic, { rate, count, x, gradient, states }) => {
  const { add, sub, mul, div, sqrt, pow, where, greater, like } = arithmetic;
  const alpha = op.float("alpha");
  const beta = op.float("beta");
  const v = add(mul(alpha, states[0]), mul(1 - alpha, gradient));
  const h = add(mul(beta, states[1]), mul(1 - beta, mul(gradient, gradient)));
  const [ofMean, ofSquares] = [alpha, beta].map((base) => sub(1, pow(Tensor.scalar(base, "float64"), count)));
  const unbiased = like(where(greater(count, 0), div(mul(rate, sqrt(ofSquares)), ofMean), rate), x);
  const moved = sub(x, mul(unbiased, div(v, add(sqrt(h), op.float("epsilon")))));
  return [mul(1 - op.float("norm_coefficient_post"), moved), v, h];
};

const momentum: Update = (op, { add, sub, mul, where, greater, like }, { rate, count, x, gradient, states }) => {
  const alpha = op.float("alpha");
  const v = add(mul(alpha, states[0]), where(greater(count, 0), mul(op.float("beta"), gradient), gradient));
  const direction = op.choice("mode", ["standard", "nesterov"]) === "standard" ? v : add(gradient, mul(alpha, v));
  return [sub(x, mul(like(rate, x), direction)), v];
};

const optimiser = (type: string, stateCount: number, update: Update): Definition => ({
  type,
  domain: "ai.onnx.preview.training",
  mixedTypes: true,
  compose(op, graph, ...inputs) {
    const perTensor = 2 + stateCount;
    const given = op.inputCount - 2;
    const tensors = given / perTensor;
    if (given % perTensor !== 0 || op.facts().length < op.inputCount || op.outputCount !== given - tensors) {
      op.fail(`after R and T, it takes ${perTensor} inputs and gives ${perTensor - 1} outputs for each tensor`);
    }
    const [rate, count] = ["R", "T"].map((name, slot) => {
      op.equal(D.product(op.shape(name)), 1, (size) => `${name} must be one value, not ${size}`);
      return castTo(graph, graph.op("Reshape", [inputs[slot], []]), "float64");
    });
    const arithmetic = arithmeticOn(graph);
    const results = range(tensors).map((index) => {
      const [x, slope, ...states] = range(perTensor).map((role) => inputs[2 + role * tensors + index]);
      const gradient = arithmetic.add(arithmetic.mul(op.float("norm_coefficient"), x), slope);
      return update(op, arithmetic, { rate, count, x, gradient, states });
    });
    return range(perTensor - 1).flatMap((role) => results.map((result) => result[role]));
  },
});

export const optimisers: Definition[] = [
  optimiser("Adagrad", 1, adagrad),
  optimiser("Adam", 2, adam),
  optimiser("Momentum", 1, momentum),
];
