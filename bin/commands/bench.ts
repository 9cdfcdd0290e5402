import { InputError } from "../../src/errors.ts";
import { benchmarkData, formatBenchmark } from "../../src/report/benchmark.ts";
import { compileParts } from "../../src/runtime/compile.ts";
import { Profiler } from "../../src/runtime/profile.ts";
import { Session } from "../../src/runtime/session.ts";
import { modelCommand } from "../define.ts";
import { type ModelOptions, openModel } from "../open-model.ts";
import { engineOption, inputOption, type RunOptions, runFirst, threadsOption } from "../running.ts";
import { parseCount } from "../specs.ts";
import { report } from "../terminal.ts";

interface Options extends ModelOptions, RunOptions {
  readonly runs?: number;
  readonly profile?: boolean;
}

/** V8 compiles hot code again in the background, so the first runs are not typical. */
const WARM_UP_MS = 1000;
const MEASURE_MS = 2000;

/** The sorted times of `count` runs; without it, of at least three and as many as fit the budget. */
async function repeat(run: () => Promise<unknown>, budget: number, count?: number): Promise<number[]> {
  const times: number[] = [];
  for (const end = performance.now() + budget; times.length < (count ?? 3) || (!count && performance.now() < end); ) {
    const start = performance.now();
    await run();
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b);
}

export const command = modelCommand("bench", "time a model; inputs that are not given are made up", [
  "model.onnx --set batch=1",
  "model.onnx --input test_data_set_0 --engine native --profile",
])
  .addOption(inputOption())
  .addOption(engineOption())
  .addOption(threadsOption())
  .option("--runs <count>", "how many runs to time (default: as many as take two seconds)", parseCount)
  .option("--profile", "time each kernel, and mark what falls back to the interpreter")
  .action(async (path: string, given: Options) => {
    if (given.runs === 0) throw new InputError("--runs must be 1 or more");
    if (given.profile && given.engine === "reference")
      throw new InputError("--profile needs kernels: use wasm or native");
    const options = { ...given, random: true };
    const started = performance.now();
    const model = await openModel(path, options);
    const { ports, runnable, engine } = compileParts(model, options);
    const session = new Session(ports, runnable);
    const load = performance.now() - started;
    const { feeds, milliseconds: first } = await runFirst(model, session, options);
    await repeat(() => session.run(feeds), WARM_UP_MS, options.runs && Math.ceil(options.runs / 2));
    const times = await repeat(() => session.run(feeds), MEASURE_MS, options.runs);
    const peakMemoryBytes = process.resourceUsage().maxRSS * 1024;
    const profiler = options.profile ? new Profiler() : undefined;
    if (engine && profiler) {
      engine.watcher = profiler;
      await repeat(() => session.run(feeds).then(() => profiler.endRun()), 0, Math.min(times.length, 500));
    }
    const quantile = (share: number) => times[Math.ceil(share * times.length) - 1];
    const benchmark = {
      engine: options.engine ?? "wasm",
      threads: engine?.backend.threads ?? 1,
      load,
      firstResult: load + first,
      median: quantile(0.5),
      p95: quantile(0.95),
      runs: times.length,
      peakMemoryBytes,
      profile: profiler?.calls(),
    };
    report(
      options,
      () => benchmarkData(benchmark),
      (style) => formatBenchmark(benchmark, style),
    );
  });
