/** Declarative patterns over the nodes that compute a value, so that a fusion reads as its equation. */
import * as D from "../dims/index.ts";
import { InputError, quote } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import { known } from "../ops/context.ts";
import { commutativityOf } from "../ops/traits.ts";
import { choices } from "../suggest.ts";
import { converterTo } from "../tensor/convert.ts";
import { isFloat } from "../tensor/dtype.ts";
import type { Rewriter } from "./rewriter.ts";

/** The names that are bound so far, and the nodes that the pattern covers. */
export class Match {
  constructor(
    readonly patch: Rewriter,
    private readonly bound: ReadonlyMap<string, OutletId> = new Map(),
    readonly covered: readonly Node[] = [],
  ) {}

  has(name: string): boolean {
    return this.bound.has(name);
  }

  value(name: string): OutletId {
    const outlet = this.bound.get(name);
    if (outlet) return outlet;
    throw new InputError(`its pattern binds no value ${quote(name)}${choices(name, [...this.bound.keys()])}`);
  }

  node(name: string): Node {
    return this.patch.node(this.value(name).node);
  }

  /** The contents of a `scalar`. */
  number(name: string): number {
    return known(scalarAt(this.patch, this.value(name)));
  }

  /** No match where the name already stands for another value. */
  bind(name: string, outlet: OutletId): Match[] {
    if (this.has(name)) return this.value(name) === outlet ? [this] : [];
    return [new Match(this.patch, new Map(this.bound).set(name, outlet), this.covered)];
  }

  cover(node: Node): Match {
    return new Match(this.patch, this.bound, [...this.covered, node]);
  }
}

/** Gives every way in which a value fits, as extensions of the match so far. */
export interface Pattern {
  (outlet: OutletId, match: Match): Match[];
  /** The pattern of 1 / this. In a `product`, dividing by it counts as this factor. */
  readonly inverse?: Pattern;
}

/** The value of a constant with one element, of any rank. */
export function scalarAt(patch: Rewriter, outlet: OutletId | undefined): number | undefined {
  const weight = patch.constantAt(outlet);
  return weight?.size === 1 && weight.dtype !== "string" ? Number(weight.tensor().get()) : undefined;
}

/** `items.flatMap(find)`, which takes several times as long where, as nearly always, there is one item or no match. */
function gathered<T>(items: readonly T[], find: (item: T) => Match[]): Match[] {
  let matches: Match[] = [];
  for (let i = 0; i < items.length; i++) {
    const found = find(items[i]);
    if (found.length > 0) matches = matches.concat(found);
  }
  return matches;
}

/** Any value, or one that fits `pattern`. Each use of a name must meet the same value. */
export const named =
  (name: string, pattern?: Pattern): Pattern =>
  (outlet, match) =>
    pattern ? gathered(pattern(outlet, match), (found) => found.bind(name, outlet)) : match.bind(name, outlet);

/** Any constant with one element. */
export const scalar = (name: string): Pattern =>
  named(name, (outlet, match) => (scalarAt(match.patch, outlet) === undefined ? [] : [match]));

const equalTo =
  (value: number): Pattern =>
  (outlet, match) => {
    const found = scalarAt(match.patch, outlet);
    if (found === undefined) return [];
    const dtype = match.patch.dtype(outlet);
    return found === (isFloat(dtype) ? converterTo(dtype)(value) : value) ? [match] : [];
  };

/** A constant that is exactly this number, as a float type rounds it. */
export const constant = (value: number): Pattern => Object.assign(equalTo(value), { inverse: equalTo(1 / value) });

export const either =
  (...patterns: Pattern[]): Pattern =>
  (outlet, match) =>
    gathered(patterns, (pattern) => pattern(outlet, match));

/** What fits `pattern` and is computed by a node that passes a test. */
export const such =
  (pattern: Pattern, test: (node: Node, patch: Rewriter) => boolean): Pattern =>
  (outlet, match) =>
    pattern(outlet, match).filter(({ patch }) => test(patch.node(outlet.node), patch));

function operandsFit(inputs: Node["inputs"], operands: readonly Pattern[], match: Match): Match[] {
  let matches = [match];
  for (let slot = 0; slot < operands.length && matches.length > 0; slot++) {
    const input = inputs[slot];
    if (!input) return [];
    matches = gathered(matches, (found) => operands[slot](input, found));
  }
  return matches;
}

/** A standard op whose first inputs fit. A commutative op must have just these two, in either order. */
export function op(type: string, ...operands: Pattern[]): Pattern {
  const commutes = commutativityOf({ domain: "", type }) !== undefined;
  return (outlet, match) => {
    match.patch.sweep.vocabulary.check(type);
    const node = match.patch.node(outlet.node);
    if (!isOp(node.op, type) || outlet.slot > 0 || node.unsupported !== undefined) return [];
    if (commutes && node.inputs.length !== operands.length) return [];
    const covering = match.cover(node);
    const matches = operandsFit(node.inputs, operands, covering);
    return commutes ? matches.concat(operandsFit(node.inputs.toReversed(), operands, covering)) : matches;
  };
}

/** 1 / pattern, as a factor of a `product`. */
export const over = (pattern: Pattern): Pattern =>
  Object.assign(either(op("Reciprocal", pattern), op("Div", constant(1), pattern)), { inverse: pattern });

/** Factors in any order and association. */
export function product(...factors: Pattern[]): Pattern {
  if (factors.length === 1) return factors[0];
  const forms: Pattern[] = [];
  // Mul commutes, so the last factor can always be on the right.
  for (let left = 1; left < 2 ** (factors.length - 1); left++) {
    const side = (bit: number) => product(...factors.filter((_, index) => ((left >> index) & 1) === bit));
    forms.push(op("Mul", side(1), side(0)));
  }
  for (const [index, { inverse }] of factors.entries()) {
    if (inverse) forms.push(op("Div", product(...factors.toSpliced(index, 1)), inverse));
  }
  return either(...forms);
}

/** Whether replacing the root leaves every other covered node without a reader. */
function isClosed({ patch, covered }: Match, root: Node): boolean {
  const isInside = (id: number) => covered.some((node) => node.id === id);
  return covered.every(
    (node) =>
      node === root ||
      node.outputs.every(
        ({ id, successors }) => !patch.model.isOutput(id) && successors.every((s) => isInside(s.node)),
      ),
  );
}

/**
 * Replaces `root` by what `build` makes of the first match that it accepts. Inner values must have no reader outside
 * the match, and the result must have the root's shape, to which a constant may have added axes.
 */
export function replaceMatch(
  patch: Rewriter,
  root: Node,
  pattern: Pattern,
  build: (match: Match) => OutletId | undefined,
): Rewriter | undefined {
  for (const match of pattern(root.output(), new Match(patch))) {
    const result = isClosed(match, root) ? build(match) : undefined;
    if (result && D.sameDims(patch.shape(result), patch.shape(root.output()))) return patch.replace(root, result);
  }
  return undefined;
}
