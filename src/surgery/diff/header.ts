/** What two models say of themselves, apart from their nodes and weights. */
import { quote } from "../../errors.ts";
import { formatType } from "../../formats/json/type-text.ts";
import { typeOfFact } from "../../graph/declared.ts";
import type { LocalFunction, Model, Port } from "../../graph/model.ts";
import { graphsOf, isOp, isStructural, storedValue } from "../../graph/op.ts";
import { comparable, isAlike } from "../../verify/differences.ts";
import { byPosition, type PortPairing } from "../../verify/match.ts";
import { describeAttribute } from "./describe.ts";
import { type Change, changeOf } from "./result.ts";

type Properties = ReadonlyMap<string, string | undefined>;

const changesBetween = (ours: Properties, theirs: Properties): Change[] =>
  [...new Set([...ours.keys(), ...theirs.keys()])].flatMap((what) => changeOf(what, ours.get(what), theirs.get(what)));

/** Callers know ports by name. Those that are left over are taken, in their order, to have been renamed. */
export const pairPublicPorts: PortPairing = (ours, theirs) => {
  const byName = new Map(theirs.map((port) => [port.name, port]));
  const ourNames = new Set(ours.map(({ name }) => name));
  const lost = ours.filter(({ name }) => !byName.has(name));
  const gained = theirs.filter(({ name }) => !ourNames.has(name));
  const renamed = new Map(byPosition(lost, gained));
  return ours.flatMap((port): [Port, Port][] => {
    const other = byName.get(port.name) ?? renamed.get(port);
    return other ? [[port, other]] : [];
  });
};

function portChanges(side: "input" | "output", a: Model, b: Model): Change[] {
  const [ours, theirs] = [a, b].map((model) => model[`${side}s`]);
  const typeOf = (model: Model, { type, outlet }: Port) => {
    const hasDefault = side === "input" && storedValue(model.node(outlet.node).op);
    return formatType(type ?? typeOfFact(model.fact(outlet))) + (hasDefault ? " with a default" : "");
  };
  const title = ({ name }: Port) => `${side} ${quote(name)}`;
  const pairs = pairPublicPorts(ours, theirs);
  const [ourPaired, theirPaired] = [0, 1].map((index) => new Set(pairs.map((pair) => pair[index].name)));
  const kept = theirs.filter(({ name }) => theirPaired.has(name));
  const listOf = (ports: readonly Port[]) => ports.map(({ name }) => quote(name)).join(", ");
  return [
    ...pairs.flatMap(([x, y]) => [
      ...changeOf(`name of ${title(x)}`, quote(x.name), quote(y.name)),
      ...changeOf(title(x), typeOf(a, x), typeOf(b, y)),
    ]),
    ...ours.filter(({ name }) => !ourPaired.has(name)).map((port) => ({ what: title(port), before: typeOf(a, port) })),
    ...theirs
      .filter(({ name }) => !theirPaired.has(name))
      .map((port) => ({ what: title(port), after: typeOf(b, port) })),
    ...changeOf(`order of the ${side}s`, listOf(pairs.map(([, port]) => port)), listOf(kept)),
  ];
}

export const interfaceChanges = (a: Model, b: Model): Change[] => [
  ...portChanges("input", a, b),
  ...portChanges("output", a, b),
];

const opsetsOf = ({ opsets }: Model): Properties =>
  new Map([...opsets].map(([domain, version]) => [`opset ${domain || "ai.onnx"}`, `${version}`]));

export const opsetChanges = (a: Model, b: Model): Change[] => [
  ...changeOf("IR version", `${a.irVersion}`, `${b.irVersion}`),
  ...changesBetween(opsetsOf(a), opsetsOf(b)),
];

function metadataOf({ properties, notes: graphNotes }: Model): Properties {
  const { producerName, producerVersion, domain, modelVersion, notes } = properties;
  const fields = {
    producer: [producerName, producerVersion].filter(Boolean).join(" "),
    domain,
    "model version": modelVersion ? `${modelVersion}` : "",
    "doc string": notes?.doc,
    "doc string of the graph": graphNotes?.doc,
  };
  return new Map([
    ...Object.entries(fields).flatMap(([what, text]) => (text ? [[what, quote(text)] as const] : [])),
    ...(notes?.metadata ?? []).map(([key, value]) => [`key ${quote(key)}`, quote(value)] as const),
    ...(graphNotes?.metadata ?? []).map(([key, value]) => [`key ${quote(key)} of the graph`, quote(value)] as const),
  ]);
}

export const metadataChanges = (a: Model, b: Model): Change[] => changesBetween(metadataOf(a), metadataOf(b));

function storageOf(model: Model): Properties {
  const ops = graphsOf(model).flatMap(({ nodes }) => nodes.map(({ op }) => op));
  return new Map([
    ["initializers", `${ops.filter((op) => isStructural(op) && storedValue(op)).length}`],
    ["Constant nodes", `${ops.filter((op) => isOp(op, "Constant")).length}`],
  ]);
}

export const storageChanges = (a: Model, b: Model): Change[] => changesBetween(storageOf(a), storageOf(b));

export const describeFunction = ({ body }: LocalFunction): string =>
  `(${body.inputs.map(({ name }) => name).join(", ")}) → (${body.outputs.map(({ name }) => name).join(", ")})`;

/** The graphs that an attribute of a function has as its default. */
export function defaultGraphs(local: LocalFunction, name: string): readonly Model[] {
  const fallback = local.attributes.get(name);
  return fallback?.kind === "graph" ? [fallback.value] : fallback?.kind === "graphs" ? fallback.value : [];
}

const describePorts = ({ inputs, outputs }: Model) =>
  `a graph of ${inputs.length} inputs and ${outputs.length} outputs`;

/** Of two functions of one name. Their parameters go by position, so only the number of those matters. */
export function signatureChanges(a: LocalFunction, b: LocalFunction): Change[] {
  const attributes = [...new Set([...a.attributes.keys(), ...b.attributes.keys()])].flatMap((name) => {
    const [before, after] = [a, b].map((local) => {
      const fallback = local.attributes.get(name);
      const value = fallback && comparable(fallback);
      const text =
        describeAttribute(value) ?? (defaultGraphs(local, name).map(describePorts).join(", ") || "no default");
      return local.attributes.has(name) ? { value, text } : undefined;
    });
    return isAlike(before, after) ? [] : [{ what: `attribute ${name}`, before: before?.text, after: after?.text }];
  });
  return [
    ...changeOf("inputs", `${a.body.inputs.length}`, `${b.body.inputs.length}`),
    ...changeOf("outputs", `${a.body.outputs.length}`, `${b.body.outputs.length}`),
    ...attributes,
    ...changesBetween(opsetsOf(a.body), opsetsOf(b.body)),
  ];
}
