/** What making a batch dynamic has done, as lines of text. */
import { printable, quote } from "../errors.ts";
import type { DynamicBatchReport } from "../surgery/batch/dynamic-batch.ts";
import type { BatchAxes } from "../surgery/batch/inputs.ts";

const describe = (side: string, axes: BatchAxes) =>
  Object.entries(axes).map(
    ([name, axis]) => `  ${side} ${quote(name)}: ${axis === null ? "shared by all rows" : `axis ${axis}`}`,
  );

export function formatDynamicBatch({ baked, inputs, outputs, unchecked }: DynamicBatchReport): string[] {
  return [
    `The batch of ${baked} is now dynamic:`,
    ...describe("input", inputs),
    ...describe("output", outputs),
    unchecked === undefined
      ? "Checked: made-up rows give the same results apart and together."
      : `Not checked by running rows apart and together: ${printable(unchecked.split("\n")[0])}`,
  ];
}
