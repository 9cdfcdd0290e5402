/**
 * What the nodes just before a float say about its rounding. Elementwise arithmetic gives the same bits on every
 * runtime, so a model may rely on those bits. It cannot rely on the last bits of a long sum, or of an Exp.
 */

import * as D from "../dims/index.ts";
import { TgcError } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { ifDetermined, known } from "../ops/context.ts";
import type { Definition } from "../ops/definition.ts";
import { definitionOf } from "../ops/registry.ts";
import { movesFirstInputOnly } from "../ops/traits.ts";
import { tensorFromBytes } from "../tensor/bytes.ts";
import { byteLengthOf, DTYPES, isFloat, isInteger } from "../tensor/dtype.ts";
import * as F from "../tensor/formula.ts";
import { range } from "../tensor/shape.ts";
import type { Weight } from "../tensor/weight.ts";
import { contextOf } from "./node-context.ts";

/** How many nodes each question may visit, which keeps the cost linear. */
const MAX_VISITS = 24;

/** A shorter sum, such as a change of colour space, has too few orders for its last bits to be a matter of chance. */
const MIN_TERMS = 8;

/** A weight is judged by this many runs of elements, of this length. */
const SAMPLE = { runs: 8, length: 32 };

/** A number with no more significant bits than this is a round one, such as the 3/16 of a blur. */
const ROUND_BITS = 6;

const APPROXIMATED: readonly F.Formula["op"][] = ["exp", "expm1", "erf", "tanh", "log", "log1p"];
const LINEAR: readonly F.Formula["op"][] = ["input", "constant", "add", "sub", "neg", "cast"];

/** Whether products with a number are exact for whole numbers of a modest size. */
function isRound(value: number): boolean {
  const significand = value / 2 ** Math.floor(Math.log2(Math.abs(value)));
  return Number.isInteger(value) || Number.isInteger(significand * 2 ** (ROUND_BITS - 1));
}

function sampleOf(weight: Weight): number[] {
  const { dtype, size } = weight;
  const { runs, length } = SAMPLE;
  if (size <= runs * length) return Array.from(weight.tensor().numbers());
  const read = weight.reader();
  const bytes = byteLengthOf(dtype, length);
  return range(runs).flatMap((run) => {
    const offset = bytes * Math.floor((run * size) / (runs * length));
    const part = read(offset, bytes);
    return Array.from(tensorFromBytes(dtype, [length], part).numbers());
  });
}

/** Whether a constant holds the varied numbers that training leaves behind, as opposed to a mask, counts or a simple filter. */
export function isIrregular(weight: Weight): boolean {
  if (!isFloat(weight.dtype)) return false;
  const sample = sampleOf(weight);
  const sizes = new Set(sample.filter((value) => !isRound(value)).map(Math.abs));
  // Pruning may have left mostly zeros.
  return 8 * sizes.size > sample.length;
}

/** The definition of a node whose meaning is sure. */
export const meaningOf = (node: Node): Definition | undefined =>
  node.unsupported === undefined ? definitionOf(node.op) : undefined;

/** The result, or `undefined` where a fact is lacking or the node has a fault, which is for a run to report. */
export function ifUnderstood<T>(compute: () => T): T | undefined {
  try {
    return ifDetermined(compute);
  } catch (error) {
    if (error instanceof TgcError) return undefined;
    throw error;
  }
}

/** An elementwise node's formula, with its inputs numbered by slot. A constant of one element is written into it. */
export function formulaBySlot(model: Model, node: Node): F.Formula | undefined {
  const formula = meaningOf(node)?.formula;
  const leaf = (source: OutletId, slot: number) => {
    const { constant, dtype } = model.fact(source);
    return constant?.size === 1 ? F.constant(constant.tensor().get(), constant.dtype) : F.input(slot, known(dtype));
  };
  const leaves = () => node.inputs.map((source, slot) => source && leaf(source, slot)) as F.Formula[];
  return formula && ifUnderstood(() => formula(contextOf(model, node), ...leaves()));
}

/** Whether a node passes a test, among the makers of `outlet` and of the values that `behind` leads back to. */
function comesFrom(
  model: Model,
  outlet: OutletId,
  test: (node: Node) => boolean,
  behind: (node: Node) => readonly OutletId[],
): boolean {
  const nodes = new Set([model.node(outlet.node)]);
  for (const node of nodes) {
    if (test(node)) return true;
    for (const source of node.inputs.length > MAX_VISITS ? [] : behind(node)) {
      if (nodes.size < MAX_VISITS) nodes.add(model.node(source.node));
    }
  }
  return false;
}

/** Whether a node sums at least so many products, with weights that are made of constants of which one passes a test. */
function hasWeights(model: Model, node: Node, minTerms: number, test: (weight: Weight) => boolean): boolean {
  const sum = ifUnderstood(() => meaningOf(node)?.weightedSum?.(contextOf(model, node)));
  if (!sum || !D.knownAtMost(minTerms, sum.terms)) return false;
  const constantOf = (maker: Node) => (maker.inputs.length === 0 ? maker.outputs[0].fact.constant : undefined);
  const varies = (maker: Node) => !maker.op.deterministic || (maker.inputs.length === 0 && !constantOf(maker));
  const passes = (maker: Node) => {
    const weight = constantOf(maker);
    return weight !== undefined && test(weight);
  };
  const behind = (maker: Node) => maker.sources();
  const weights = node.input(sum.weights);
  return !comesFrom(model, weights, varies, behind) && comesFrom(model, weights, passes, behind);
}

const isQuantised = ({ dtype }: Weight) => isInteger(dtype) && DTYPES[dtype].bits <= 8;

/**
 * Whether a node is a layer with learned weights. Each of its products rounds, and each runtime adds them in its own
 * order, so its results differ between runtimes by as much as any rounding of its input can move them.
 */
export function isLearnedLayer(model: Model, node: Node, minTerms = MIN_TERMS): boolean {
  return hasWeights(model, node, minTerms, isIrregular);
}

/** The inputs that a node only moves, adds up, or multiplies by a constant. */
function linearInputs(model: Model, node: Node): OutletId[] {
  const definition = meaningOf(node);
  if (definition && (movesFirstInputOnly(node.op) || definition.arithmetic === "affine")) return [node.input()];
  const formula = formulaBySlot(model, node);
  const isConstant = (part: F.Formula) =>
    part.op === "constant" || (part.op === "input" && model.fact(node.input(part.index)).constant !== undefined);
  const isLinear = (part: F.Formula) => {
    if (part.op === "mul") return part.args.some(isConstant);
    return part.op === "div" ? isConstant(part.args[1]) : LINEAR.includes(part.op);
  };
  return formula && isFloat(formula.dtype) && F.partsOf(formula).every(isLinear) ? node.sources() : [];
}

/**
 * Whether a value is a learned layer's result, scaled and shifted. Its last bits are then a matter of chance. That is
 * not so after a Relu or a Sigmoid, which turn many values into exactly 0 or 1.
 */
export const isLayerResult = (model: Model, outlet: OutletId, minTerms = MIN_TERMS): boolean =>
  comesFrom(
    model,
    outlet,
    (node) => isLearnedLayer(model, node, minTerms),
    (node) => linearInputs(model, node),
  );

/** Whether a value follows closely on a step that runtimes round in different ways. Some elements may still be exact. */
export function isApproximate(model: Model, outlet: OutletId): boolean {
  const approximates = (node: Node) => {
    const formula = formulaBySlot(model, node);
    if (formula) return F.partsOf(formula).some(({ op }) => APPROXIMATED.includes(op));
    const isApproximation = meaningOf(node)?.arithmetic === "approximate";
    return (
      isApproximation ||
      isMagnitude(model, node.output()) ||
      hasWeights(model, node, 1, (weight) => isQuantised(weight) || isIrregular(weight))
    );
  };
  const behind = (node: Node) => {
    const definition = meaningOf(node);
    const floats = node.sources().filter((source) => isFloat(model.fact(source).dtype ?? "bool"));
    if (definition?.formula) return floats;
    return definition && (movesFirstInputOnly(node.op) || definition.arithmetic) ? floats.slice(0, 1) : [];
  };
  return comesFrom(model, outlet, approximates, behind);
}

/** `magnitude` says more than `nonNegative`: see `isMagnitude`. */
type Sign = "any" | "nonNegative" | "magnitude";

function signOfPart(
  part: F.Formula,
  signOfInput: (slot: number) => Sign,
  isSame: (a: F.Formula, b: F.Formula) => boolean,
): Sign {
  if (part.op === "input") return signOfInput(part.index);
  if (part.op === "constant") return Number(part.value) >= 0 ? "nonNegative" : "any";
  if (!isFloat(part.dtype)) return "any";
  if (part.op === "exp") return "magnitude";
  const [first, second] = part.args;
  const isEvenPower = part.op === "pow" && second?.op === "constant" && Number(second.value) % 2 === 0;
  if (part.op === "abs" || isEvenPower || (part.op === "mul" && isSame(first, part.args[1]))) return "nonNegative";
  if (part.op === "pow") return signOfPart(first, signOfInput, isSame);
  if (!["add", "mul", "div", "sqrt", "min", "max", "cast"].includes(part.op)) return "any";
  const signs = part.args.map((arg) => signOfPart(arg, signOfInput, isSame));
  if (signs.includes("any")) return "any";
  return signs.includes("magnitude") ? "magnitude" : "nonNegative";
}

/**
 * Whether a value is a norm or an exponential, with nothing subtracted since. No rounding can take such a value to 0 or
 * below, so it is safe as a divisor, or under a Sqrt or a Log.
 */
export function isMagnitude(model: Model, outlet: OutletId): boolean {
  let visits = 0;
  function signOf(value: OutletId): Sign {
    const node = model.node(value.node);
    const definition = meaningOf(node);
    if (!definition || ++visits > MAX_VISITS || node.inputs.length > MAX_VISITS) return "any";
    if (definition.arithmetic === "norm") return "magnitude";
    if (definition.arithmetic === "sum") return signOf(node.input()) === "any" ? "any" : "magnitude";
    if (movesFirstInputOnly(node.op)) return signOf(node.input());
    const formula = formulaBySlot(model, node);
    const isSame = (a: F.Formula, b: F.Formula) =>
      a.op === "input" && b.op === "input" && node.input(a.index) === node.input(b.index);
    return formula ? signOfPart(formula, (slot) => signOf(node.input(slot)), isSame) : "any";
  }
  return signOf(outlet) === "magnitude";
}
