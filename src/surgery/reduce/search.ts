/** Looks for a small part of a graph on which a test still fails. */
import type { OutletId } from "../../graph/ids.ts";
import type { Node } from "../../graph/node.ts";
import { type Cut, cutOut, endsOf } from "./cut.ts";
import type { Recording } from "./recording.ts";

/** The least count above `passing`, and at most `failing`, that is found to fail. `failing` is taken to. */
async function bisect(passing: number, failing: number, fails: (count: number) => Promise<boolean>): Promise<number> {
  while (failing - passing > 1) {
    const middle = (passing + failing) >> 1;
    if (await fails(middle)) failing = middle;
    else passing = middle;
  }
  return failing;
}

/** The same, for an answer that is likely to be small: it tries 1, 2, 4 and so on first. */
async function bisectFromOne(failing: number, fails: (count: number) => Promise<boolean>): Promise<number> {
  let count = 1;
  while (count < failing && !(await fails(count))) count *= 2;
  return bisect(count >> 1, Math.min(count, failing), fails);
}

/** Delta debugging: takes away ever shorter runs of items, until no single one can go. */
async function minimise<T>(all: readonly T[], fails: (items: readonly T[]) => Promise<boolean>): Promise<readonly T[]> {
  let items = all;
  for (let size = Math.ceil(items.length / 2); size > 0; ) {
    const { length } = items;
    for (let start = 0; start < items.length; ) {
      const rest = items.toSpliced(start, size);
      if (await fails(rest)) items = rest;
      else start += size;
    }
    if (size === 1 && items.length === length) break;
    size = Math.ceil(Math.min(size, items.length) / 2);
  }
  return items;
}

function withAncestors(nodes: readonly Node[]): Node[] {
  const needed = new Set(nodes.slice(-1).map(({ id }) => id));
  for (const node of nodes.toReversed()) {
    if (needed.has(node.id)) for (const source of node.sources()) needed.add(source.node);
  }
  return nodes.filter(({ id }) => needed.has(id));
}

/** Each part on which `test` fails is smaller than the one before, so the last of them is the result. */
export class PartSearch {
  /** By each part that has been tried, whether it failed. */
  private readonly answers = new Map<string, boolean>();

  constructor(
    private readonly recording: Recording,
    private readonly test: (cut: Cut) => Promise<boolean>,
  ) {}

  private async fails(nodes: readonly Node[], ends = endsOf(this.recording.graph, nodes)): Promise<boolean> {
    const key = `${nodes.map(({ id }) => id)} ${ends}`;
    if (!this.answers.has(key)) {
      const cut = await cutOut(this.recording, nodes, ends);
      this.answers.set(key, cut !== undefined && (await this.test(cut)));
    }
    return this.answers.get(key) === true;
  }

  /** Returns the nodes that are left. Undefined if the failure goes away once the graph is cut out, even whole. */
  async run(): Promise<readonly Node[] | undefined> {
    const trimmed = await this.trimEnds(this.recording.nodes);
    if (!(await this.fails(trimmed))) return undefined;
    const nodes = await minimise(trimmed, (part) => this.fails(part));
    await this.dropOutputs(nodes);
    for (const node of nodes) {
      for (const body of await this.recording.inside(node)) {
        const search = new PartSearch(body, this.test);
        if (await search.fails(body.nodes)) return search.run();
      }
    }
    return nodes;
  }

  /** The node with which the failure first appears is needed. Most of what it needs besides lies just before it. */
  private async trimEnds(all: readonly Node[]): Promise<readonly Node[]> {
    const start = all.slice(0, await bisect(0, all.length, (count) => this.fails(all.slice(0, count))));
    const ancestors = withAncestors(start);
    const nodes = ancestors.length < start.length && (await this.fails(ancestors)) ? ancestors : start;
    return nodes.slice(-(await bisectFromOne(nodes.length, (count) => this.fails(nodes.slice(-count)))));
  }

  /** An output stays if its node would be unused without it. */
  private async dropOutputs(nodes: readonly Node[]): Promise<void> {
    const read = nodes.flatMap((node) => node.sources());
    const usesAll = (ends: readonly OutletId[]) => {
      const used = new Set([...read, ...ends].map(({ node }) => node));
      return nodes.every(({ id }) => used.has(id));
    };
    await minimise(endsOf(this.recording.graph, nodes), async (ends) => usesAll(ends) && this.fails(nodes, [...ends]));
  }
}
