/** The edges among the children of one box, which is what one layout is made of. */
import type { Box, Link } from "./box.ts";
import { append } from "./model-index.ts";

/** Where links enter or leave a group. */
export interface Gate {
  readonly kind: "entry" | "exit";
  readonly links: readonly Link[];
  /** The box at the other end, outside the group. */
  readonly far: Box;
  /** No line leads here from outside, so the gate is shown as a tag with the name of `far`. */
  isTag: boolean;
}

export type End = Box | Gate;

export const isGate = (end: End): end is Gate => "far" in end;

/** All the links between two ends. */
export interface Edge {
  readonly from: End;
  readonly to: End;
  readonly links: Link[];
  /** It is one of so many at one of its ends that its boxes name each other instead of being joined by a line. */
  isHidden: boolean;
  /** The gates by which it leaves `from` and enters `to`, where those are groups. */
  exit?: Gate;
  entry?: Gate;
}

export interface Level {
  readonly gates: readonly Gate[];
  readonly edges: readonly Edge[];
}

/** What a group inherits from the level around it. */
interface Share {
  readonly links: Link[];
  readonly gates: Gate[];
}

/** With more edges than this out of one box, only the shortest are drawn. */
const MAX_FAN_OUT = 5;
const MAX_FAN_IN = 10;
const MAX_AT_PORTS = 2;

const levels = new WeakMap<Box, Level>();
const shares = new WeakMap<Box, Share>();

/** Whether links from outside go on to boxes within. Those to a node with bodies end at the node. */
const hasGates = ({ kind }: Box) => kind === "scope" || kind === "section" || kind === "side";

export function levelOf(box: Box): Level {
  let level = levels.get(box);
  if (!level) {
    if (box.parent) levelOf(box.parent);
    level = connect(box, shares.get(box) ?? { links: [...(box.links ?? [])], gates: [] });
    levels.set(box, level);
  }
  return level;
}

function connect(box: Box, { links, gates }: Share): Level {
  for (const child of box.children) if (hasGates(child)) shares.set(child, { links: [], gates: [] });
  function childWith(member: Box): Box {
    let child = member;
    while (child.parent && child.parent !== box) child = child.parent;
    return child;
  }

  const edges: Edge[] = [];
  const byEnds = new Map<End, Map<End, Edge>>();
  function add(from: End, to: End, link: Link): void {
    const fromHere = byEnds.get(from) ?? new Map<End, Edge>();
    byEnds.set(from, fromHere);
    let edge = fromHere.get(to);
    if (!edge) {
      edge = { from, to, links: [], isHidden: false };
      fromHere.set(to, edge);
      edges.push(edge);
    }
    edge.links.push(link);
  }
  for (const link of links) {
    const from = childWith(link.from);
    const to = childWith(link.to);
    if (from === to) shares.get(from)?.links.push(link);
    else add(from, to, link);
  }
  for (const gate of gates) {
    for (const link of gate.links) {
      if (gate.kind === "entry") add(gate, childWith(link.to), link);
      else add(childWith(link.from), gate, link);
    }
  }
  hideCrowds(box.children, edges);
  addGates(edges);
  return { gates, edges };
}

/** Hides the long edges of a box that very many read, such as a mask, or that reads very many. */
function hideCrowds(children: readonly Box[], edges: readonly Edge[]): void {
  const incoming = new Map<End, Edge[]>();
  const outgoing = new Map<End, Edge[]>();
  for (const edge of edges) {
    append(incoming, edge.to, edge);
    append(outgoing, edge.from, edge);
  }
  const rows = new Map<End, number>();
  const rowOf = (end: End) => rows.get(end) ?? (isGate(end) && end.kind === "exit" ? children.length + 1 : 0);
  for (const child of children) {
    const above = (incoming.get(child) ?? []).map(({ from }) => rowOf(from) + 1);
    rows.set(child, Math.max(0, ...above));
  }
  const length = ({ from, to }: Edge) => Math.abs(rowOf(to) - rowOf(from));
  function thin(crowd: readonly Edge[], limit: number): void {
    if (crowd.length <= limit) return;
    const shortest = Math.min(...crowd.map(length));
    for (const edge of crowd) if (length(edge) > shortest) edge.isHidden = true;
  }
  for (const [from, crowd] of outgoing) {
    const inward = crowd.filter(({ to }) => !isGate(to));
    thin(inward, boxAt(from).kind === "ports" ? MAX_AT_PORTS : MAX_FAN_OUT);
  }
  for (const [to, crowd] of incoming) {
    const drawn = crowd.filter(({ isHidden }) => !isHidden);
    thin(drawn, boxAt(to).kind === "ports" ? MAX_AT_PORTS : MAX_FAN_IN);
  }
}

export const boxAt = (end: End): Box => (isGate(end) ? end.far : end);

/** Gives each group an entry for each edge into it, and an exit for each set of tensors that leaves it. */
function addGates(edges: readonly Edge[]): void {
  const exits = new Map<string, Gate>();
  for (const edge of edges) {
    const { from, to, links, isHidden } = edge;
    if (!isGate(to) && hasGates(to)) {
      edge.entry = { kind: "entry", links, far: boxAt(from), isTag: isHidden };
      shares.get(to)?.gates.push(edge.entry);
    }
    if (!isGate(from) && hasGates(from)) {
      const tensors = [...new Set(links.map(({ tensor }) => tensor))].sort().join(" ");
      edge.exit = exits.get(tensors);
      if (!edge.exit) {
        edge.exit = { kind: "exit", links, far: boxAt(to), isTag: true };
        exits.set(tensors, edge.exit);
        shares.get(from)?.gates.push(edge.exit);
      }
      edge.exit.isTag &&= isHidden;
    }
  }
}
