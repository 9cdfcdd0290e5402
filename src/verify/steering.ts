/**
 * Finds inputs that give a tensor inside a model the values that we want there. It watches one run, and notes for each
 * tensor a way back to the tensors that it was made from. Wanted values then travel back along those ways.
 */
import { applicationOf } from "../analysis/index.ts";
import { TgcError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { bodiesOf } from "../graph/op.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import { formulaOf } from "../ops/apply.ts";
import { OpContext } from "../ops/context.ts";
import { evaluateFormula } from "../ops/formula/evaluate.ts";
import { definitionOf } from "../ops/registry.ts";
import { movesInput } from "../ops/traits.ts";
import { isFloat, isInteger } from "../tensor/dtype.ts";
import * as F from "../tensor/formula.ts";
import { type Shape, sameShape, sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import type { EvaluatedNode } from "./evaluator.ts";
import { solve } from "./inverse.ts";

/** Values for the elements of a tensor of the watched run. NaN leaves an element free. */
export interface Wish {
  readonly tensor: Tensor;
  readonly values: Float64Array;
}

interface Way {
  /** The number of nodes between the tensor and a root. */
  readonly length: number;
  /** Whether every element can be given a value of its own. Past a sum, only one element at a time can. */
  readonly isExact: boolean;
  /** The wishes for earlier tensors that would bring this one about. A root has none. */
  readonly back?: (values: Float64Array) => Wish[];
}

/** An elementwise node's turn. The formula's inputs are numbered as `operands` are. */
export interface Elementwise {
  readonly formula: F.Formula;
  readonly operands: readonly Tensor[];
  readonly result: Tensor;
}

const MAX_LENGTH = 48;

/** The ways hold the tensors of the watched run, up to this many elements. */
const MAX_HELD = 2 ** 25;

/** The most nodes that one wish is carried back through. */
const MAX_STEPS = 256;

const isNumeric = (value: Value | undefined): value is Tensor =>
  value instanceof Tensor && value.size > 0 && (isFloat(value.dtype) || isInteger(value.dtype));

const doubles = (values: Float64Array, shape: Shape) => new Tensor("float64", shape, values);
const numbersOf = (tensor: Tensor) => new Float64Array(tensor.numbers());

/** A tensor of the numbers from `first` on, which shows where an op puts each element. */
function places(shape: Shape, first = 0): Tensor {
  const numbers = new Float64Array(sizeOf(shape));
  for (let at = 0; at < numbers.length; at++) numbers[at] = first + at;
  return doubles(numbers, shape);
}

/** The wish for `tensor`, whose elements are numbered from `first`, given the number that each wanted value came from. */
function scatter(tensor: Tensor, origins: ArrayLike<number>, wanted: ArrayLike<number>, first = 0): Wish {
  const values = new Float64Array(tensor.size).fill(Number.NaN);
  for (let at = 0; at < wanted.length; at++) {
    const place = origins[at] - first;
    if (place >= 0 && place < values.length && Number.isFinite(wanted[at])) values[place] = wanted[at];
  }
  return { tensor, values };
}

export function elementwiseOf({ node, inputs, results }: EvaluatedNode): Elementwise | undefined {
  const definition = definitionOf(node.op);
  const operands = inputs.filter((value) => value instanceof Tensor);
  const [result] = results;
  if (!definition?.formula || !(result instanceof Tensor) || result.size === 0) return undefined;
  if (definition.evaluate && [result, ...operands].some(({ dtype }) => dtype === "string")) return undefined;
  const applied = applicationOf(node, (outlet) => Fact.of(inputs[node.inputs.indexOf(outlet)] as Value));
  return applied && { formula: formulaOf(definition, new OpContext(applied)), operands, result };
}

/** The node's result on other inputs. */
function rerun({ graph, node }: EvaluatedNode, inputs: EvaluatedNode["inputs"], slot: number): Float64Array {
  return numbersOf(new Interpreter().runNode(graph, node, inputs)[slot] as Tensor);
}

/** The node's result, as a function of the elements of its first input. */
function functionOfFirst(step: EvaluatedNode): (x: Float64Array) => Float64Array {
  const { shape, dtype } = step.inputs[0] as Tensor;
  return (x) => rerun(step, step.inputs.with(0, doubles(x, shape).cast(dtype)), 0);
}

/** Each wish is met by Newton's method, as a slope that comes from rounded results is not exact. */
const NEWTON_STEPS = 3;

/** For a node that scales and shifts each element by itself, as a BatchNormalization does. */
function backThroughScaling(step: EvaluatedNode, input: Tensor, result: Tensor): Way["back"] {
  if (!sameShape(input.shape, result.shape)) return undefined;
  const f = functionOfFirst(step);
  const x = numbersOf(input);
  const y = numbersOf(result);
  const offsets = f(new Float64Array(x.length));
  const slopes = f(new Float64Array(x.length).fill(1)).map((value, at) => value - offsets[at]);
  const fits = (value: number, at: number) =>
    Math.abs(slopes[at] * x[at] + offsets[at] - value) <= 1e-3 * (Math.abs(value) + Math.abs(offsets[at]));
  if (!y.every(fits)) return undefined;
  return (wanted) => {
    let values = x;
    for (let turn = 0; turn < NEWTON_STEPS; turn++) {
      const got = f(values);
      values = values.map((value, at) => value + (wanted[at] - got[at]) / slopes[at]);
    }
    return [{ tensor: input, values }];
  };
}

/** For a sum, a product or a pool: shifts the whole input, so that the wish is met on average, or by one element. */
function backByShifting(step: EvaluatedNode, input: Tensor, result: Tensor, random: () => number): Way["back"] {
  return (wanted) => {
    const wished = [...wanted.keys()].filter((at) => Number.isFinite(wanted[at]));
    const chosen = random() < 0.5 ? wished : [wished[Math.floor(random() * wished.length)]];
    const total = (values: Float64Array) => chosen.reduce((sum, at) => sum + values[at], 0);
    const x = numbersOf(input);
    const y = total(numbersOf(result));
    const slope = total(functionOfFirst(step)(x.map((value) => value + 1))) - y;
    const shift = (total(wanted) - y) / slope;
    return Number.isFinite(shift) ? [{ tensor: input, values: x.map((value) => value + shift) }] : [];
  };
}

/** For a node that only rearranges the elements of these inputs. */
function backThroughMove(step: EvaluatedNode, slots: readonly number[], output: number): Way["back"] {
  return (wanted) => {
    const numbered = [...step.inputs];
    const firsts = new Map<Tensor, number>();
    // The numbers start at 1, so that a padding of zeros is no element.
    let next = 1;
    for (const slot of slots) {
      const tensor = step.inputs[slot] as Tensor;
      firsts.set(tensor, next);
      numbered[slot] = places(tensor.shape, next);
      next += tensor.size;
    }
    const origins = rerun(step, numbered, output);
    return [...firsts].map(([tensor, first]) => scatter(tensor, origins, wanted, first));
  };
}

/** Gives nothing where the node refuses the values that it is tried on. */
function unlessRefused<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (error instanceof TgcError) return undefined;
    throw error;
  }
}

export class Steering {
  /** The turns of the nodes that read a tensor which can be steered, the first of each node. */
  readonly steps: EvaluatedNode[] = [];
  private readonly seen = new Set<EvaluatedNode["node"]>();
  private readonly ways = new Map<Value | undefined, Way>();
  private held = 0;

  constructor(readonly random: () => number) {}

  /** Makes a tensor one whose values are ours to choose. */
  addRoot(value: Value | undefined): void {
    if (isNumeric(value)) this.ways.set(value, { length: 0, isExact: true });
  }

  canSteer(value: Value | undefined, exactly = false): value is Tensor {
    const way = this.ways.get(value);
    return way !== undefined && (way.isExact || !exactly);
  }

  readonly watch = (step: EvaluatedNode): void => {
    const ways = step.inputs.flatMap((value) => this.ways.get(value) ?? []);
    if (ways.length === 0 || this.seen.has(step.node) || this.held > MAX_HELD) return;
    this.seen.add(step.node);
    this.steps.push(step);
    for (const value of [...step.inputs, ...step.results]) if (value instanceof Tensor) this.held += value.size;
    const length = 1 + ways.reduce((least, way) => Math.min(least, way.length), MAX_LENGTH);
    if (length > MAX_LENGTH || bodiesOf(step.node.op).length > 0 || !definitionOf(step.node.op)) return;
    for (const [slot, result] of step.results.entries()) {
      if (!isNumeric(result) || this.ways.has(result)) continue;
      const way = unlessRefused(() => this.wayBack(step, result, slot));
      if (way) this.ways.set(result, { ...way, length });
    }
  };

  private wayBack(step: EvaluatedNode, result: Tensor, output: number): Omit<Way, "length"> | undefined {
    const { node, inputs } = step;
    const elementwise = elementwiseOf(step);
    if (elementwise) {
      const { formula } = elementwise;
      const isExact = [true, false].find((exactly) => this.canSolve(elementwise, formula, exactly));
      if (isExact === undefined) return undefined;
      return { isExact, back: (values) => this.wishesFor(elementwise, formula, (x) => x, values, isExact) };
    }
    const moved = [...inputs.keys()].filter((slot) => inputs[slot] instanceof Tensor && movesInput(node.op, slot));
    if (moved.length > 0) {
      if (!moved.some((slot) => this.canSteer(inputs[slot]))) return undefined;
      const isExact = moved.some((slot) => this.canSteer(inputs[slot], true));
      return { isExact, back: backThroughMove(step, moved, output) };
    }
    const [input] = inputs;
    if (output > 0 || !this.canSteer(input) || !isFloat(result.dtype) || !node.op.deterministic) return undefined;
    const back = this.canSteer(input, true) ? backThroughScaling(step, input, result) : undefined;
    return { isExact: back !== undefined, back: back ?? backByShifting(step, input, result, this.random) };
  }

  /** Whether a part of an elementwise node's formula can be given the values that we want. */
  canSolve({ operands }: Elementwise, part: F.Formula, exactly: boolean): boolean {
    return solve(part, F.constant(0, "float64"), (index) => this.canSteer(operands[index], exactly)) !== undefined;
  }

  /** The wish under which a part of a formula comes to `wanted(x)`. `xs` holds an x for each element of the result. */
  wishesFor(
    { operands, result }: Elementwise,
    part: F.Formula,
    wanted: (x: F.Formula) => F.Formula,
    xs: Float64Array,
    exactly: boolean,
  ): Wish[] {
    const x = F.input(operands.length, "float64");
    const solution = solve(part, wanted(x), (index) => this.canSteer(operands[index], exactly));
    if (!solution) return [];
    const { shape } = result;
    const values = evaluateFormula(solution.value, [...operands, doubles(xs, shape)], shape).numbers();
    const operand = operands[solution.index];
    return [scatter(operand, places(operand.shape).broadcastTo(shape).numbers(), values)];
  }

  /** For each root that the wishes reach, its values. Where two wishes meet, the later one wins. */
  rootsFor(wishes: readonly Wish[]): Map<Tensor, Float64Array> {
    const roots = new Map<Tensor, Float64Array>();
    for (const wish of wishes) {
      const pending = [wish];
      for (let index = 0; index < pending.length && index < MAX_STEPS; index++) {
        const { tensor, values } = pending[index];
        const way = this.ways.get(tensor);
        if (!way || !values.some(Number.isFinite)) continue;
        const earlier = roots.get(tensor);
        if (way.back) pending.push(...(unlessRefused(() => way.back?.(values)) ?? []));
        else roots.set(tensor, earlier?.map((old, at) => (Number.isFinite(values[at]) ? values[at] : old)) ?? values);
      }
    }
    return roots;
  }
}
