/** A model as a tree of boxes. */
import type { GraphData, ModelData, NodeData, NodeId, TensorId } from "../../protocol.ts";
import { adopt, ancestorsOf, type Box, descendantsOf, type Link, membersOf } from "./box.ts";
import { groupOps, groupPorts, MAX_LEVEL } from "./grouping.ts";
import { append, ModelIndex, readsOf } from "./model-index.ts";

/** An overview with fewer boxes than this says too little, so its largest groups start open. */
const MIN_OVERVIEW = 10;

export class Outline {
  readonly index: ModelIndex;
  readonly root: Box;
  readonly boxes: ReadonlyMap<string, Box>;
  /** The boxes of the graphs' outputs, by the tensors that they give out. */
  readonly outputs = new Map<TensorId, Box[]>();

  constructor(readonly model: ModelData) {
    this.index = new ModelIndex(model);
    this.root = adopt({ key: "model", kind: "body", title: model.file, ...this.#contents(model.graph, "") });
    this.boxes = new Map(descendantsOf(this.root).map((box) => [box.key, box]));
    const sections = [...this.boxes.values()].filter(({ kind }) => kind === "section");
    // The sections of one level get consecutive numbers.
    sections.sort((a, b) => ancestorsOf(a).length - ancestorsOf(b).length);
    for (const [place, section] of sections.entries()) section.shortName = `section ${place + 1}`;
  }

  #contents(graph: GraphData, path: string): Pick<Box, "children" | "links"> {
    const { index } = this;
    const results = new Set(graph.outputs.map(({ tensor }) => tensor));
    const liesInReaders = ({ outputs }: NodeData) =>
      outputs.length > 0 &&
      outputs.every(({ id }) => index.weight(id) && index.readers(id).length > 0 && !results.has(id));
    const boxes = new Map(graph.nodes.filter((node) => !liesInReaders(node)).map((node) => [node, this.#box(node)]));
    const outputs = graph.outputs.map(({ name, tensor }, slot) => {
      const box: Box = { key: `output ${path}${slot}`, kind: "output", title: name, tensor, children: [] };
      append(this.outputs, tensor, box);
      return box;
    });

    const links: Link[] = [];
    function link(tensor: TensorId, to: Box): void {
      const producer = index.producer(tensor);
      const from = producer && boxes.get(producer);
      if (from) links.push({ tensor, from, to });
    }
    for (const [node, box] of boxes) for (const tensor of new Set(readsOf(node))) link(tensor, box);
    for (const [slot, box] of outputs.entries()) link(graph.outputs[slot].tensor, box);

    const ofKind = (...kinds: Box["kind"][]) => [...boxes.values()].filter(({ kind }) => kinds.includes(kind));
    const children = [
      ...groupPorts(ofKind("input", "capture"), "inputs"),
      ...groupPorts(ofKind("weight"), "weights"),
      ...groupOps(ofKind("op", "unreadable"), index),
      ...groupPorts(outputs, "outputs"),
    ];
    return { children, links };
  }

  #box(node: NodeData): Box {
    const { id, role, bodies = [] } = node;
    const box = { key: id, kind: role, title: role === "op" || role === "unreadable" ? node.op : node.name, node };
    const contents = bodies.map((body, at) => this.#contents(body, `${id} ${at} `));
    if (contents.length === 1) return adopt({ ...box, ...contents[0] });
    const children = bodies.map(({ name }, at) =>
      adopt({ key: `body ${id} ${at}`, kind: "body", title: name, ...contents[at] }),
    );
    return adopt({ ...box, children, links: [] });
  }

  /** The box that shows a node. A weight lies in the box of its first reader. */
  boxOf(id: NodeId): Box | undefined {
    const node = this.index.nodes.get(id);
    const reader = node?.outputs.flatMap((output) => this.index.readers(output.id))[0];
    return this.boxes.get(id) ?? (reader && this.boxes.get(reader.id));
  }

  /** The boxes that start open: enough for an overview that says something, and the branches of each If. */
  firstOpen(): Set<Box> {
    const open = new Set([...this.boxes.values()].filter(({ kind }) => kind === "body"));
    const sizeOf = (box: Box) => membersOf(box).filter(({ kind }) => kind === "op").length;
    const total = sizeOf(this.root);
    let shown = this.root.children;
    for (;;) {
      const [largest] = shown
        .filter(({ kind }) => kind === "scope" || kind === "section")
        .sort((a, b) => sizeOf(b) - sizeOf(a));
      if (!largest) return open;
      const isNeeded = shown.length < MIN_OVERVIEW || sizeOf(largest) > 0.6 * total;
      if (!isNeeded || shown.length + largest.children.length > 1.5 * MAX_LEVEL) return open;
      open.add(largest);
      shown = shown.flatMap((box) => (box === largest ? box.children : [box]));
    }
  }
}
