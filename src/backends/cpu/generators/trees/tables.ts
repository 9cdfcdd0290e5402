/** Lays a forest out in the tables that the kernel reads. A reference to a record is its byte offset in its table. */
import { greatestKey, type KeyBits, type KeyTest, keyTest } from "./keys.ts";

/** The constants of a `TreesSpec`. */
export interface ForestData {
  readonly roots: ArrayLike<number>;
  readonly branches: ArrayLike<number>;
  readonly ranges: ArrayLike<number>;
  readonly leafStarts: ArrayLike<number>;
  readonly targets: ArrayLike<number>;
  readonly weights: ArrayLike<number>;
  /** The number of targets. */
  readonly width: number;
}

/** The rows of a task. */
export const ROWS = 64;

/** Trees that are walked at once, so that the CPU overlaps their loads. */
export const GROUP_SIZE = 8;

/** The bytes of one feature's keys. The spare rows spread the columns over all the sets of the cache. */
export const columnBytes = (bits: KeyBits): number => ((ROWS + 16) * bits) / 8;

/**
 * A node of the walk. A branch has two children side by side: for a key that passes its test, and for one that fails.
 * A leaf is its own first child and passes every key. Its `column` is 0, and its `bias` refers to its entries.
 */
export const nodeLayout = (bits: KeyBits) => ({
  column: 0,
  children: 4,
  bias: 8,
  limit: 8 + bits / 8,
  bytes: bits / 2,
});

/** One weight of a leaf. `target` is the byte offset of a total. The target after the last collects what is not used. */
export const ENTRY = { weight: 0, target: 8, isLast: 12, bytes: 16 } as const;

/** A step of the sweep: each row that is at leaf `from`, and whose key passes the test, moves on by `jump`. */
export const STEP = { column: 0, bias: 4, limit: 8, from: 12, jump: 16, bytes: 20 } as const;

/** A tree's root node, the leaf at which its sweep starts, and its steps. */
export const TREE = { root: 0, firstLeaf: 4, firstStep: 8, endStep: 12, bytes: 16 } as const;

/** A group's longest walk, the fewest rows for which sweeping it is faster, and its trees. */
export const GROUP = { depth: 0, sweepFrom: 4, trees: 8, bytes: 8 + GROUP_SIZE * TREE.bytes } as const;

/** The cost of one step of a sweep for one vector, over that of one step of a walk for one row. */
const SWEEP_COST = 1;

/** Larger trees are always walked. */
const MAX_SWEPT_BRANCHES = 512;

export interface ForestTables {
  /** The feature of each column of keys, from column 1. */
  readonly features: Int32Array;
  readonly nodes: Int32Array;
  readonly entries: Int32Array;
  readonly steps: Int32Array;
  readonly groups: Int32Array;
  /** Whether some leaf has several entries. */
  readonly hasLongLeaves: boolean;
  /** The steps that walking every tree may take for one row. */
  readonly walkSteps: number;
}

/** The entries of all leaves. One more leaf, which scores nothing, fills up the last group of trees. */
function layOutLeaves({ leafStarts, targets, weights, width }: ForestData) {
  const leafCount = leafStarts.length;
  const countOf = (leaf: number) => (leaf + 1 < leafCount ? leafStarts[leaf + 1] - leafStarts[leaf] : 0);
  const offsets = new Int32Array(leafCount + 1);
  for (let leaf = 0; leaf < leafCount; leaf++)
    offsets[leaf + 1] = offsets[leaf] + ENTRY.bytes * Math.max(countOf(leaf), 1);
  const table = new DataView(new ArrayBuffer(offsets[leafCount]));
  for (let leaf = 0; leaf < leafCount; leaf++) {
    table.setInt32(offsets[leaf] + ENTRY.target, 8 * width, true);
    for (let i = 0; i < countOf(leaf); i++) {
      const at = offsets[leaf] + i * ENTRY.bytes;
      // Adding 0 turns -0 into 0. The kernel keeps -0 for a sum that has no terms.
      table.setFloat64(at + ENTRY.weight, weights[leafStarts[leaf] + i] + 0, true);
      table.setInt32(at + ENTRY.target, 8 * targets[leafStarts[leaf] + i], true);
    }
    table.setInt32(offsets[leaf + 1] - ENTRY.bytes + ENTRY.isLast, 1, true);
  }
  return { entries: new Int32Array(table.buffer), offsets, hasLongLeaves: table.byteLength > leafCount * ENTRY.bytes };
}

/** A forest's branches, with their tests on keys. A link is a branch's position, or `~position` of a leaf. */
class Branches {
  readonly count: number;
  /** The number of each feature's column. */
  readonly columns = new Map<number, number>();
  readonly tests: KeyTest[] = [];

  constructor(
    private readonly data: ForestData,
    readonly bits: KeyBits,
    private readonly leafOffsets: Int32Array,
  ) {
    const { branches, ranges } = data;
    this.count = branches.length / 4;
    for (let at = 0; at < this.count; at++) {
      if (!this.columns.has(branches[4 * at])) this.columns.set(branches[4 * at], this.columns.size + 1);
      this.tests.push(keyTest(ranges[2 * at], ranges[2 * at + 1], branches[4 * at + 1] !== 0, bits));
    }
  }

  column(branch: number): number {
    return (this.columns.get(this.data.branches[4 * branch]) as number) * columnBytes(this.bits);
  }

  inside(branch: number): number {
    return this.data.branches[4 * branch + 2];
  }

  outside(branch: number): number {
    return this.data.branches[4 * branch + 3];
  }

  entriesOf(leafLink: number): number {
    return this.leafOffsets[~leafLink];
  }

  /** For each branch, the steps of its longest walk, and the leaf that a row reaches if it fails every test from there. */
  survey(): { depths: Int32Array; lastResorts: Int32Array } {
    const depths = new Int32Array(this.count);
    const lastResorts = new Int32Array(this.count);
    const isPending = (link: number) => link >= 0 && depths[link] === 0;
    const depthOf = (link: number) => (link < 0 ? 0 : depths[link]);
    const path = Array.from(depths.keys());
    while (path.length > 0) {
      const branch = path[path.length - 1];
      const inside = this.inside(branch);
      const outside = this.outside(branch);
      if (isPending(inside) || isPending(outside)) path.push(isPending(inside) ? inside : outside);
      else {
        depths[branch] = 1 + Math.max(depthOf(inside), depthOf(outside));
        lastResorts[branch] = outside < 0 ? outside : lastResorts[outside];
        path.pop();
      }
    }
    return { depths, lastResorts };
  }

  /**
   * The branches of a small tree, or undefined if it cannot be swept. The sweep knows a row's place only by the leaf
   * that failing every further test would lead to. So a node behind an outside link must have no other parent.
   */
  sweptIn(root: number): number[] | undefined {
    const found = root < 0 ? [] : [root];
    const isBehindOutside = new Map<number, boolean>();
    const visit = (link: number, isOutside: boolean) => {
      if (isBehindOutside.has(link)) return !isOutside && !isBehindOutside.get(link);
      isBehindOutside.set(link, isOutside);
      if (link >= 0) found.push(link);
      return found.length <= MAX_SWEPT_BRANCHES;
    };
    for (const branch of found) {
      if (!visit(this.inside(branch), false) || !visit(this.outside(branch), true)) return undefined;
    }
    return found;
  }
}

/** The children of branch `i` are nodes `2i` and `2i + 1`. The roots follow them. */
function layOutNodes(branches: Branches, roots: readonly number[]): Int32Array {
  const { bits, count } = branches;
  const layout = nodeLayout(bits);
  const table = new DataView(new ArrayBuffer((2 * count + roots.length) * layout.bytes));
  const setKey = (at: number, key: bigint) =>
    bits === 32 ? table.setInt32(at, Number(key), true) : table.setBigInt64(at, key, true);
  function put(node: number, link: number): void {
    const at = node * layout.bytes;
    const isLeaf = link < 0;
    table.setInt32(at + layout.column, isLeaf ? 0 : branches.column(link), true);
    table.setInt32(at + layout.children, isLeaf ? at : 2 * link * layout.bytes, true);
    setKey(at + layout.limit, isLeaf ? greatestKey(bits) : branches.tests[link].limit);
    if (isLeaf) table.setInt32(at + layout.bias, branches.entriesOf(link), true);
    else setKey(at + layout.bias, branches.tests[link].bias);
  }
  for (let branch = 0; branch < count; branch++) {
    put(2 * branch, branches.inside(branch));
    put(2 * branch + 1, branches.outside(branch));
  }
  for (const [tree, root] of roots.entries()) put(2 * count + tree, root);
  return new Int32Array(table.buffer);
}

function layOutGroups(branches: Branches, roots: readonly number[], lanes: number) {
  const { depths, lastResorts } = branches.survey();
  const leafOf = (link: number) => branches.entriesOf(link < 0 ? link : lastResorts[link]);
  const groups: number[] = [];
  const steps: number[] = [];
  let walkSteps = 0;
  for (let first = 0; first < roots.length; first += GROUP_SIZE) {
    const members = roots.slice(first, first + GROUP_SIZE);
    const depth = Math.max(1, ...members.map((root) => (root < 0 ? 0 : depths[root])));
    // A vector's lane holds only a 32-bit key.
    const swept = members.map((root) => (branches.bits === 32 ? branches.sweptIn(root) : undefined));
    const stepCount = swept.reduce((sum, tree) => sum + (tree?.length ?? Infinity), 0);
    const sweepFrom = Math.ceil((SWEEP_COST * stepCount * (ROWS / lanes)) / (GROUP_SIZE * depth));
    groups.push(depth, Math.min(sweepFrom, ROWS + 1));
    for (const [tree, root] of members.entries()) {
      const firstStep = 4 * steps.length;
      // A parent's longest walk is longer than its child's, so this puts parents first.
      const ordered = sweepFrom <= ROWS ? swept[tree]?.sort((a, b) => depths[b] - depths[a]) : undefined;
      for (const branch of ordered ?? []) {
        const { bias, limit } = branches.tests[branch];
        const jump = leafOf(branches.inside(branch)) - leafOf(branch);
        steps.push(branches.column(branch), Number(bias), Number(limit), leafOf(branch), jump);
      }
      const node = (2 * branches.count + first + tree) * nodeLayout(branches.bits).bytes;
      groups.push(node, leafOf(root), firstStep, 4 * steps.length);
    }
    walkSteps += GROUP_SIZE * depth;
  }
  return { groups: Int32Array.from(groups), steps: Int32Array.from(steps), walkSteps };
}

export function layOutForest(data: ForestData, bits: KeyBits, lanes: number): ForestTables {
  const { entries, offsets, hasLongLeaves } = layOutLeaves(data);
  const branches = new Branches(data, bits, offsets);
  const emptyLeaf = ~(data.leafStarts.length - 1);
  const length = GROUP_SIZE * Math.ceil(data.roots.length / GROUP_SIZE);
  const roots = Array.from({ length }, (_, tree) => data.roots[tree] ?? emptyLeaf);
  return {
    features: Int32Array.from(branches.columns.keys()),
    nodes: layOutNodes(branches, roots),
    entries,
    hasLongLeaves,
    ...layOutGroups(branches, roots, lanes),
  };
}
