/** What an analysed model requires of its inputs, put so that a person can read it and a program can compare it. */
import * as D from "../dims/index.ts";
import { printable } from "../errors.ts";
import { conditionKey, Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp } from "../graph/op.ts";
import { IndexTracer } from "./index-ranges.ts";
import { InnerGraphs } from "./inner-graphs.ts";
import { type NodeCondition, type SizeLimit, SizeLimits } from "./size-limits.ts";

/** The values of an input are used as indices. A limit that depends on sizes is a formula, such as "sequence". */
export interface IndexLimit {
  readonly kind: "indices";
  readonly input: string;
  readonly least: number | string;
  readonly below: number | string;
  /** Only some of the input's values are used so, such as one column. */
  readonly partial: boolean;
}

export type InputRequirement = (SizeLimit | IndexLimit) & {
  /** The requirement in words, such as "sequence ≤ 512". */
  readonly text: string;
  /** The name of the node that needs it. */
  readonly node: string;
  /** That node's operator. */
  readonly op: string;
};

const isOnInputs = (dim: D.Dim) => D.symbolsOf(dim).every(({ kind }) => kind === "input");

/** The conditions on the inputs' sizes that every run of a graph must meet, in the order of their nodes. */
function conditionsOf(graph: Model, inner: InnerGraphs): NodeCondition[] {
  const found = graph.order().flatMap((node) => {
    const own = node.requirements.filter(({ isAssumed }) => !isAssumed).map((condition) => ({ ...condition, node }));
    const inBodies = inner.certainBodies(graph, node).flatMap((alternatives) => {
      const [first = [], ...others] = alternatives.map((body) => conditionsOf(body, inner));
      const keys = others.map((conditions) => new Set(conditions.map(conditionKey)));
      return first.filter((condition) => keys.every((shared) => shared.has(conditionKey(condition))));
    });
    return [...own, ...inBodies];
  });
  const distinct = new Map<string, NodeCondition>();
  for (const condition of found) {
    const key = conditionKey(condition);
    if (isOnInputs(condition.left) && isOnInputs(condition.right) && !distinct.has(key)) distinct.set(key, condition);
  }
  return [...distinct.values()];
}

/** A Range that counts positions out, and is used as indices, must end within the table that it indexes. */
function conditionsOfPositions(model: Model, tracer: IndexTracer, limits: SizeLimits): NodeCondition[] {
  return model.order().flatMap((counter) => {
    if (!isOp(counter.op, "Range")) return [];
    const [start, end, step] = counter.inputs.map((source) => source && Fact.valuesOf(model.fact(source))?.[0]);
    if (start === undefined || end === undefined || step !== 1 || !isOnInputs(start) || !isOnInputs(end)) return [];
    const isNeverEmpty = limits.implies({ relation: "atMost", left: D.add(start, 1), right: end });
    return tracer
      .rangesOf(model, counter.output())
      .filter(({ below, isPartial }) => !isPartial && (isNeverEmpty || D.knownAtMost(start, below)))
      .map(({ below, node }): NodeCondition => ({ relation: "atMost", left: end, right: below, node }));
  });
}

const spell = (value: number | string) => (typeof value === "number" ? value.toLocaleString("en-US") : value);

/** Such as "0, or 29 to 31". */
function spellList(values: readonly number[]): string {
  const starts = values.filter((value, i) => values[i - 1] !== value - 1);
  const ends = values.filter((value, i) => values[i + 1] !== value + 1);
  const parts = starts.flatMap((start, i) =>
    ends[i] - start > 1 ? [`${spell(start)} to ${spell(ends[i])}`] : [...new Set([start, ends[i]])].map(spell),
  );
  return parts.length > 1 ? `${parts.slice(0, -1).join(", ")} or ${parts.at(-1)}` : parts[0];
}

function textOf(limit: SizeLimit | IndexLimit): string {
  switch (limit.kind) {
    case "atLeast":
      return `${limit.size} ≥ ${spell(limit.value)}`;
    case "atMost":
      return `${limit.size} ≤ ${spell(limit.value)}`;
    case "oneOf":
      return `${limit.size} = ${spellList(limit.values)}`;
    case "remainder": {
      const { size, divisor, remainders, from } = limit;
      const rule =
        remainders.length === 1 && remainders[0] === 0
          ? `${size} divisible by ${spell(divisor)}`
          : `${size} divided by ${spell(divisor)} leaves ${spellList(remainders)}`;
      return from > 0 ? `${rule}, unless it is below ${spell(from)}` : rule;
    }
    case "relation": {
      const { left, relation, right } = limit;
      if (relation === "broadcasts") return `${left} = ${right}, or one of them is 1`;
      return `${left} ${relation === "equal" ? "=" : "≤"} ${right}`;
    }
    case "indices": {
      const values = `${limit.partial ? "some " : ""}values of ${printable(limit.input)}`;
      // An index may count from the back, so the least value is worth a mention only where an offset has moved it.
      const isPlain = String(limit.least) === `-${limit.below}`;
      return `${values} below ${spell(limit.below)}${isPlain ? "" : `, and at least ${spell(limit.least)}`}`;
    }
  }
}

const described = (limit: SizeLimit | IndexLimit, node: Node): InputRequirement => ({
  ...limit,
  text: textOf(limit),
  node: node.notes?.writtenAs?.name ?? node.label,
  op: node.notes?.writtenAs?.op ?? node.op.type,
});

const plain = (dim: D.Dim) => (typeof dim === "number" ? dim : D.format(dim));

function limitsOn(model: Model): { conditions: NodeCondition[]; limits: SizeLimits; tracer: IndexTracer } {
  const symbols = model.inputs.flatMap(({ outlet }) => model.fact(outlet).shape ?? []).flatMap(D.symbolsOf);
  let limits = new SizeLimits(symbols, []);
  const inner = new InnerGraphs(model, (count) => limits.implies({ relation: "atMost", left: 1, right: count }));
  let conditions = conditionsOf(model, inner);
  limits = new SizeLimits(symbols, conditions);
  // The limits may show that a loop is always entered, or a Range never empty, and then there are more conditions.
  const tracer = new IndexTracer(inner);
  const positions = conditionsOfPositions(model, tracer, limits);
  if (positions.length > 0 || model.nodes.some(({ op }) => bodiesOf(op).length > 0)) {
    conditions = [...conditionsOf(model, inner), ...positions];
    limits = new SizeLimits(symbols, conditions);
  }
  return { conditions, limits, tracer };
}

/** The conditions from which the limits on sizes come, for a program that has to test given sizes. */
export const sizeConditions = (model: Model): NodeCondition[] => limitsOn(model).conditions;

/**
 * What an analysed model requires of its inputs: limits on sizes, then the ranges of inputs that hold indices. The model
 * fails on any input that breaks one. Only the strongest of each kind is given. Not given are what depends on data,
 * and what only a branch needs that a run may not take.
 */
export function inputRequirements(model: Model): InputRequirement[] {
  const { limits, tracer } = limitsOn(model);
  const indices = model.inputs.flatMap(({ name: input, outlet }) =>
    tracer
      .rangesOf(model, outlet)
      .map(({ least, below, isPartial, node }) =>
        described({ kind: "indices", input, least: plain(least), below: plain(below), partial: isPartial }, node),
      ),
  );
  return [...limits.list().map(({ limit, node }) => described(limit, node)), ...indices];
}
