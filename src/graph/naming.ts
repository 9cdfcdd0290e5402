/**
 * Names what a patch adds. A node that takes the place of another takes its name. A tensor takes a name only together
 * with its value, as annotations and calibration tables refer to values by name.
 */
import type { Model } from "./model.ts";
import { Names } from "./names.ts";
import type { Node, Outlet } from "./node.ts";
import { bodiesOf, graphsOf, isStructural, opName } from "./op.ts";

/** How many nodes or tensors have each name. A name with the count 0 was in use, and can be inherited. */
type Counts = Map<string, number>;

function count(counts: Counts, name: string, change: number): void {
  counts.set(name, Math.max((counts.get(name) ?? 0) + change, 0));
}

const innerNodes = ({ op }: Node) => bodiesOf(op).flatMap((body) => graphsOf(body).flatMap(({ nodes }) => nodes));

/** The names that a model and its bodies have or have had, kept over a series of patches. */
export class NameBook {
  readonly nodes: Counts = new Map();
  readonly tensors: Counts = new Map();
  private readonly everUsed = new Names();
  /** For each name that was made up, the name from the model that it was made of. */
  private readonly stems = new Map<string, string>();

  /** Without a model it knows only the names that patches meet, and export settles any clash with the others. */
  constructor(model?: Model) {
    for (const graph of model ? graphsOf(model) : []) {
      for (const { name } of [...graph.inputs, ...graph.outputs]) this.everUsed.claim(name);
      for (const node of graph.nodes) this.enter(node, 1);
    }
  }

  /** Adds the names of a node and its tensors to the counts, or subtracts them. */
  enter({ name, op, outputs }: Node, change: 1 | -1): void {
    if (isStructural(op, "Capture")) return;
    if (!isStructural(op)) this.note(this.nodes, name, change);
    for (const outlet of outputs) if (outlet.name !== undefined) this.note(this.tensors, outlet.name, change);
  }

  note(counts: Counts, name: string, change: 1 | -1): void {
    this.everUsed.claim(name);
    count(counts, name, change);
  }

  isMadeUp(name: string): boolean {
    return this.stems.has(name);
  }

  /** A name that nothing has had. A name that was itself made up gives its own stem, so names do not grow. */
  derive(from: string, suffix = ""): string {
    const stem = this.stems.get(from) ?? from;
    const name = this.everUsed.fresh(stem + suffix);
    this.stems.set(name, stem);
    return name;
  }
}

/** A value whose readers a patch has moved to another. */
interface Move {
  readonly from: Outlet;
  readonly to: Outlet;
  readonly maker: Node;
}

/** A patch that has just been applied. */
export interface AppliedPatch {
  readonly model: Model;
  readonly added: readonly Node[];
  /** Each node that is gone, with the names of the tensors that it read. */
  readonly removed: ReadonlyMap<Node, readonly (string | undefined)[]>;
  readonly moves: readonly Move[];
  /** The added nodes whose names are provisional, each with the node that it is a copy of, if it is one. */
  readonly unnamed: ReadonlyMap<Node, Node | undefined>;
  /** What new nodes are named after, where none of them inherits a name. */
  readonly stem: string;
  /** Greater for a node that does more of the work. */
  importance(node: Node): number;
}

const isComputing = ({ op }: Node) => !isStructural(op);

/** Inputs and captures get their names from outside the graph. */
const isPort = ({ op }: Node) => isStructural(op, "Input") || isStructural(op, "Capture");

/** Pairs each new node with the removed one whose place it takes, if there is one. */
function predecessorsOf({ model, added, removed, moves, unnamed, importance }: AppliedPatch): Map<Node, Node> {
  const pairs = new Map<Node, Node>();
  const vacant = new Set([...removed.keys()].filter(isComputing));
  const waiting = new Set(added.filter((node) => unnamed.has(node) && !unnamed.get(node) && isComputing(node)));
  const pair = (node: Node, old: Node | undefined) => {
    if (!old || !vacant.delete(old)) return;
    pairs.set(node, old);
    waiting.delete(node);
  };
  const replaced = new Map(moves.toReversed().map(({ to, maker }) => [model.nodeAt(to.id.node), maker]));

  for (const node of added) pair(node, unnamed.get(node));
  for (const node of waiting) if (replaced.get(node)?.op.type === node.op.type) pair(node, replaced.get(node));
  // A removed node is listed before those that it read, so taking from the end keeps the order of a chain.
  const byType = new Map<string, Node[]>();
  for (const old of vacant) {
    const sameType = byType.get(opName(old.op)) ?? [];
    sameType.push(old);
    byType.set(opName(old.op), sameType);
  }
  for (const node of waiting) pair(node, byType.get(opName(node.op))?.pop());

  // The main node of a fusion: of equals, the one that gives the result.
  const results = new Set([...replaced].flat());
  const rank = (node: Node) => importance(node) + (results.has(node) ? 0.5 : 0);
  const mainOf = (nodes: Set<Node>): Node | undefined => [...nodes].sort((a, b) => rank(b) - rank(a))[0];
  const main = mainOf(waiting);
  const oldMain = mainOf(vacant);
  if (main && oldMain && importance(main) > 0 && importance(oldMain) > 0) pair(main, oldMain);
  for (const node of waiting) pair(node, replaced.get(node));
  return pairs;
}

function nameNodes(change: AppliedPatch, predecessors: ReadonlyMap<Node, Node>, book: NameBook): string {
  const heirs = [...predecessors].sort(([a], [b]) => change.importance(b) - change.importance(a));
  const stem = heirs[0]?.[1].name || change.stem;
  for (const node of change.added.filter(isComputing)) {
    const predecessor = predecessors.get(node);
    const original = change.unnamed.get(node);
    if (predecessor) {
      node.name = predecessor.name;
      node.notes ??= predecessor.notes;
    } else if (original) {
      const isFree = original.name === "" || book.nodes.get(original.name) === 0;
      node.name = isFree ? original.name : book.derive(node.name);
    } else if (change.unnamed.has(node)) {
      node.name = book.derive(stem, `_${node.op.type}`);
    }
    book.note(book.nodes, node.name, 1);
  }
  return stem;
}

/** Gives each value that replaces another that one's name. Returns the outlets that got a name in this way. */
function passOnTensorNames({ model, added, moves }: AppliedPatch, book: NameBook): Set<Outlet> {
  const isNew = new Set(added.map(({ id }) => id));
  const heirs = new Set<Outlet>();
  for (const { from, to, maker } of moves) {
    const { name } = from;
    const target = model.nodeAt(to.id.node);
    const remains = model.has(maker);
    if (name === undefined || !target || heirs.has(to) || isPort(maker) || (remains && model.isRead(from.id))) continue;
    if (!isNew.has(target.id)) {
      if (to.name === undefined || !book.isMadeUp(to.name) || book.isMadeUp(name) || isPort(target)) continue;
      book.note(book.tensors, to.name, -1);
    }
    if (remains) from.name = book.derive(name);
    else book.note(book.tensors, name, 1);
    to.name = name;
    if (!isComputing(target)) target.name = name;
    heirs.add(to);
  }
  return heirs;
}

function nameTensors(change: AppliedPatch, predecessors: ReadonlyMap<Node, Node>, stem: string, book: NameBook): void {
  const { added, removed, unnamed } = change;
  const heirs = passOnTensorNames(change, book);
  // A copy of a node of the same graph reads other inputs. Only one that comes out of a body has the same value.
  const ofOtherValues = new Set([...removed.keys()].flatMap(({ outputs }) => outputs.map(({ name }) => name)));
  const formerOperands = new Map<number, string | undefined>();
  for (const [node, predecessor] of predecessors) {
    for (const [slot, source] of node.inputs.entries()) {
      if (source) formerOperands.set(source.node, removed.get(predecessor)?.[slot]);
    }
  }
  const nameFor = (node: Node, name: string) => {
    if (!unnamed.has(node)) return name;
    if (unnamed.get(node)) return book.tensors.get(name) === 0 && !ofOtherValues.has(name) ? name : book.derive(name);
    if (isComputing(node)) return book.derive(node.name || stem, "_output");
    const former = formerOperands.get(node.id);
    return former === undefined ? book.derive(stem, "_constant") : book.derive(former);
  };
  for (const node of added) {
    for (const outlet of node.outputs) {
      if (outlet.name === undefined || heirs.has(outlet)) continue;
      outlet.name = nameFor(node, outlet.name);
      book.note(book.tensors, outlet.name, 1);
      if (!isComputing(node) && unnamed.has(node)) node.name = outlet.name;
    }
  }
}

export function nameAdded(change: AppliedPatch, book: NameBook): void {
  for (const node of change.removed.keys()) for (const part of [node, ...innerNodes(node)]) book.enter(part, -1);
  for (const node of change.added) for (const part of innerNodes(node)) book.enter(part, 1);
  const predecessors = predecessorsOf(change);
  nameTensors(change, predecessors, nameNodes(change, predecessors, book), book);
}
