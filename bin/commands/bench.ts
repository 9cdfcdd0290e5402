import { benchmarkData, formatBenchmark } from "../../src/report/benchmark.ts";
import { type BenchmarkOptions, benchmark } from "../../src/tasks/benchmark.ts";
import { modelCommand } from "../define.ts";
import { type OpenModelOptions, openModel, preparedFolder } from "../open-model.ts";
import { engineOption, inputOption, subnormalsOption, threadsOption } from "../running.ts";
import { parseCount } from "../specs.ts";
import { note, report } from "../terminal.ts";

export const command = modelCommand("bench", "time a model; inputs that are not given are made up", [
  "model.onnx --set batch=1",
  "model.onnx --input test_data_set_0 --engine native --profile",
])
  .addOption(inputOption("an .npy, .npz or .pb file, or a test_data_set_N folder"))
  .addOption(engineOption())
  .addOption(threadsOption())
  .addOption(subnormalsOption())
  .option("--runs <count>", "how many runs to time (default: as many as take two seconds)", parseCount)
  .option("--decode <tokens>", "time this many tokens in a row, each fed the cache that the last one gave", parseCount)
  .option("--profile", "time each kernel, and mark what falls back to the interpreter, or from a GPU to the CPU")
  .option("--plan", "print each call with its nodes, layouts and buffers, and why any node is interpreted")
  .action(async (path: string, options: OpenModelOptions & BenchmarkOptions) => {
    const { input, engine, threads, flushSubnormals, runs, decode, profile, plan } = options;
    const started = performance.now();
    const model = await openModel(path, options);
    const reading = performance.now() - started;
    const timed = await benchmark(model, {
      input,
      engine,
      threads,
      flushSubnormals,
      runs,
      decode,
      profile,
      plan,
      prepared: preparedFolder(path, options),
      onNote: note,
    });
    const measured = { ...timed, reading, peakMemoryBytes: process.resourceUsage().maxRSS * 1024 };
    report(
      options,
      () => benchmarkData(measured),
      (style) => formatBenchmark(measured, style),
    );
  });
