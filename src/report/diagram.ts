/** An analysed graph as boxes and arrows, before any layout. */
import { InputError, quote } from "../errors.ts";
import type { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { captureSlot, isOp, isStructural, opName, storedValue } from "../graph/op.ts";
import { didYouMean } from "../suggest.ts";
import { formatCount } from "./text.ts";

/** The body of an If, a Loop or a Scan. */
export interface Cluster {
  readonly title: string;
  readonly parent?: Cluster;
}

export interface Box {
  /** `rest` stands for neighbours that were left out. */
  readonly kind: "port" | "op" | "unsupported" | "rest";
  readonly title: string;
  /** The node's name, then those of its tensors. */
  readonly names: readonly string[];
  /** The constants that it reads. Boxes of their own would crowd out the rest. */
  readonly constants: readonly Fact[];
  readonly cluster?: Cluster;
  /** The node that it shows. The box of an output has none. */
  readonly node?: Node;
}

export interface Arrow {
  readonly from: Box;
  readonly to: Box;
  /** An arrow without one is no tensor's: it ties a body to its node, say. */
  readonly fact?: Fact;
}

export interface Diagram {
  /** Every arrow runs from an earlier box to a later one. */
  readonly boxes: Box[];
  readonly arrows: Arrow[];
  readonly focus?: Box;
}

/** A constant has no box. */
interface ArrowSource {
  readonly box?: Box;
  readonly fact: Fact;
}

const isConstant = ({ op }: Node) => storedValue(op) !== undefined || isOp(op, "Constant");

/** Gives the boxes of the graph's outputs. */
function addGraph(diagram: Diagram, model: Model, captures: readonly ArrowSource[], cluster?: Cluster): Box[] {
  const boxes = new Map<Node, Box>();
  const inputNames = new Map(model.inputs.map(({ outlet, name }) => [outlet, name]));

  function sourceOf(outlet: OutletId): ArrowSource {
    const node = model.node(outlet.node);
    const slot = captureSlot(node.op);
    return slot === undefined ? { box: boxes.get(node), fact: model.fact(outlet) } : captures[slot];
  }

  function add(kind: Box["kind"], title: string, names: string[], outlets: readonly OutletId[], node?: Node): Box {
    const sources = outlets.map(sourceOf);
    const constants = sources.filter(({ box }) => !box).map(({ fact }) => fact);
    const to = { kind, title, names, constants, cluster, node };
    diagram.boxes.push(to);
    for (const { box: from, fact } of sources) if (from) diagram.arrows.push({ from, to, fact });
    return to;
  }

  function addBodies(node: Node): Box[] {
    return [...node.op.attributes].flatMap(([name, { kind, value }]) =>
      (kind === "graph" ? [value] : kind === "graphs" ? value : []).flatMap((body) => {
        const title = `${name} of ${opName(node.op)}${body.contradiction === undefined ? "" : ", never taken"}`;
        return addGraph(diagram, body, node.captures.map(sourceOf), { title, parent: cluster });
      }),
    );
  }

  for (const node of model.order("all")) {
    if (isConstant(node) || isStructural(node.op, "Capture")) continue;
    const names = [node.label, ...node.outputs.flatMap(({ name }) => name ?? [])];
    if (isStructural(node.op, "Input")) {
      const name = inputNames.get(node.output()) ?? node.label;
      // Every Loop's body takes a count and a condition, though few read them.
      if (!cluster || model.isRead(node.output())) boxes.set(node, add("port", name, [name], [], node));
      continue;
    }
    const results = addBodies(node);
    const inputs = node.inputs.filter((outlet) => outlet !== undefined);
    const to = add(node.unsupported === undefined ? "op" : "unsupported", opName(node.op), names, inputs, node);
    for (const from of results) diagram.arrows.push({ from, to });
    boxes.set(node, to);
  }
  return model.outputs.map(({ name, outlet }) => add("port", name, [name], [outlet]));
}

export function diagramOf(model: Model): Diagram {
  const diagram: Diagram = { boxes: [], arrows: [] };
  addGraph(diagram, model, []);
  return diagram;
}

/** As many boxes as can be taken in at once. */
const NEIGHBOURHOOD = 24;

function findBox({ boxes }: Diagram, name: string, hint: string): Box {
  const found = boxes.find(({ names }) => names[0] === name) ?? boxes.find(({ names }) => names.includes(name));
  if (found) return found;
  const advice = didYouMean(name, new Set(boxes.flatMap(({ names }) => names))) || hint;
  throw new InputError(`the graph has no node, input or computed tensor named ${quote(name)}${advice}`);
}

/** The boxes nearest to a node, which a tensor's name may stand for. `hint` ends the error for an unknown name. */
export function neighbourhood(diagram: Diagram, name: string, hint = ""): Diagram {
  const focus = findBox(diagram, name, hint);
  const arrowsAt = new Map(diagram.boxes.map((box): [Box, Arrow[]] => [box, []]));
  for (const arrow of diagram.arrows) for (const end of [arrow.from, arrow.to]) arrowsAt.get(end)?.push(arrow);
  const near = new Set([focus]);
  for (const box of near) {
    const others = (arrowsAt.get(box) ?? []).map(({ from, to }) => (from === box ? to : from));
    // A mask that every layer reads would fill the picture with layers that have nothing else in common.
    const fresh = new Set(others.filter((other) => !near.has(other)));
    if (box !== focus && near.size + fresh.size > NEIGHBOURHOOD) continue;
    for (const other of fresh) if (near.size < 2 * NEIGHBOURHOOD) near.add(other);
  }

  const part: Diagram = { boxes: [], arrows: [], focus };
  for (const box of diagram.boxes.filter((candidate) => near.has(candidate))) {
    const arrows = arrowsAt.get(box) ?? [];
    const addRest = (end: "from" | "to") => {
      const cut = arrows.filter((arrow) => !near.has(arrow[end]));
      if (cut.length === 0) return;
      const title = cut.length === 1 ? cut[0][end].title : `${formatCount(cut.length)} more`;
      const names = cut.length === 1 ? cut[0][end].names : [];
      const rest: Box = { kind: "rest", title, names, constants: [], cluster: box.cluster };
      part.boxes.push(rest);
      part.arrows.push({ from: box, to: box, fact: cut.length === 1 ? cut[0].fact : undefined, [end]: rest });
    };
    addRest("from");
    part.boxes.push(box);
    for (const arrow of arrows) if (arrow.to === box && near.has(arrow.from)) part.arrows.push(arrow);
    addRest("to");
  }
  return part;
}

/** With this many arrows side by side, each takes twice as long to place. Found by timing exported models. */
const CROWDED = 100;

/** What layout takes time for: each box, and each row of boxes that each arrow passes, the more so in a crowded row. */
export function extentOf({ boxes, arrows }: Diagram): number {
  const places = new Map(boxes.map((box, place) => [box, place]));
  const rows = new Map<Box, number>();
  const rowOf = (box: Box) => rows.get(box) ?? 0;
  for (const { from, to } of arrows.toSorted((a, b) => (places.get(a.to) ?? 0) - (places.get(b.to) ?? 0))) {
    rows.set(to, Math.max(rowOf(to), rowOf(from) + 1));
  }
  const startsLessEnds = new Int32Array(boxes.length);
  for (const { from, to } of arrows) {
    startsLessEnds[rowOf(from)]++;
    startsLessEnds[rowOf(to)]--;
  }
  let extent = boxes.length;
  let passing = 0;
  for (const change of startsLessEnds) {
    passing += change;
    extent += passing * (1 + passing / CROWDED);
  }
  return extent;
}
