/** Prints the results of samples as they come, and keeps none of them. */
import { once } from "node:events";
import { quote, TgcError } from "../src/errors.ts";
import { formatJson } from "../src/report/json.ts";
import { formatSample, formatTally, type SampleCounts, sampleData } from "../src/report/runs.ts";
import type { SampleResult } from "../src/tasks/run-samples.ts";
import { clearProgress } from "./progress.ts";
import { answerNo, fail, note, print } from "./terminal.ts";

const MAX_NOTES = 20;

/** Prints each note once, and only the first few: most hold for every sample. */
export function sampleNotes(): (message: string) => void {
  const printed = new Set<string>();
  return (message) => {
    if (printed.has(message) || printed.size > MAX_NOTES) return;
    printed.add(message);
    note(printed.size > MAX_NOTES ? "further notes are left out" : message);
  };
}

/** The list of samples comes first, so that each can be printed when it is done. */
function printJson(result: SampleResult): void {
  const item = formatJson(sampleData(result)).replace(/^/gm, "    ");
  process.stdout.write(`${result.number === 1 ? '{\n  "samples": [' : ","}\n${item}`);
}

export async function printSamples(results: AsyncIterable<SampleResult>, json: boolean | undefined): Promise<void> {
  const tally: SampleCounts = { total: 0, failed: 0, different: 0 };
  try {
    for await (const result of results) {
      clearProgress();
      if (json) printJson(result);
      else print((style) => formatSample(result, style));
      tally.total++;
      if (result.same === false) tally.different++;
      if (result.error) {
        tally.failed++;
        process.exitCode = fail(new TgcError(`sample ${quote(result.name)}: ${result.error.message}`));
      }
      // What a slow reader has not taken would pile up in memory. If the reader goes away, the work is still finished.
      if (process.stdout.writableNeedDrain) await once(process.stdout, "drain").catch(() => {});
    }
  } finally {
    clearProgress();
    if (json && tally.total > 0) process.stdout.write(`\n  ],${formatJson(tally).slice(1)}\n`);
  }
  if (!json) print((style) => formatTally(tally, style));
  if (tally.different > 0 && !process.exitCode) answerNo();
}
