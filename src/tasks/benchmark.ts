/** Times a model. */
import { host } from "#host";
import { InputError } from "../errors.ts";
import { findSamples } from "../formats/values/samples.ts";
import { type Model, requireModel } from "../graph/model.ts";
import { checkOptions } from "../options.ts";
import { checkPlan } from "../plan/check.ts";
import { formatPlan } from "../plan/print.ts";
import { type Compiled, compileParts } from "../runtime/compile.ts";
import { arrangeFeeds } from "../runtime/feeds.ts";
import { settled } from "../runtime/options.ts";
import { type CallProfile, Profiler } from "../runtime/profile.ts";
import { Session } from "../runtime/session.ts";
import type { Tensor } from "../tensor/tensor.ts";
import { describeValue, type Value } from "../tensor/value.ts";
import { cacheNames, nextFeeds } from "./decoding.ts";
import { Feeder } from "./feeding.ts";
import { SESSION_OPTIONS, type SessionOptions, sessionFor } from "./session.ts";

/** `random` is true unless it is turned off. */
export interface BenchmarkOptions extends SessionOptions {
  /** How many runs to time. By default, as many as take two seconds. */
  readonly runs?: number;
  /** Times this many tokens in a row, after a first run. Each is fed the cache that the one before gave. */
  readonly decode?: number;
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

/** Does what must come before a run and is not timed, and gives the run. */
type NextRun = () => Promise<() => Promise<unknown>>;

/** Decodes this many tokens after the given feeds, again and again. */
function decoding(session: Session, first: ReadonlyMap<string, Value>, tokens: number): NextRun {
  const caches = cacheNames(session);
  let feeds = first;
  let results: Record<string, Tensor> = {};
  let token = 0;
  return async () => {
    if (token++ % tokens === 0) {
      feeds = first;
      results = await session.run(feeds);
    }
    feeds = nextFeeds(feeds, results, caches);
    return async () => {
      results = await session.run(feeds);
    };
  };
}

/** The sorted times of `count` runs; without it, of at least three and as many as fit the budget, in whole rounds. */
async function repeat(next: NextRun, budget: number, count?: number, round = 1): Promise<number[]> {
  const times: number[] = [];
  const end = performance.now() + budget;
  while (times.length < (count ?? 3) || (!count && performance.now() < end) || times.length % round > 0) {
    const run = await next();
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

/** A profile and a plan need the compiler's own parts, so for those the model is compiled afresh, on one engine. */
async function open(model: Model, options: BenchmarkOptions): Promise<Partial<Compiled> & { session: Session }> {
  if (!options.profile && !options.plan) return { session: await sessionFor(model, [], options) };
  const { engine: asked = options.prepared === undefined ? "wasm" : "auto" } = options;
  const engine = asked === "auto" && host.storage && host.compiler.isAvailable() ? "native" : asked;
  const parts =
    engine === "webgpu"
      ? await (await import("../runtime/on-gpu.ts")).compileOnGpu(async () => model)
      : compileParts(model, { ...options, engine });
  return { ...parts, session: new Session(parts.ports, parts.runnable) };
}

export async function benchmark(model: Model, options: BenchmarkOptions = {}): Promise<Benchmark> {
  checkOptions("benchmark", options, {
    ...SESSION_OPTIONS,
    runs: "number",
    decode: "number",
    profile: "boolean",
    plan: "boolean",
  });
  const { engine, runs, decode, random = true } = options;
  for (const [name, count] of Object.entries({ runs, decode })) {
    if (count !== undefined && !(Number.isInteger(count) && count > 0)) {
      throw new InputError(`${name} must be a whole number, 1 or more, not ${count}`);
    }
  }
  if (runs && decode) throw new InputError("give either runs or decode: when decoding, each token is one run");
  if (options.profile && engine === "reference") throw new InputError("a profile needs kernels: use another engine");
  if (options.plan && engine === "reference")
    throw new InputError("the reference engine has no plan: use another engine");
  const specs = specsOf(requireModel(model), options.input ?? []);
  const started = performance.now();
  const { session, engine: compiled, variants } = await open(model, options);
  const compile = performance.now() - started;
  try {
    const { feeds, milliseconds: firstRun } = await new Feeder(model, session, { ...options, random }).run(specs);
    const next = decode ? decoding(session, feeds, decode) : async () => () => session.run(feeds);
    const measure = async () => {
      await repeat(next, WARM_UP_MS, runs && Math.ceil(runs / 2), decode);
      return repeat(next, MEASURE_MS, runs ?? decode);
    };
    const firstEngine = session.engine;
    let times = await measure();
    // `auto` may have changed over, and the times must be those of one engine.
    if (session.engine !== firstEngine) times = await measure();
    const profiler = options.profile ? new Profiler() : undefined;
    if (compiled && profiler) {
      for (let count = Math.min(times.length, MAX_PROFILED_RUNS); count > 0; count--) {
        const run = await next();
        compiled.watcher = profiler;
        await run();
        compiled.watcher = undefined;
        profiler.endRun();
      }
    }
    const plan = options.plan ? variants?.planFor(arrangeFeeds(session.inputs, feeds)) : undefined;
    if (plan) checkPlan(plan);
    const quantile = (share: number) => times[Math.ceil(share * times.length) - 1];
    return {
      engine: session.engine,
      threads: compiled?.backend.threads ?? (engine === "reference" ? 1 : settled(options).threads),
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
