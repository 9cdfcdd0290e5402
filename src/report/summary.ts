/** An analysed model at a glance. */
import { countOps, countWeights } from "../../passes/census.ts";
import { printable } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { graphsOf, isOp, isStructural, opName, storedValue } from "../graph/op.ts";
import { factData } from "./facts.ts";
import { byFrequency, formatBytes, formatCount, plural, type Style, type TableCell, table, total } from "./text.ts";

interface PortSummary {
  readonly name: string;
  readonly fact: Fact;
  /** For an input that has a default. */
  readonly optional?: true;
}

export interface Summary {
  readonly name: string;
  readonly producer: string | null;
  readonly irVersion: number;
  readonly opsets: ReadonlyMap<string, number>;
  readonly domain: string | null;
  /** As text, since it may be beyond the safe integers. */
  readonly modelVersion: string | null;
  readonly doc: string | null;
  /** The entries of the model and of its top-level graph. The model's win. */
  readonly metadata: ReadonlyMap<string, string>;
  readonly inputs: readonly PortSummary[];
  readonly outputs: readonly PortSummary[];
  readonly nodes: number;
  readonly ops: ReadonlyMap<string, number>;
  readonly weights: { readonly tensors: number; readonly elements: number; readonly bytes: number };
  /** Of the tensors that the top-level graph computes, how many have a known type and shape. */
  readonly tensors: { readonly resolved: number; readonly total: number };
  readonly unsupported: readonly { readonly op: string; readonly reason: string; readonly nodes: string[] }[];
}

/** Older exporters list every weight as an input. */
const MAX_OPTIONAL_INPUTS = 8;

/** Metadata may hold a whole vocabulary or list of labels. JSON has it in full. */
const MAX_METADATA_CHARACTERS = 100;

const nodesWithin = (model: Model): Node[] => graphsOf(model).flatMap(({ nodes }) => nodes);

function unsupportedOps(model: Model): Summary["unsupported"] {
  const groups = new Map<string, Summary["unsupported"][number]>();
  for (const { op, label, unsupported: reason } of nodesWithin(model)) {
    if (reason === undefined) continue;
    const key = `${opName(op)} ${reason}`;
    const group = groups.get(key) ?? { op: opName(op), reason, nodes: [] };
    group.nodes.push(label);
    groups.set(key, group);
  }
  return [...groups.values()];
}

export function summarise(model: Model): Summary {
  const port = ({ name, outlet }: Port): PortSummary => ({ name, fact: model.fact(outlet) });
  const input = (given: Port): PortSummary => ({
    ...port(given),
    optional: storedValue(model.node(given.outlet.node).op) && true,
  });
  const computed = model.nodes
    .filter(({ op }) => !isStructural(op) && !isOp(op, "Constant"))
    .flatMap(({ outputs }) => outputs.filter(({ name }) => name !== undefined));
  const { producerName, producerVersion, domain, modelVersion, notes } = model.properties;
  const ops = byFrequency(countOps(model));
  return {
    name: model.name,
    producer: [producerName, producerVersion].filter(Boolean).join(" ") || null,
    irVersion: model.irVersion,
    opsets: new Map([...model.opsets].map(([domain, version]) => [domain || "ai.onnx", version])),
    domain: domain || null,
    modelVersion: modelVersion ? String(modelVersion) : null,
    doc: notes?.doc || model.notes?.doc || null,
    metadata: new Map([...(model.notes?.metadata ?? []), ...(notes?.metadata ?? [])]),
    inputs: model.inputs.map(input),
    outputs: model.outputs.map(port),
    nodes: total(ops),
    ops,
    weights: countWeights(model),
    tensors: { resolved: computed.filter(({ fact }) => Fact.isComplete(fact)).length, total: computed.length },
    unsupported: unsupportedOps(model),
  };
}

export function summaryData(summary: Summary): object {
  const portData = ({ name, fact, optional }: PortSummary) => ({ name, ...factData(fact), optional });
  return { ...summary, inputs: summary.inputs.map(portData), outputs: summary.outputs.map(portData) };
}

function portLines(ports: readonly PortSummary[], style: Style): string[] {
  const optional = ports.filter((port) => port.optional);
  const hidden = new Set(optional.slice(MAX_OPTIONAL_INPUTS));
  const row = ({ name, fact, optional }: PortSummary): TableCell[] => [
    printable(name),
    Fact.format(fact),
    ...(optional ? [["has a default", style.dim] as const] : []),
  ];
  const rest = hidden.size > 0 ? [style.dim(`and ${formatCount(hidden.size)} more with a default`)] : [];
  return [...table(ports.filter((port) => !hidden.has(port)).map(row)), ...rest];
}

function metadataLines({ domain, modelVersion, doc, metadata }: Summary, style: Style): string[] {
  const fields = Object.entries({ domain, version: modelVersion, doc });
  const rows = [...fields, ...metadata].flatMap(([key, text]): TableCell[][] => {
    if (text === null) return [];
    const start = printable(text.slice(0, MAX_METADATA_CHARACTERS).replace(/\s+/g, " "));
    const rest = text.length > MAX_METADATA_CHARACTERS ? style.dim(`… (${plural(text.length, "character")})`) : "";
    return [[printable(key), start + rest]];
  });
  return table(rows);
}

export function formatSummary(summary: Summary, style: Style): string {
  const { name, producer, irVersion, opsets, weights, tensors, unsupported } = summary;
  const section = (title: string, lines: readonly string[]) =>
    lines.length > 0 ? ["", style.bold(title), ...lines.map((line) => `  ${line}`)] : [];
  // Rounded down, so that 100% means all.
  const share = tensors.total === 0 ? 100 : Math.floor((1000 * tensors.resolved) / tensors.total) / 10;
  const head = {
    Model: printable([name, producer && `from ${producer}`, `IR ${irVersion}`].filter(Boolean).join(", ")),
    Opsets: printable([...opsets].map((opset) => opset.join(" ")).join(", ")),
    Weights: `${plural(weights.elements, "value")} in ${plural(weights.tensors, "tensor")}, ${formatBytes(weights.bytes)}`,
    Facts: `${formatCount(tensors.resolved)} of ${plural(tensors.total, "tensor")} resolved (${share}%)`,
  };
  const counts = [...summary.ops].map(([op, count]) => [printable(op), formatCount(count)]);
  const refused = unsupported.map(({ op, reason, nodes }): TableCell[] => [
    [printable(op), style.red],
    plural(nodes.length, "node"),
    printable(reason),
  ]);
  return [
    ...table(Object.entries(head).map(([title, text]) => [[title, style.bold], text])),
    ...section("Metadata", metadataLines(summary, style)),
    ...section("Inputs", portLines(summary.inputs, style)),
    ...section("Outputs", portLines(summary.outputs, style)),
    ...section(`Nodes (${formatCount(summary.nodes)})`, table(counts, "lr")),
    ...section("Unsupported", table(refused)),
  ].join("\n");
}
