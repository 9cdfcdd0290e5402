/** A graph as plain data, with all that running it needs. A plan holds a graph for each node that is interpreted. */
import { InletId, OutletId } from "../graph/ids.ts";
import type { Model, ModelOptions, Port } from "../graph/model.ts";
import type { Node, Outlet } from "../graph/node.ts";

type OutletData = readonly [node: number, slot: number];

type PortData = Omit<Port, "outlet"> & { readonly outlet: OutletData };

interface NodeData extends Pick<Node, "name" | "op" | "notes"> {
  readonly inputs: readonly (OutletData | undefined)[];
  readonly captures: readonly OutletData[];
  readonly outputs: readonly Pick<Outlet, "name" | "fact" | "given" | "declared">[];
}

export interface GraphData extends Pick<Model, "name" | "irVersion" | "opsets" | "functions" | "contradiction"> {
  readonly nodes: readonly NodeData[];
  readonly inputs: readonly PortData[];
  readonly outputs: readonly PortData[];
}

export function graphData(model: Model): GraphData {
  const { name, irVersion, opsets, functions, contradiction } = model;
  const places = new Map(model.nodes.map(({ id }, place) => [id, place]));
  const outletData = ({ node, slot }: OutletId): OutletData => [places.get(node) as number, slot];
  const portData = (port: Port) => ({ ...port, outlet: outletData(port.outlet) });
  const nodes = model.nodes.map((node) => ({
    name: node.name,
    op: node.op,
    notes: node.notes,
    inputs: node.inputs.map((source) => source && outletData(source)),
    captures: node.captures.map(outletData),
    outputs: node.outputs.map(({ name, fact, given, declared }) => ({ name, fact, given, declared })),
  }));
  const ports = { inputs: model.inputs.map(portData), outputs: model.outputs.map(portData) };
  return { name, irVersion, opsets, functions, contradiction, nodes, ...ports };
}

export type CreateModel = (options: ModelOptions) => Model;

export function graphFrom({ name, irVersion, opsets, nodes, ...rest }: GraphData, createModel: CreateModel): Model {
  const model = createModel({ name, irVersion, opsets });
  const outletOf = (data: OutletData) => OutletId.of(...data);
  const portOf = (port: PortData) => ({ ...port, outlet: outletOf(port.outlet) });
  for (const { name, op, notes, outputs } of nodes) {
    const names = outputs.map((output) => output.name);
    const node = model.addNode(name, op, [], names);
    node.notes = notes;
    for (const [slot, output] of outputs.entries()) Object.assign(node.outputs[slot], output);
  }
  for (const [id, { inputs, captures }] of nodes.entries()) {
    for (const [slot, source] of inputs.entries()) model.addEdge(source && outletOf(source), InletId.of(id, slot));
    model.setCaptures(model.node(id), captures.map(outletOf));
  }
  model.functions = rest.functions;
  model.contradiction = rest.contradiction;
  model.inputs = rest.inputs.map(portOf);
  model.outputs = rest.outputs.map(portOf);
  return model;
}
