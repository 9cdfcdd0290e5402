/** The options of the commands that compare outputs. */
import type { Command } from "commander";
import { readSamples } from "../src/formats/values/samples.ts";
import type { Model } from "../src/graph/model.ts";
import type { VerifyOptions } from "../src/verify/verify.ts";
import { parseCount, parseTolerance } from "./specs.ts";
import { note } from "./terminal.ts";

export interface ComparisonOptions {
  readonly input?: readonly string[];
  readonly atol?: number;
  readonly rtol?: number;
  readonly seed?: number;
}

export const withComparisonOptions = (command: Command): Command =>
  command
    .optionsGroup("Comparison options:")
    .option("--input <[name=]path...>", "inputs as for run, or a folder of samples (default: made up)")
    .option("--atol <number>", "the absolute tolerance (default: by type and magnitude)", parseTolerance)
    .option("--rtol <number>", "the relative tolerance (default: by type)", parseTolerance)
    .option("--seed <number>", "the seed of the made-up inputs (default: 0)", parseCount)
    .optionsGroup("Options:");

export async function readComparison(model: Model, options: ComparisonOptions): Promise<VerifyOptions> {
  const { input, atol, rtol, seed } = options;
  const samples = input ? await readSamples(model, input) : [];
  for (const text of new Set(samples.flatMap(({ notes }) => notes))) note(text);
  return { samples: samples.map(({ feeds }) => feeds), atol, rtol, seed };
}
