/** Builds and loads `addon.c`. */
import { host } from "#host";
import { COMMAND } from "../contract.ts";
import { JUMP_ARGUMENTS, JUMPS } from "../jumps.ts";
import source from "./addon.c";

/** Addresses are plain numbers. A failure gives 0, or for `load` the loader's message. */
export interface Addon {
  /** 3 with AVX-512 and its VNNI, 2 with AVX-512, 1 with AVX2 and FMA, else 0. */
  level(): number;
  /**
   * Returns the address of the device's memory. The device's state lies at its start, so the address is also its
   * handle.
   */
  open(threads: number, flushesSubnormals: 0 | 1): number;
  reserve(device: number, end: number): number;
  write(address: number, bytes: Uint8Array): void;
  read(address: number, into: Uint8Array): void;
  read_into_zeros(address: number, into: Uint8Array): void;
  map(address: number, descriptor: number, offset: number, length: number): number;
  load(device: number, path: string): number | string;
  /** Returns what `LoadedCode.run` does. */
  run(device: number, table: number, commands: number, count: number, scratch: number, stride: number): number;
  close(device: number): void;
}

/** The bytes that the device's state takes. */
export const STATE_BYTES = 1 << 16;

export const MAX_THREADS = 1024;

const DEFINITIONS = {
  KERNEL: COMMAND.kernel,
  TASKS: COMMAND.tasks,
  CHUNK: COMMAND.chunk,
  ARGUMENT_COUNT: COMMAND.argumentCount,
  HEADER: COMMAND.headerWords,
  JUMP_NEXT: JUMPS.next,
  JUMP_TURN: JUMP_ARGUMENTS.turn,
  JUMP_LIMIT: JUMP_ARGUMENTS.limit,
  JUMP_CONDITION: JUMP_ARGUMENTS.condition,
  JUMP_COMMANDS: JUMP_ARGUMENTS.commands,
  JUMP_WORDS: JUMP_ARGUMENTS.words,
  STATE_BYTES,
  MAX_THREADS,
};

const FLAGS = ["-O2", "-pthread", ...Object.entries(DEFINITIONS).map(([name, value]) => `-D${name}=${value}`), "-ldl"];

let loaded: Addon | undefined;

export function loadAddon(): Addon {
  loaded ??= host.compiler.loadAddon(host.compiler.build(source, FLAGS)) as Addon;
  return loaded;
}
