/** A command is a launch at one set of sizes and addresses, as the words that a device reads. */
import type { Dim } from "../../dims/index.ts";
import type { PlanBuffer } from "../../plan/buffers.ts";
import { COMMAND, type Launch, WORD_BYTES } from "./contract.ts";
import { launchAccesses } from "./executable.ts";

/** The least work, in operations, that repays the microsecond or two of waking other threads. A byte counts as four. */
const WORTH_SHARING = 200_000;

/** Several chunks for each thread even out the load, also when a thread is late. */
const CHUNKS_PER_THREAD = 8;

export const commandBytes = ({ args }: Launch<number>): number => WORD_BYTES * (COMMAND.headerWords + args.length);

/** The most scratch memory that a task of any of these launches needs. */
export const scratchBytesOf = (launches: readonly Launch<number>[], sizeOf: (dim: Dim) => number): number =>
  launches.reduce((most, { scratchBytes }) => Math.max(most, sizeOf(scratchBytes)), 0);

/** The commands of these launches, end to end. */
export function encodeCommands(
  launches: readonly Launch<number>[],
  threads: number,
  sizeOf: (dim: Dim) => number,
  addressOf: (buffer: PlanBuffer) => number,
): Uint8Array {
  const halves = new Int32Array(launches.reduce((bytes, launch) => bytes + commandBytes(launch), 0) / 4);
  let at = 0;
  const word = (value: number) => {
    halves[at++] = value;
    halves[at++] = Math.floor(value / 2 ** 32);
  };
  for (const launch of launches) {
    const { kernel, flops, args } = launch;
    const tasks = Math.max(sizeOf(launch.tasks), 0);
    const work = () => launchAccesses(launch).writes.reduce((sum, { bytes }) => sum + 4 * sizeOf(bytes), sizeOf(flops));
    const chunks = threads > 1 && work() >= WORTH_SHARING ? threads * CHUNKS_PER_THREAD : 1;
    word(kernel);
    word(tasks);
    word(Math.max(Math.floor(tasks / chunks), 1));
    word(args.length);
    for (const arg of args)
      word(arg.kind === "size" ? sizeOf(arg.value) : addressOf(arg.buffer) + sizeOf(arg.byteOffset));
  }
  return new Uint8Array(halves.buffer);
}
