/**
 * An immutable list whose edited copies share most of their memory with it. It is a B-tree in which each branch knows
 * how many items lie under it, so reading, inserting and removing at any position take logarithmic time.
 */

/** The most items in a leaf, and the most children of a branch. */
const WIDTH = 32;

export type PersistentList<T> =
  | { readonly length: number; readonly items: readonly T[] }
  | { readonly length: number; readonly children: readonly PersistentList<T>[] };

const leaf = <T>(items: readonly T[]): PersistentList<T> => ({ length: items.length, items });

const branch = <T>(children: readonly PersistentList<T>[]): PersistentList<T> => ({
  length: children.reduce((sum, { length }) => sum + length, 0),
  children,
});

/** Splits the entries evenly into as few nodes as will hold them. No entries give no node. */
function nodesOf<Entry, T>(entries: readonly Entry[], make: (entries: readonly Entry[]) => PersistentList<T>) {
  const size = Math.ceil(entries.length / Math.ceil(entries.length / WIDTH));
  const nodes: PersistentList<T>[] = [];
  for (let start = 0; start < entries.length; start += size) nodes.push(make(entries.slice(start, start + size)));
  return nodes;
}

const rootOf = <T>(nodes: readonly PersistentList<T>[]): PersistentList<T> =>
  nodes.length > 1 ? rootOf(nodesOf(nodes, branch<T>)) : (nodes[0] ?? leaf([]));

export const listOf = <T>(items: readonly T[]): PersistentList<T> => rootOf(nodesOf(items, leaf<T>));

/** The child that holds a position, and the position within it. The end of the list belongs to the last child. */
function locate<T>(children: readonly PersistentList<T>[], position: number): { index: number; within: number } {
  let index = 0;
  let within = position;
  while (index < children.length - 1 && within >= children[index].length) within -= children[index++].length;
  return { index, within };
}

export function itemAt<T>(list: PersistentList<T>, position: number): T {
  if ("items" in list) return list.items[position];
  const { index, within } = locate(list.children, position);
  return itemAt(list.children[index], within);
}

export const itemsOf = <T>(list: PersistentList<T>): readonly T[] =>
  "items" in list ? list.items : list.children.flatMap(itemsOf);

/** The nodes that take the place of one after an edit: none if it has become empty, and two if it has overflowed. */
function spliceNode<T>(
  node: PersistentList<T>,
  position: number,
  removed: 0 | 1,
  added: readonly T[],
): PersistentList<T>[] {
  if ("items" in node) return nodesOf(node.items.toSpliced(position, removed, ...added), leaf<T>);
  const { index, within } = locate(node.children, position);
  const edited = spliceNode(node.children[index], within, removed, added);
  return nodesOf(node.children.toSpliced(index, 1, ...edited), branch<T>);
}

export const withItem = <T>(list: PersistentList<T>, position: number, item: T): PersistentList<T> =>
  rootOf(spliceNode(list, position, 0, [item]));

export const withoutItem = <T>(list: PersistentList<T>, position: number): PersistentList<T> =>
  rootOf(spliceNode(list, position, 1, []));
