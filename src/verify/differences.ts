/** The nodes and constants in which two models differ, given the pairs of their nodes. */
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { type Attribute, isStructural, type Op, storedValue } from "../graph/op.ts";
import { signatureOf } from "../ops/registry.ts";
import { range } from "../tensor/shape.ts";
import { Weight } from "../tensor/weight.ts";
import type { Matching, NodeOutput } from "./match.ts";

/** An operand that is a constant in both models, or an input that has a default in both. */
export interface ChangedConstant {
  readonly slot: number;
  readonly before: Weight;
  readonly after: Weight;
}

export interface ChangedAttribute {
  readonly name: string;
  /** With the op's default filled in. Undefined where there is none. */
  readonly before: unknown;
  readonly after: unknown;
}

/** A node that only one model has, or a pair that is not alike. */
export interface Difference {
  readonly before?: Node;
  readonly after?: Node;
  readonly attributes: readonly ChangedAttribute[];
  readonly constants: readonly ChangedConstant[];
  /** The pair reads other tensors, has bodies that give other tensors, or is of two versions of its op. */
  readonly isRewired: boolean;
}

/** An attribute's value in a form that can be compared. Bodies are compared node by node, and so have none. */
export function comparable({ kind, value }: Attribute): unknown {
  if (kind === "graph" || kind === "graphs") return undefined;
  if (kind === "tensor" || kind === "sparse_tensor") return value.weight;
  return kind === "tensors" || kind === "sparse_tensors" ? value.map(({ weight }) => weight) : value;
}

function attributeValue(op: Op, name: string): unknown {
  const attribute = op.attributes.get(name);
  if (attribute) return comparable(attribute);
  const spec = signatureOf(op)?.attributes.get(name);
  return spec?.kind === "float" && typeof spec.fallback === "number" ? Math.fround(spec.fallback) : spec?.fallback;
}

export function isAlike(a: unknown, b: unknown): boolean {
  if (a instanceof Weight && b instanceof Weight) return a.equals(b);
  if (typeof a !== "object" || typeof b !== "object" || a === null || b === null) return Object.is(a, b);
  const ours = Object.entries(a);
  const theirs = new Map(Object.entries(b));
  return ours.length === theirs.size && ours.every(([key, value]) => isAlike(value, theirs.get(key)));
}

/** A default may change between two versions of an op, so those that both versions have are compared too. */
export function changedAttributes(a: Op, b: Op): ChangedAttribute[] {
  const specified = a.version === b.version ? [] : [...(signatureOf(a)?.attributes.keys() ?? [])];
  const shared = specified.filter((name) => [a, b].every((op) => attributeValue(op, name) !== undefined));
  return [...new Set([...a.attributes.keys(), ...b.attributes.keys(), ...shared])]
    .map((name) => ({ name, before: attributeValue(a, name), after: attributeValue(b, name) }))
    .filter(({ before, after }) => !isAlike(before, after));
}

const constantOrDefault = (source: NodeOutput | undefined) =>
  source && (isStructural(source.node.op, "Input") ? storedValue(source.node.op)?.weight : source.constant);

function compare(matching: Matching, before: Node, after: Node): Difference {
  const isSame = (a: NodeOutput | undefined, b: NodeOutput | undefined) =>
    a?.constant ? b?.constant !== undefined : a?.slot === b?.slot && (!a || matching.partnerOf(a.node) === b?.node);
  const givesSame = ([a, b]: readonly [Model, Model]) =>
    a.outputs.length === b.outputs.length &&
    a.outputs.every(({ outlet }, slot) => {
      const ours = matching.before.source(a, outlet);
      const theirs = matching.after.source(b, b.outputs[slot].outlet);
      return isSame(ours, theirs) && isAlike(ours.constant, theirs.constant);
    });
  const ours = matching.before.sourcesOf(before);
  const theirs = matching.after.sourcesOf(after);
  const slots = range(Math.max(ours.length, theirs.length));
  const constants = slots.flatMap((slot) => {
    const [a, b] = [ours[slot], theirs[slot]].map(constantOrDefault);
    return a && b && !a.equals(b) ? [{ slot, before: a, after: b }] : [];
  });
  const isRewired =
    signatureOf(before.op)?.since !== signatureOf(after.op)?.since ||
    !slots.every((slot) => isSame(ours[slot], theirs[slot])) ||
    !matching.bodyPairs(before, after).every(givesSame);
  return { before, after, attributes: changedAttributes(before.op, after.op), constants, isRewired };
}

/** In the order of the first model, and then the nodes that only the second has. */
export function differencesOf(matching: Matching): Difference[] {
  const alone = { attributes: [], constants: [], isRewired: false };
  const ofFirst = matching.before.nodes.flatMap((before) => {
    const after = matching.partnerOf(before);
    if (!after) return [{ ...alone, before }];
    const difference = compare(matching, before, after);
    const { attributes, constants, isRewired } = difference;
    return isRewired || attributes.length + constants.length > 0 ? [difference] : [];
  });
  const added = matching.after.nodes.filter((node) => !matching.partnerOf(node));
  return [...ofFirst, ...added.map((after) => ({ ...alone, after }))];
}
