import { printable } from "../errors.ts";
import { type CallProfile, FALLBACKS } from "../runtime/profile.ts";
import type { Benchmark } from "../tasks/benchmark.ts";
import { formatBytes, plural, type Style, type TableCell, table } from "./text.ts";

/** A benchmark, with what only the command knows. */
interface Measured extends Benchmark {
  /** The milliseconds that reading the model took. */
  readonly reading: number;
  /** Of the whole process. */
  readonly peakMemoryBytes: number;
}

/** `load` is reading the model and compiling it, and `firstResult` adds the first run. */
function figuresOf({ reading, compile, firstRun, ...rest }: Measured) {
  return { ...rest, load: reading + compile, firstResult: reading + compile + firstRun };
}

/** The steps that are listed one by one in text. JSON has them all. */
const SLOWEST = 25;

const totalTime = (steps: readonly CallProfile[]) => steps.reduce((sum, { milliseconds }) => sum + milliseconds, 0);
const gflops = ({ flops, milliseconds }: CallProfile) =>
  flops > 0 && milliseconds > 0 ? flops / milliseconds / 1e6 : null;
const formatTime = (milliseconds: number) => `${milliseconds.toFixed(milliseconds < 10 ? 3 : 1)} ms`;

export function benchmarkData(measured: Measured): object {
  const { profile, ...figures } = figuresOf(measured);
  const total = totalTime(profile ?? []);
  const steps = profile?.map((step) => ({
    ...step,
    share: step.milliseconds / total,
    gflops: gflops(step),
    fallback: FALLBACKS.includes(step.name),
  }));
  return { ...figures, profile: steps };
}

function byName(steps: readonly CallProfile[]): Map<string, CallProfile[]> {
  const groups = new Map<string, CallProfile[]>();
  for (const step of steps) {
    const name = FALLBACKS.includes(step.name) ? `${step.name}: ${printable(step.nodes[0].op)}` : step.name;
    groups.set(name, groups.get(name) ?? []);
    groups.get(name)?.push(step);
  }
  return groups;
}

function formatProfile(steps: readonly CallProfile[], style: Style): string[] {
  const total = totalTime(steps);
  const rows = (heading: string, entries: readonly (readonly [CallProfile, string])[]) => {
    const header = ["kernel", "time", "share", "GFLOP/s", heading].map((text): TableCell => [text, style.bold]);
    const lines = entries
      .toSorted(([a], [b]) => b.milliseconds - a.milliseconds)
      .slice(0, SLOWEST)
      .map(([step, detail]): TableCell[] => [
        FALLBACKS.some((name) => step.name.startsWith(name)) ? [step.name, style.yellow] : step.name,
        formatTime(step.milliseconds),
        `${((100 * step.milliseconds) / total).toFixed(1)}%`,
        gflops(step)?.toFixed(1) ?? "",
        detail,
      ]);
    return ["", ...table([header, ...lines], "lrrrl")];
  };
  const kinds = [...byName(steps)].map(([name, group]): [CallProfile, string] => [
    { name, nodes: [], milliseconds: totalTime(group), flops: group.reduce((sum, { flops }) => sum + flops, 0) },
    String(group.length),
  ]);
  const sources = ({ nodes }: CallProfile) =>
    nodes.length === 0 ? "" : printable(`${nodes[0].name} (${nodes.map(({ op }) => op).join(", ")})`);
  return [
    ...rows("steps", kinds),
    ...rows(
      "nodes",
      steps.map((step) => [step, sources(step)] as const),
    ),
  ];
}

export function formatBenchmark(measured: Measured, style: Style): string {
  const { engine, threads, inputs, load, firstResult, median, p95, runs, peakMemoryBytes, profile, plan } =
    figuresOf(measured);
  const figures = table([
    ["engine", engine === "webgpu" ? engine : `${engine}, ${plural(threads, "thread")}`],
    ["inputs", printable([...inputs].map(([name, type]) => `${name} ${type}`).join(", ")) || "none"],
    ["load", formatTime(load)],
    ["first result", formatTime(firstResult)],
    ["median", `${formatTime(median)} of ${plural(runs, "run")}`],
    ["p95", formatTime(p95)],
    ["peak memory", formatBytes(peakMemoryBytes)],
  ]);
  return [...(plan ? [plan, ""] : []), ...figures, ...(profile ? formatProfile(profile, style) : [])].join("\n");
}
