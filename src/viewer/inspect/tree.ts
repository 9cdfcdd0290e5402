/** A model's nodes with their ids, through bodies and into each call of a function. */
import { calledFunction } from "../../analysis/functions.ts";
import { Analysis } from "../../analysis/index.ts";
import { TRUSTED } from "../../analysis/premises.ts";
import { InputError, InvalidModelError, quote, TgcError } from "../../errors.ts";
import type { Notes } from "../../graph/declared.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { allGraphs } from "../../graph/op.ts";
import type { NodeId } from "../protocol.ts";

/** Nested calls can multiply a model's size, so only this many nodes of functions are listed. */
const MAX_CALLED_NODES = 100_000;

export interface TreeNode {
  readonly id: NodeId;
  readonly node: Node;
  readonly graph: TreeGraph;
  /** The nearest call of a function that it lies in. */
  readonly call?: TreeNode;
  readonly bodies: TreeGraph[];
  /** Why the function that it calls is not among its bodies. */
  whyClosed?: string;
}

export interface TreeGraph {
  readonly name: string;
  readonly model: Model;
  /** The node that holds or calls it. */
  readonly owner?: TreeNode;
  readonly isFunction: boolean;
  readonly nodes: TreeNode[];
}

/**
 * Gives each node a `notes` object of its own. Every copy of a node shares that object, so it tells which node a copy
 * came from, after cloning, compacting or inlining. The functions are copied first, as other models may share them.
 */
export function markNodes(model: Model): void {
  model.functions = model.functions.map((local) => ({ ...local, body: local.body.clone() }));
  for (const graph of allGraphs(model)) {
    for (const node of graph.nodes) node.notes = { ...node.notes };
  }
}

/** The id of a node of a graph, given the node's own id there. */
export function idIn(graph: TreeGraph, node: number): NodeId {
  return graph.owner ? `${graph.owner.id}.${graph.owner.bodies.indexOf(graph)}.${node}` : `${node}`;
}

export class Tree {
  readonly root: TreeGraph;
  /** Each comes after the node that it lies in. */
  readonly nodes = new Map<NodeId, TreeNode>();
  /** The errors of the nodes of functions, as they are called. */
  private readonly errors = new Map<Node, TgcError>();
  private readonly byMark = new Map<Notes | undefined, Map<TreeNode | undefined, TreeNode>>();

  /** The model must be analysed, and its nodes marked. */
  constructor(readonly model: Model) {
    const analysis = new Analysis(model.functions, { premises: TRUSTED, faults: this.errors });
    this.root = { name: model.name, model, isFunction: false, nodes: [] };
    const graphs = [this.root];
    let calledNodes = 0;
    for (const graph of graphs) {
      const call = graph.isFunction ? graph.owner : graph.owner?.call;
      for (const node of graph.model.order("all")) {
        const owner = this.add({ id: idIn(graph, node.id), node, graph, call, bodies: [] });
        const open = (name: string, body: Model, isFunction = false) =>
          owner.bodies.push({ name, model: body, owner, isFunction, nodes: [] });
        const callee = calledFunction(model.functions, node.op);
        if (!callee) {
          for (const [name, { kind, value }] of node.op.attributes) {
            if (kind === "graph") open(name, value);
            if (kind === "graphs") for (const [index, body] of value.entries()) open(`${name}[${index}]`, body);
          }
        } else if (calledNodes > MAX_CALLED_NODES) {
          owner.whyClosed = `the calls of this model have over ${MAX_CALLED_NODES} nodes in all`;
        } else {
          try {
            const body = analysis.expand(node, (outlet) => graph.model.fact(outlet))?.body;
            if (body) open(callee.name, body, true);
            calledNodes += body?.nextId ?? 0;
          } catch (error) {
            if (!(error instanceof TgcError)) throw error;
            owner.whyClosed = error.message;
          }
        }
        graphs.push(...owner.bodies);
      }
    }
  }

  get(id: NodeId): TreeNode {
    const found = this.nodes.get(id);
    if (!found) throw new InputError(`the model has no node with the id ${quote(String(id))}`);
    return found;
  }

  /** The node that `copy` came from. A function's nodes occur once for each call, so `call` says which is meant. */
  originalOf(copy: Node, call?: TreeNode): TreeNode | undefined {
    return this.byMark.get(copy.notes)?.get(call);
  }

  /** Each place at which a node of the model is listed: one, or for a node of a function one for each call. */
  placesOf(node: Node): TreeNode[] {
    return [...(this.byMark.get(node.notes)?.values() ?? [])];
  }

  /** How a node of a function contradicts the inputs of its call. */
  faultInCall(node: Node): string | undefined {
    const error = this.errors.get(node);
    return error instanceof InvalidModelError ? error.message : undefined;
  }

  private add(entry: TreeNode): TreeNode {
    const { id, node, graph, call } = entry;
    this.nodes.set(id, entry);
    graph.nodes.push(entry);
    this.byMark.set(node.notes, (this.byMark.get(node.notes) ?? new Map()).set(call, entry));
    return entry;
  }
}
