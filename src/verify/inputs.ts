/** Seeded inputs for a model. */
import * as D from "../dims/index.ts";
import { InputError, quote } from "../errors.ts";
import { type DeclaredType, factOfType } from "../graph/declared.ts";
import { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";
import { converterTo } from "../tensor/convert.ts";
import { allocate, type DType, type Elements, integerRange, isFloat } from "../tensor/dtype.ts";
import { range, type Shape, sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { type Domain, domainOf } from "./domains.ts";
import { chooseSizes, type SizeAssignment } from "./sizes.ts";

export type FeedMap = ReadonlyMap<string, Value>;

type SampleRange = readonly [least: number, greatest: number];

/** What made-up values are like. */
export interface InputDistribution {
  readonly sizes?: SizeAssignment;
  readonly floats?: SampleRange;
  /** In place of an interval, the only values that floats take. */
  readonly onlyFloats?: readonly number[];
  /** For those that are no index, mask or count. 0 and 1 by default, which suit nearly any use. */
  readonly integers?: SampleRange;
  readonly hasFullMasks?: boolean;
  /** The length of a sequence or a map. With 0, an optional is empty. */
  readonly itemCount?: number;
  /** Also feeds the float inputs that have a default, with values near it. */
  readonly overridesDefaults?: boolean;
}

/** Of each dynamic axis of a sequence's items. */
const ITEM_SIZE = 2;
const WORDS = ["red", "green", "blue", "one", "two", "three"];

/** Uniform in [0, 1): a Weyl sequence through MurmurHash3's finaliser. */
export function generator(seed: number): () => number {
  let state = seed ^ Math.floor(seed / 2 ** 32);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

function tensorOf(dtype: DType, shape: Shape, element: (at: number) => number | string): Tensor {
  const storage = allocate(dtype, sizeOf(shape));
  const elements: Elements = storage;
  const convert = converterTo(dtype);
  for (let at = 0; at < elements.length; at++) elements[at] = convert(element(at));
  return new Tensor(dtype, shape, storage);
}

function integersFor(
  dtype: DType,
  { limits, role }: Domain,
  sizes: SizeAssignment,
  flavour: InputDistribution,
): SampleRange {
  const limit = Math.min(...limits.map((dim) => D.evaluate(dim, sizes)).filter((size) => size > 0));
  if (Number.isFinite(limit)) return [0, Math.min(limit - 1, Number(integerRange(dtype)[1]))];
  if (role === "count") return [1, 3];
  // Bytes are most often pixels or quantised values.
  if (dtype === "uint8" || dtype === "int8") return dtype === "uint8" ? [0, 255] : [-128, 127];
  const [least, greatest] = (dtype !== "bool" && flavour.integers) || [0, 1];
  return [Math.max(least, Number(integerRange(dtype)[0])), greatest];
}

function randomTensor(
  dtype: DType,
  shape: Shape,
  domain: Domain,
  sizes: SizeAssignment,
  flavour: InputDistribution,
  random: () => number,
): Tensor {
  const pick = <T>(items: readonly T[]) => items[Math.floor(random() * items.length)];
  if (dtype === "string") return tensorOf(dtype, shape, () => pick(WORDS));
  if (domain.role === "lengths") return tensorOf(dtype, shape, () => 1);
  const { onlyFloats } = flavour;
  if (onlyFloats && isFloat(dtype)) return tensorOf(dtype, shape, () => pick(onlyFloats));
  if (domain.role === "mask" && !isFloat(dtype)) {
    // A row with nothing in it would leave a softmax nothing to attend to.
    const width = shape.at(-1) ?? 1;
    const isKept = (at: number) => flavour.hasFullMasks || (width > 1 && at % width === 0) || random() < 0.7;
    return tensorOf(dtype, shape, (at) => Number(isKept(at)));
  }
  const [least, greatest] = isFloat(dtype) ? (flavour.floats ?? [-1, 1]) : integersFor(dtype, domain, sizes, flavour);
  const landmarks = [...domain.landmarks].filter((x) => domain.limits.length === 0 || (x >= least && x <= greatest));
  return tensorOf(dtype, shape, () => {
    if (landmarks.length > 0 && random() < 0.2) return pick(landmarks);
    return isFloat(dtype)
      ? least + (greatest - least) * random()
      : least + Math.floor((greatest - least + 1) * random());
  });
}

export function sizesOfFeeds(model: Model, feeds: FeedMap): SizeAssignment {
  const sizes = new Map<string, number>();
  for (const { name, outlet } of model.inputs) {
    const value = feeds.get(name) ?? storedValue(model.node(outlet.node).op)?.weight;
    if (!value || !("shape" in value)) continue;
    for (const [axis, size] of value.shape.entries()) {
      const symbol = D.asSymbol(model.fact(outlet).shape?.[axis] ?? size);
      if (symbol) sizes.set(symbol.key, size);
    }
  }
  return sizes;
}

/** The inputs that are not given and have no default. */
export const missingInputs = (model: Model, given: FeedMap): Port[] =>
  model.inputs.filter(({ name, outlet }) => !given.has(name) && !storedValue(model.node(outlet.node).op));

/** A value for each missing input of an analysed model. Shared sizes agree, and indices are in range. */
export function randomInputs(
  model: Model,
  given: FeedMap,
  seed = 0,
  flavour: InputDistribution = {},
): Map<string, Value> {
  const { sizes = chooseSizes(model, sizesOfFeeds(model, given)), itemCount = 2 } = flavour;
  const random = generator(seed);

  function draw(port: Port, fact: Fact, type: DeclaredType | undefined): Value {
    const { kind, dtype, shape, element } = fact;
    const tensor = (of: DType, extents: Shape) =>
      randomTensor(of, extents, domainOf(model, port), sizes, flavour, random);
    // A fact says nothing of the shapes of items, so the declaration has to.
    const item = () =>
      draw(
        port,
        factOfType(type?.element, () => ITEM_SIZE),
        type?.element,
      );
    if (kind === "optional") return { kind, value: itemCount > 0 ? item() : undefined };
    if (kind === "sequence") return { kind, dtype: type?.element?.dtype, items: range(itemCount).map(item) };
    if (kind === "map" && dtype && element?.dtype) {
      const keys = tensorOf(dtype, [itemCount], (at) => (dtype === "string" ? WORDS[at] : at));
      return { kind, keys, values: tensor(element.dtype, [itemCount]) };
    }
    if (kind === "tensor" && dtype && shape)
      return tensor(
        dtype,
        shape.map((dim) => D.evaluate(dim, sizes)),
      );
    throw new InputError(
      `cannot make up the input ${quote(port.name)} from ${Fact.format(fact)}: give a value, or state its type and shape`,
    );
  }

  const made = new Map(
    missingInputs(model, given).map((port) => [port.name, draw(port, model.fact(port.outlet), port.type)]),
  );
  for (const { name, outlet } of flavour.overridesDefaults ? model.inputs : []) {
    const fallback = storedValue(model.node(outlet.node).op)?.weight;
    if (!fallback || given.has(name) || !isFloat(fallback.dtype)) continue;
    const values = fallback.tensor().numbers();
    made.set(
      name,
      tensorOf(fallback.dtype, fallback.shape, (at) => values[at] * (1 + random() / 2)),
    );
  }
  return made;
}
