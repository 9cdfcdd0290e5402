/** Holds what a caller feeds against what the model declares. */
import { InputError, quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";

export type Feeds = Readonly<Record<string, Value>> | ReadonlyMap<string, Value>;

/** Values by the position of the input. One that is not given is `undefined`. */
export type Inputs = readonly (Value | undefined)[];

export interface SessionPort {
  readonly name: string;
  readonly fact: Fact;
  /** Each axis by the file's own size or name, else by its known size, else "". */
  readonly declaredShape?: readonly (number | string)[];
  /** For an input: it has a default, or no output needs it. */
  readonly optional?: boolean;
}

const KINDS = ["sequence", "optional", "map"];

function checked({ name, fact }: SessionPort, given: Value): Value {
  const refuse = (what: string, is: string): never => {
    throw new InputError(
      `input ${quote(name)} has the wrong ${what}: it is ${is}, but the model needs ${Fact.format(fact)}`,
    );
  };
  if (!(given instanceof Tensor || KINDS.includes(given?.kind))) refuse("type", "not a Tensor of tgc");
  const isBare = fact.kind === "optional" && (given instanceof Tensor || given.kind !== "optional");
  const value: Value = isBare ? { kind: "optional", value: given } : given;
  if (fact.kind && fact.kind !== (value instanceof Tensor ? "tensor" : value.kind))
    refuse("type", describeValue(value));
  if (!(value instanceof Tensor)) {
    const items =
      value.kind === "sequence" ? value.items : value.kind === "optional" && value.value ? [value.value] : [];
    for (const item of items) checked({ name, fact: fact.element ?? {} }, item);
    return value.kind === "sequence" ? { ...value, dtype: fact.element?.dtype ?? value.dtype } : value;
  }
  if (fact.dtype && fact.dtype !== value.dtype) refuse("type", describeValue(value));
  const { shape = value.shape } = fact;
  if (shape.length !== value.rank || shape.some((dim, axis) => typeof dim === "number" && dim !== value.shape[axis])) {
    refuse("shape", describeValue(value));
  }
  return value;
}

/** The feeds in the order of the inputs. */
export function arrangeFeeds(inputs: readonly SessionPort[], feeds: Feeds): Inputs {
  const given: ReadonlyMap<string, Value> = feeds instanceof Map ? feeds : new Map(Object.entries(feeds));
  const values = inputs.map((port) =>
    given.has(port.name) ? checked(port, given.get(port.name) as Value) : undefined,
  );
  if (given.size > values.filter(Boolean).length) {
    const names = inputs.map(({ name }) => name);
    const stray = [...given.keys()].find((name) => !names.includes(name)) as string;
    throw new InputError(`the model has no input ${quote(stray)}; it has ${names.map(quote).join(", ") || "none"}`);
  }
  const missing = inputs.filter(({ optional }, slot) => !optional && !values[slot]);
  if (missing.length > 0) {
    const wanted = missing.map(({ name, fact }) => `${quote(name)} (${Fact.format(fact)})`);
    throw new InputError(`no value was given for the input${missing.length > 1 ? "s" : ""} ${wanted.join(", ")}`);
  }
  return values;
}
