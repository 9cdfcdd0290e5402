/** Holds what a caller feeds against what the model declares. */
import { InputError, quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { InputValues } from "../plan/sizes.ts";
import { tensorOfClone } from "../tensor/cloned.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";

export type Feeds = Readonly<Record<string, Value>> | ReadonlyMap<string, Value>;

export interface SessionPort {
  readonly name: string;
  readonly fact: Fact;
  /** Each axis by the file's own size or name, else by its known size, else "". */
  readonly declaredShape?: readonly (number | string)[];
  /** For an input: it has a default, or no output needs it. */
  readonly optional?: boolean;
}

function refuse({ name, fact }: SessionPort, what: string, is: string): never {
  throw new InputError(
    `input ${quote(name)} has the wrong ${what}: it is ${is}, but the model needs ${Fact.format(fact)}`,
  );
}

function hasShape({ shape }: Fact, tensor: Tensor): boolean {
  if (!shape) return true;
  for (let axis = 0; axis < shape.length; axis++)
    if (typeof shape[axis] === "number" && shape[axis] !== tensor.shape[axis]) return false;
  return shape.length === tensor.rank;
}

const asTensor = (port: SessionPort, given: unknown): Tensor =>
  given instanceof Tensor
    ? given
    : (tensorOfClone(given) ?? refuse(port, "type", "not a Tensor of tgc, nor a whole structured clone of one"));

/** The feed, with a `Tensor` in place of each structured clone of one. */
function asValue(port: SessionPort, given: Value): Value {
  if (given instanceof Tensor) return given;
  if (given?.kind === "sequence" && Array.isArray(given.items))
    return { kind: "sequence", dtype: given.dtype, items: given.items.map((item) => asValue(port, item)) };
  if (given?.kind === "optional") return { kind: "optional", value: given.value && asValue(port, given.value) };
  if (given?.kind === "map")
    return { kind: "map", keys: asTensor(port, given.keys), values: asTensor(port, given.values) };
  return asTensor(port, given);
}

function checked(port: SessionPort, given: Value): Value {
  const { name, fact } = port;
  const isBare = fact.kind === "optional" && (given instanceof Tensor || given.kind !== "optional");
  const value: Value = isBare ? { kind: "optional", value: given } : given;
  if (fact.kind && fact.kind !== (value instanceof Tensor ? "tensor" : value.kind))
    refuse(port, "type", describeValue(value));
  if (!(value instanceof Tensor)) {
    const items =
      value.kind === "sequence" ? value.items : value.kind === "optional" && value.value ? [value.value] : [];
    for (const item of items) checked({ name, fact: fact.element ?? {} }, item);
    return value.kind === "sequence" ? { ...value, dtype: fact.element?.dtype ?? value.dtype } : value;
  }
  if (fact.dtype && fact.dtype !== value.dtype) refuse(port, "type", describeValue(value));
  if (!hasShape(fact, value)) refuse(port, "shape", describeValue(value));
  return value;
}

/** Says which feed has no input, or which inputs have no feed. */
function refuseNames(inputs: readonly SessionPort[], given: readonly string[]): never {
  const names = inputs.map(({ name }) => name);
  const stray = given.find((name) => !names.includes(name));
  if (stray !== undefined)
    throw new InputError(`the model has no input ${quote(stray)}; it has ${names.map(quote).join(", ") || "none"}`);
  const missing = inputs.filter(({ name, optional }) => !optional && !given.includes(name));
  const wanted = missing.map(({ name, fact }) => `${quote(name)} (${Fact.format(fact)})`);
  throw new InputError(`no value was given for the input${missing.length > 1 ? "s" : ""} ${wanted.join(", ")}`);
}

/** The feeds in the order of the inputs. */
export function arrangeFeeds(inputs: readonly SessionPort[], feeds: Feeds): InputValues {
  const values = new Array<Value | undefined>(inputs.length).fill(undefined);
  const record = feeds as Readonly<Record<string, Value>>;
  let unmatched = feeds instanceof Map ? feeds.size : Object.keys(feeds).length;
  let isComplete = true;
  for (let slot = 0; slot < inputs.length; slot++) {
    const { name, optional = false } = inputs[slot];
    if (feeds instanceof Map ? feeds.has(name) : Object.hasOwn(feeds, name)) {
      const given = feeds instanceof Map ? feeds.get(name) : record[name];
      values[slot] = checked(inputs[slot], asValue(inputs[slot], given));
      unmatched--;
    } else isComplete &&= optional;
  }
  if (unmatched > 0 || !isComplete) refuseNames(inputs, feeds instanceof Map ? [...feeds.keys()] : Object.keys(feeds));
  return values;
}
