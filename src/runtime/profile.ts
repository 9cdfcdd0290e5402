/** Times each call of a session's runs. */

import { present } from "../errors.ts";
import type { WatchedCall, Watcher } from "../plan/backend.ts";
import type { Origin } from "../plan/plan.ts";

export interface CallProfile {
  /** A kernel's name; `interpreter` for a node without a kernel; `cpu` for one without a kernel for the GPU; or `upload`, `download` or `known`. */
  readonly name: string;
  /** The nodes whose work it does. */
  readonly nodes: readonly Pick<Origin, "name" | "op">[];
  /** For one run of the model, without the time of the bodies that it runs. */
  readonly milliseconds: number;
  readonly flops: number;
}

/** The names of the calls that do a node's work in place of the engine. */
export const FALLBACKS = ["interpreter", "cpu"];

const median = (values: readonly number[]) => values.toSorted((a, b) => a - b)[values.length >> 1];

export class Profiler implements Watcher {
  /** Sums for each run. A call in a loop's body is met many times in one. */
  private readonly records = new Map<WatchedCall, { times: number[]; flops: number[] }>();
  /** The calls under way, outermost first, each with the time that the calls inside it have taken. */
  private readonly open: { readonly start: number; inner: number }[] = [];
  private runs = 0;

  begin(): void {
    this.open.push({ start: performance.now(), inner: 0 });
  }

  /** A kernel that had nothing to do at these sizes is left out. */
  end(call: WatchedCall, work: number | undefined): void {
    const { start, inner } = present(this.open.pop());
    const elapsed = performance.now() - start;
    const outer = this.open.at(-1);
    if (outer) outer.inner += elapsed;
    if (work === undefined) return;
    const { times, flops } = this.records.get(call) ?? { times: [], flops: [] };
    times[this.runs] = (times[this.runs] ?? 0) + elapsed - inner;
    flops[this.runs] = (flops[this.runs] ?? 0) + work;
    this.records.set(call, { times, flops });
  }

  endRun(): void {
    this.runs++;
  }

  /** The calls that `calls` describes, in the same order. */
  get watched(): WatchedCall[] {
    return [...this.records.keys()];
  }

  /** The median of each call, in the order in which they ended. */
  calls(): CallProfile[] {
    const typical = (values: number[]) => median(Array.from({ length: this.runs }, (_, run) => values[run] ?? 0));
    return [...this.records].map(([{ kind, name, nodes, lacksKernel }, { times, flops }]) => ({
      name: name ?? (lacksKernel ? "cpu" : nodes ? "interpreter" : kind),
      nodes: nodes?.map(({ name, op }) => ({ name, op })) ?? [],
      milliseconds: typical(times),
      flops: typical(flops),
    }));
  }
}
