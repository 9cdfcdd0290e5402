/** What `tgc stream` says of the model that it has written. */
import { quote } from "../errors.ts";
import type { Streamed } from "../surgery/stream/stream.ts";

export function formatStreamed({ outputs, states }: Streamed, along: string, chunk: number): string {
  const carried = `${states.length || "no"} state${states.length === 1 ? "" : "s"}`;
  const lines = Object.entries(outputs).map(
    ([name, { axis, delay }]) => `Join the chunks of ${quote(name)} along axis ${axis}; its delay is ${delay}.`,
  );
  return [`A step takes ${chunk} of ${quote(along)}, and carries ${carried}.`, ...lines].join("\n");
}
