/** Look-ups over a model's nodes and tensors, those of its bodies included. */
import type { GraphData, ModelData, NodeData, NodeId, TensorData, TensorId } from "../../protocol.ts";

export function append<K, V>(lists: Map<K, V[]>, key: K, value: V): void {
  const list = lists.get(key);
  if (list) list.push(value);
  else lists.set(key, [value]);
}

/** The tensors that a node or its bodies read. */
export const readsOf = (node: NodeData): TensorId[] => [
  ...node.inputs.filter((tensor) => tensor !== null),
  ...(node.captures ?? []),
];

/** The inputs of a function stand for tensors of its caller, unlike those of other bodies. */
export const isCall = ({ bodies = [] }: NodeData): boolean =>
  bodies.some(({ nodes }) => nodes.some(({ role, outer }) => role === "input" && outer !== undefined));

export class ModelIndex {
  readonly nodes = new Map<NodeId, NodeData>();
  readonly tensors = new Map<TensorId, TensorData>();
  /** The node whose body holds each node that is in one. */
  readonly #owners = new Map<NodeData, NodeData>();
  readonly #producers = new Map<TensorId, NodeData>();
  readonly #readers = new Map<TensorId, NodeData[]>();

  constructor(readonly model: ModelData) {
    this.#add(model.graph);
  }

  #add(graph: GraphData, owner?: NodeData): void {
    for (const node of graph.nodes) {
      this.nodes.set(node.id, node);
      if (owner) this.#owners.set(node, owner);
      for (const output of node.outputs) {
        this.tensors.set(output.id, output);
        this.#producers.set(output.id, node);
      }
      for (const tensor of new Set(readsOf(node))) append(this.#readers, tensor, node);
      for (const body of node.bodies ?? []) this.#add(body, node);
    }
  }

  producer(tensor: TensorId): NodeData | undefined {
    return this.#producers.get(tensor);
  }

  /** The node that gives a tensor, in the graphs around a body if that is where it comes from. */
  origin(tensor: TensorId): NodeData | undefined {
    let node = this.producer(tensor);
    while (node?.outer) node = this.producer(node.outer);
    return node;
  }

  /** The outermost call of a function that a node is in. */
  callAround(node: NodeData): NodeData | undefined {
    let call: NodeData | undefined;
    for (let owner = this.#owners.get(node); owner; owner = this.#owners.get(owner)) if (isCall(owner)) call = owner;
    return call;
  }

  readers(tensor: TensorId): readonly NodeData[] {
    return this.#readers.get(tensor) ?? [];
  }

  /** The weight that a tensor is, if it is one. An input with a default counts, as old files list all weights so. */
  weight(tensor: TensorId): NodeData | undefined {
    const node = this.origin(tensor);
    return node?.role === "weight" || (node?.role === "input" && node.hasWeight) ? node : undefined;
  }
}
