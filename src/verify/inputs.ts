/** Seeded inputs for a model. */
import * as D from "../dims/index.ts";
import { InputError, quote } from "../errors.ts";
import { type DeclaredType, factOfType } from "../graph/declared.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";
import { converterTo } from "../tensor/convert.ts";
import { allocate, type DType, type Elements, isFloat } from "../tensor/dtype.ts";
import { range, type Shape, sizeOf } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { chooseSizes } from "./sizes.ts";

/** The length of a sequence, and of each dynamic axis of its items. */
const ITEM_SIZE = 2;
const WORDS = ["red", "green", "blue", "one", "two", "three"];

/** Uniform in [0, 1): a Weyl sequence through MurmurHash3's finaliser. */
function generator(seed: number): () => number {
  let state = seed ^ Math.floor(seed / 2 ** 32);
  return () => {
    state = (state + 0x9e3779b9) | 0;
    let bits = Math.imul(state ^ (state >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
}

/** Floats lie in [-1, 1]. Integers are 0 or 1, which suits masks and indices alike. */
function randomTensor(dtype: DType, shape: Shape, random: () => number): Tensor {
  const storage = allocate(dtype, sizeOf(shape));
  const elements: Elements = storage;
  const convert = converterTo(dtype);
  const word = () => WORDS[Math.floor(random() * WORDS.length)];
  const draw = dtype === "string" ? word : isFloat(dtype) ? () => 2 * random() - 1 : () => Math.floor(2 * random());
  for (let i = 0; i < elements.length; i++) elements[i] = convert(draw());
  return new Tensor(dtype, shape, storage);
}

function sizesOfFeeds(model: Model, feeds: ReadonlyMap<string, Value>): Map<string, number> {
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

/** A value for each input of an analysed model that is not `given` and has no default. Shared sizes agree. */
export function randomInputs(model: Model, given: ReadonlyMap<string, Value>, seed = 0): Map<string, Value> {
  const sizes = chooseSizes(model, sizesOfFeeds(model, given));
  const random = generator(seed);

  function draw(name: string, fact: Fact, type: DeclaredType | undefined): Value {
    const { kind, dtype, shape } = fact;
    // A fact says nothing of the shapes of items, so the declaration has to.
    const item = () =>
      draw(
        name,
        factOfType(type?.element, () => ITEM_SIZE),
        type?.element,
      );
    if (kind === "optional") return { kind, value: item() };
    if (kind === "sequence") return { kind, dtype: type?.element?.dtype, items: range(ITEM_SIZE).map(item) };
    if (kind === "tensor" && dtype && shape) {
      const extents = shape.map((dim) => D.evaluate(dim, sizes));
      return randomTensor(dtype, extents, random);
    }
    throw new InputError(
      `cannot make up the input ${quote(name)} from ${Fact.format(fact)}: give a value, or state its type and shape`,
    );
  }

  const missing = model.inputs.filter(
    ({ name, outlet }) => !given.has(name) && !storedValue(model.node(outlet.node).op),
  );
  return new Map(missing.map(({ name, outlet, type }) => [name, draw(name, model.fact(outlet), type)]));
}
