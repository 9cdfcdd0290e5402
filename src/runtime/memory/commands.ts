import type { Dim } from "../../dims/index.ts";
import { COMMAND, type Executable, type Launch, type Region, WORD_BYTES } from "../../backends/cpu/contract.ts";
import type { Kernel } from "../../backends/cpu/ir/kernel.ts";

/** Operations, or a quarter as many bytes, that make up for the microsecond or two of handing work to other threads. */
const WORTH_SHARING = 200_000;

/** Several chunks for each thread even out the load, also when a thread is late. */
const CHUNKS_PER_THREAD = 8;

/** Loaded kernels. A command names its kernel by the index here. */
export interface Code {
  readonly executable: Executable;
  readonly indices: ReadonlyMap<Kernel, number>;
}

export const commandBytes = (launch: Launch): number => WORD_BYTES * (COMMAND.headerWords + launch.args.length);

export const regionsOf = (launch: Launch, kind?: "read" | "write"): Region[] =>
  launch.args.flatMap((arg) => (arg.kind !== "size" && arg.kind === (kind ?? arg.kind) ? [arg.region] : []));

/** The commands of these launches, end to end. */
export function encodeCommands(
  launches: readonly Launch[],
  { indices }: Code,
  threads: number,
  sizeOf: (dim: Dim) => number,
  addressOf: (region: Region) => number,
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
    const work = () => regionsOf(launch, "write").reduce((sum, { bytes }) => sum + 4 * sizeOf(bytes), sizeOf(flops));
    const chunks = threads > 1 && work() >= WORTH_SHARING ? threads * CHUNKS_PER_THREAD : 1;
    word(indices.get(kernel) as number);
    word(tasks);
    word(Math.max(Math.floor(tasks / chunks), 1));
    word(args.length);
    for (const arg of args)
      word(arg.kind === "size" ? sizeOf(arg.value) : addressOf(arg.region) + sizeOf(arg.byteOffset));
  }
  return new Uint8Array(halves.buffer);
}
