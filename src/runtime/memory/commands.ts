import type { Dim } from "../../dims/index.ts";
import { COMMAND_HEADER_WORDS, type Executable, type Kernel, type Launch, type Region } from "../../kernels/index.ts";

const WORD_BYTES = 8;

/** Loaded kernels. A command names its kernel by the index here. */
export interface Code {
  readonly executable: Executable;
  readonly indices: ReadonlyMap<Kernel, number>;
}

export const commandBytes = (launch: Launch): number => WORD_BYTES * (COMMAND_HEADER_WORDS + launch.args.length);

export const regionsOf = (launch: Launch, kind?: "read" | "write"): Region[] =>
  launch.args.flatMap((arg) => (arg.kind !== "size" && arg.kind === (kind ?? arg.kind) ? [arg.region] : []));

/** The commands of these launches, end to end. */
export function encodeCommands(
  launches: readonly Launch[],
  { indices }: Code,
  sizeOf: (dim: Dim) => number,
  addressOf: (region: Region) => number,
): Uint8Array {
  const halves = new Int32Array(launches.reduce((bytes, launch) => bytes + commandBytes(launch), 0) / 4);
  let at = 0;
  const word = (value: number) => {
    halves[at++] = value;
    halves[at++] = Math.floor(value / 2 ** 32);
  };
  for (const { kernel, tasks, args } of launches) {
    word(indices.get(kernel) as number);
    word(Math.max(sizeOf(tasks), 0));
    word(args.length);
    for (const arg of args)
      word(arg.kind === "size" ? sizeOf(arg.value) : addressOf(arg.region) + sizeOf(arg.byteOffset));
  }
  return new Uint8Array(halves.buffer);
}
