/** Folds the boxes of one graph into groups, so that no level has more than can be taken in or laid out quickly. */

import type { TensorId } from "../../protocol.ts";
import { adopt, type Box, membersOf, opsIn } from "./box.ts";
import { tellingOps } from "./families.ts";
import { append, type ModelIndex, readsOf } from "./model-index.ts";
import { commonScope, ownScope, type Scope, scopesOf, splitName } from "./scopes.ts";
import { cutIntoSections, type Span } from "./sections.ts";
import { sideComputations } from "./side-computations.ts";

/** A graph or a group with no more boxes than this is not folded further. */
export const MAX_LEVEL = 48;

/** In a level that is too large, a run of this many ops between named groups is folded first. */
const MIN_RUN = 6;
const MIN_GROUP = 3;
const MAX_PORTS = 6;
const MAX_PORT_GROUP = 200;

/** A group is known by its first member, which no other group of its kind and size starts with. */
function group(kind: Box["kind"], title: string, children: readonly Box[]): Box {
  const members = children.flatMap(membersOf);
  return adopt({ key: `${kind} ${members[0].key} ${members.length}`, kind, title, children });
}

/** Folds inputs or outputs, where there are many, by the start of their names: a decoder's caches, say. */
export function groupPorts(ports: readonly Box[], noun: string): readonly Box[] {
  if (ports.length <= MAX_PORTS) return ports;
  const byStem = new Map<string, Box[]>();
  for (const port of ports) append(byStem, port.title.replace(/[._/-]*\d.*$/s, ""), port);
  const named = [...byStem].flatMap(([stem, alike]) =>
    alike.length >= MIN_GROUP ? [portGroup(stem || noun, alike)] : alike,
  );
  return named.length <= 2 * MAX_PORTS ? named : [portGroup(noun, ports)];
}

function portGroup(title: string, ports: readonly Box[]): Box {
  if (ports.length <= MAX_PORT_GROUP) return group("ports", title, ports);
  const parts = cutIntoSections(ports, []).map((part) => portGroup(`${part[0].title} …`, part));
  return group("ports", title, parts);
}

export function groupOps(ops: readonly Box[], index: ModelIndex): readonly Box[] {
  const scopes = scopesOf(
    ops.flatMap(({ node }) => node ?? []),
    index,
  );
  const scopeOf = ({ node }: Box) => (node && scopes.get(node)) ?? [];
  const places = new Map(ops.map((box, place) => [box, place]));
  const sharedDepth = (boxes: readonly Box[]) => commonScope(boxes.map(scopeOf))?.length ?? 0;

  /** The level for ops whose scopes agree up to `depth`. */
  function level(members: readonly Box[], depth: number): readonly Box[] {
    const byName = new Map<string | undefined, Box[]>();
    for (const box of members) append(byName, scopeOf(box)[depth], box);
    const boxes = [...byName].flatMap(([name, inside]) => {
      if (name === undefined) return foldSideComputations(named(inside, depth), index);
      if (inside.length < MIN_GROUP) return named(inside, depth);
      // A chain of scopes that hold only each other is one group.
      const shared = sharedDepth(inside);
      const box = group("scope", scopeOf(inside[0]).slice(depth, shared).join("/"), level(inside, shared));
      // Exporters hoist a few nodes of late modules to the start, so a group stands where its middle is.
      places.set(box, places.get(inside[inside.length >> 1]) ?? 0);
      return [box];
    });
    const placeOf = (box: Box) => places.get(box.kind === "side" ? box.children[box.children.length - 1] : box) ?? 0;
    boxes.sort((a, b) => placeOf(a) - placeOf(b));
    // Where named groups do most of the work, they should not be lost among the ops between them.
    const inGroups = boxes.filter(({ kind }) => kind === "scope").flatMap(membersOf).length;
    const limit = inGroups > members.length / 2 ? MAX_LEVEL / 2 : MAX_LEVEL;
    return boxes.length > limit ? foldLevel(boxes, index) : boxes;
  }

  const depth = sharedDepth(ops);
  return ops.length <= MAX_LEVEL ? named(ops, depth) : level(ops, depth);
}

/** Gives each op its name without the first `depth` scopes, and without its op type where that ends it. */
function named(ops: readonly Box[], depth: number): readonly Box[] {
  for (const box of ops) {
    if (!box.node) continue;
    const { name, op, scope } = box.node;
    const rest = ownScope(box.node).slice(depth);
    const last = (scope ? name : splitName(name).at(-1)) ?? "";
    box.shortName = [...rest, ...(last === op ? [] : [last])].join(scope || name.includes("/") ? "/" : ".");
  }
  return ops;
}

function foldSideComputations(ops: readonly Box[], index: ModelIndex): Box[] {
  const boxes = new Map(ops.flatMap((box) => (box.node ? [[box.node, box]] : [])));
  const folded: Box[] = [];
  for (const nodes of sideComputations([...boxes.keys()], index).values()) {
    if (nodes.length < MIN_GROUP || nodes.length > MAX_LEVEL) continue;
    const isConstant = nodes.every(({ outputs }) => outputs[0].fact.isConstant);
    folded.push(
      group(
        "side",
        isConstant ? "Constants" : "Size arithmetic",
        nodes.flatMap((node) => boxes.get(node) ?? []),
      ),
    );
    for (const node of nodes) boxes.delete(node);
  }
  return [...boxes.values(), ...folded];
}

/** Keeps the named groups in sight if it can, by folding only the ops between them. */
function foldLevel(boxes: readonly Box[], index: ModelIndex): readonly Box[] {
  const runs: Box[][] = [];
  for (const box of boxes) {
    const run = runs.at(-1);
    if (run && box.kind !== "scope" && run[0].kind !== "scope") run.push(box);
    else runs.push([box]);
  }
  const parts = runs.flatMap((run) => (run.length < MIN_RUN ? run.map((box) => [box]) : partsOf(run)));
  if (parts.length > MAX_LEVEL) return sections(boxes, index);
  return parts.map((part) => (part.length === 1 ? part[0] : section(part, index)));
}

const sections = (boxes: readonly Box[], index: ModelIndex): readonly Box[] =>
  boxes.length <= MAX_LEVEL ? boxes : partsOf(boxes).map((part) => section(part, index));

function partsOf(boxes: readonly Box[]): (readonly Box[])[] {
  if (boxes.length <= MAX_LEVEL) return [boxes];
  const spans = new Map<TensorId, Span>();
  for (const [place, box] of boxes.entries()) {
    for (const { node } of membersOf(box)) {
      for (const tensor of node ? readsOf(node) : []) {
        const span = spans.get(tensor);
        if (span) spans.set(tensor, [span[0], place]);
      }
      for (const { id } of node?.outputs ?? []) spans.set(id, [place, place]);
    }
  }
  return cutIntoSections(boxes, spans.values());
}

function section(boxes: readonly Box[], index: ModelIndex): Box {
  return group("section", sectionTitle(boxes, index), sections(boxes, index));
}

/** Names a section after its groups, or else the module of its weights, or else its most telling ops. */
function sectionTitle(boxes: readonly Box[], index: ModelIndex): string {
  const scopes = boxes.filter(({ kind }) => kind === "scope").map(({ title }) => title);
  if (scopes.length > 1) return `${scopes[0]} … ${scopes.at(-1)}`;
  const ops = boxes.flatMap(opsIn);
  const weightScopes = ops.flatMap(readsOf).flatMap((tensor): Scope[] => {
    const name = index.weight(tensor)?.name ?? "";
    return /\.(weight|bias)$/.test(name) ? [splitName(name).slice(0, -1)] : [];
  });
  // The weights of one layer may serve only a small part of the section.
  const spansLayers = new Set(weightScopes.map(String)).size > 1;
  const module =
    spansLayers && ops.every((node) => ownScope(node).length === 0) && commonScope(weightScopes)?.slice(-2).join(".");
  const types = tellingOps(ops);
  const more = types.length > 2 ? ", …" : "";
  return module || types.slice(0, 2).join(", ") + more;
}
