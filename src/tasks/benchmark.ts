/** Times a model. */
import { InputError } from "../errors.ts";
import { findSamples } from "../formats/values/samples.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { checkPlan } from "../plan/check.ts";
import { formatPlan } from "../plan/print.ts";
import { compileParts } from "../runtime/compile.ts";
import { arrangeFeeds } from "../runtime/feeds.ts";
import { COMPILE_OPTIONS, type CompileOptions } from "../runtime/options.ts";
import { type CallProfile, Profiler } from "../runtime/profile.ts";
import { Session } from "../runtime/session.ts";
import { describeValue } from "../tensor/value.ts";
import { FEED_OPTIONS, Feeder, type FeedOptions } from "./feeding.ts";

/** `random` is true unless it is turned off. */
export interface BenchmarkOptions extends FeedOptions, CompileOptions {
  /** How many runs to time. By default, as many as take two seconds. */
  readonly runs?: number;
  /** Also times each step by itself. */
  readonly profile?: boolean;
  /** Also gives the plan that ran. */
  readonly plan?: boolean;
}

/** Times are in milliseconds. */
export interface Benchmark {
  readonly engine: string;
  readonly threads: number;
  /** The type and shape of each input that was timed. */
  readonly inputs: ReadonlyMap<string, string>;
  readonly compile: number;
  readonly firstRun: number;
  readonly median: number;
  readonly p95: number;
  readonly runs: number;
  readonly profile?: readonly CallProfile[];
  /** As text, for people to read. */
  readonly plan?: string;
}

/** V8 compiles hot code again in the background, so the first runs are not typical. */
const WARM_UP_MS = 1000;
const MEASURE_MS = 2000;
const MAX_PROFILED_RUNS = 500;

/** The sorted times of `count` runs; without it, of at least three and as many as fit the budget. */
async function repeat(run: () => Promise<unknown>, budget: number, count?: number): Promise<number[]> {
  const times: number[] = [];
  const end = performance.now() + budget;
  while (times.length < (count ?? 3) || (!count && performance.now() < end)) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b);
}

/** The files of the one sample that is timed. */
function specsOf(model: Model, input: readonly string[]): readonly string[] {
  const samples = findSamples(model, input)?.samples ?? [{ specs: input }];
  if (samples.length === 1) return samples[0].specs;
  throw new InputError(`one set of inputs is timed, and the folder has ${samples.length} samples: name one of them`);
}

export async function benchmark(model: Model, options: BenchmarkOptions = {}): Promise<Benchmark> {
  checkOptions("benchmark", options, {
    ...FEED_OPTIONS,
    ...COMPILE_OPTIONS,
    runs: "number",
    profile: "boolean",
    plan: "boolean",
  });
  const { engine = "wasm", runs, random = true } = options;
  if (runs !== undefined && !(Number.isInteger(runs) && runs > 0)) {
    throw new InputError(`runs must be a whole number, 1 or more, not ${runs}`);
  }
  if (options.profile && engine === "reference") throw new InputError("a profile needs kernels: use wasm or native");
  if (options.plan && engine === "reference")
    throw new InputError("the reference engine has no plan: use wasm or native");
  const specs = specsOf(requireModel(model), options.input ?? []);
  const started = performance.now();
  const { ports, runnable, engine: compiled, variants } = compileParts(model, options);
  const session = new Session(ports, runnable);
  const compile = performance.now() - started;
  try {
    const { feeds, milliseconds: firstRun } = await new Feeder(model, session, { ...options, random }).run(specs);
    const run = () => session.run(feeds);
    await repeat(run, WARM_UP_MS, runs && Math.ceil(runs / 2));
    const times = await repeat(run, MEASURE_MS, runs);
    const profiler = options.profile ? new Profiler() : undefined;
    if (compiled && profiler) {
      compiled.watcher = profiler;
      await repeat(() => run().then(() => profiler.endRun()), 0, Math.min(times.length, MAX_PROFILED_RUNS));
    }
    const plan = options.plan ? variants?.planFor(arrangeFeeds(session.inputs, feeds)) : undefined;
    if (plan) checkPlan(plan);
    const quantile = (share: number) => times[Math.ceil(share * times.length) - 1];
    return {
      engine,
      threads: compiled?.backend.threads ?? 1,
      inputs: new Map([...feeds].map(([name, value]) => [name, describeValue(value)])),
      compile,
      firstRun,
      median: quantile(0.5),
      p95: quantile(0.95),
      runs: times.length,
      profile: profiler?.calls(),
      plan: plan && formatPlan(plan),
    };
  } finally {
    session.release();
  }
}
