/** The module that each node came from, as its name or its exporter's metadata tells. */
import type { NodeData } from "../../protocol.ts";
import { type ModelIndex, readsOf } from "./model-index.ts";

/** Module names, outermost first. */
export type Scope = readonly string[];

const MAX_DEPTH = 24;

/** Where fewer of the nodes have a scope, they would draw all the others into groups that mean nothing. */
const MIN_SCOPED_SHARE = 0.3;

/** `/a/b/c` and `a/b/c` are split at slashes, and `a.b.c` at dots. An index stays with its name, as in `layers.0`. */
export const splitName = (name: string): string[] =>
  name.split(name.includes("/") ? "/" : /\.(?!\d+(?:\.|$))/).filter((part) => part !== "");

export function ownScope({ scope, name }: NodeData): Scope {
  // Each of the exporter's scopes repeats the one around it.
  const relative = (path: string, outer?: string) =>
    outer !== undefined && path.startsWith(`${outer}.`) ? path.slice(outer.length + 1) : path;
  return (scope?.map((path, depth) => relative(path, scope[depth - 1])) ?? splitName(name).slice(0, -1)).slice(
    0,
    MAX_DEPTH,
  );
}

export function commonScope(scopes: readonly Scope[]): Scope | undefined {
  const [first] = scopes;
  if (!first) return undefined;
  const depth = first.findIndex((name, at) => scopes.some((scope) => scope[at] !== name));
  return depth < 0 ? first : first.slice(0, depth);
}

/** The scopes of one graph's ops. An op without one joins its readers, or else the ops that it reads. */
export function scopesOf(ops: readonly NodeData[], index: ModelIndex): Map<NodeData, Scope> {
  const scopes = new Map(ops.map((node) => [node, ownScope(node)] as const).filter(([, scope]) => scope.length > 0));
  if (scopes.size < MIN_SCOPED_SHARE * ops.length) return new Map();

  function join(node: NodeData, neighbours: readonly (NodeData | undefined)[]): void {
    // `/Add` says that it is in the outermost module.
    if (scopes.has(node) || node.name.startsWith("/")) return;
    const scope = commonScope(neighbours.map((other) => other && scopes.get(other)).filter((known) => !!known));
    if (scope) scopes.set(node, scope);
  }
  for (const node of ops.toReversed()) {
    const readers = node.outputs.flatMap(({ id }) => index.readers(id));
    join(node, readers);
  }
  for (const node of ops) {
    const producers = readsOf(node).map((tensor) => index.producer(tensor));
    join(node, producers);
  }
  return scopes;
}
