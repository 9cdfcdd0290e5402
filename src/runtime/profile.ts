/** Times each step of a session's runs. */
import type { Origin, Step, Watcher } from "./steps.ts";

export interface StepProfile {
  /** A kernel's name; `interpreter` for a node without a kernel; or `upload`, `download` or `known`. */
  readonly name: string;
  /** The nodes whose work it does. */
  readonly nodes: readonly Pick<Origin, "name" | "op">[];
  /** For one run of the model, without the time of the bodies that it runs. */
  readonly milliseconds: number;
  readonly flops: number;
}

export const FALLBACK = "interpreter";

const median = (values: readonly number[]) => values.toSorted((a, b) => a - b)[values.length >> 1];

export class Profiler {
  /** Sums for each run. A step in a loop's body is met many times in one. */
  private readonly records = new Map<Step, { times: number[]; flops: number[] }>();
  private runs = 0;
  private nested = 0;

  readonly watch: Watcher = (step, sizeOf, run) => {
    const [outer, start] = [this.nested, performance.now()];
    this.nested = 0;
    run();
    const elapsed = performance.now() - start;
    const { times, flops } = this.records.get(step) ?? { times: [], flops: [] };
    times[this.runs] = (times[this.runs] ?? 0) + elapsed - this.nested;
    flops[this.runs] = (flops[this.runs] ?? 0) + (step.kind === "launch" ? sizeOf(step.launch.flops) : 0);
    this.records.set(step, { times, flops });
    this.nested = outer + elapsed;
  };

  endRun(): void {
    this.runs++;
  }

  /** The median of each step, in the order in which they ran. */
  steps(): StepProfile[] {
    return [...this.records].map(([step, { times, flops }]) => {
      const typical = (values: number[]) => median(Array.from({ length: this.runs }, (_, run) => values[run] ?? 0));
      return {
        name: step.kind === "launch" ? step.launch.kernel.name : step.kind === "interpret" ? FALLBACK : step.kind,
        nodes: "nodes" in step ? step.nodes.map(({ name, op }) => ({ name, op })) : [],
        milliseconds: typical(times),
        flops: typical(flops),
      };
    });
  }
}
