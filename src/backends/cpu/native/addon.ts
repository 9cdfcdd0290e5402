/** Builds and loads `addon.c`. */
import { host } from "#host";
import { COMMAND } from "../contract.ts";
import { JUMP_ARGUMENTS, JUMPS } from "../jumps.ts";
import source from "./addon.c";
import detection from "./features.c";
import pool from "./pool.c";

/** AVX2 includes FMA, and AVX-512 its VL, BW and DQ parts. VNNI is that of AVX-512, and DOTPROD is Arm's `sdot`. */
export const FEATURES = { AVX2: 1, AVX512: 2, VNNI: 4, AVX_VNNI: 8, AMX: 16, DOTPROD: 32 } as const;

/** Addresses are plain numbers. A failure gives 0, or for `load` the loader's message. */
export interface Addon {
  /** The bits of the `FEATURES` that this CPU has. */
  features(): number;
  /**
   * Returns the address of the device's memory. The device's state lies at its start, so the address is also its
   * handle. `cores` limits the pool that all devices share. The device closes by itself if its worker ends.
   */
  open(threads: number, cores: number, flushesSubnormals: 0 | 1): number;
  reserve(device: number, end: number): number;
  write(address: number, bytes: Uint8Array): void;
  read(address: number, into: Uint8Array): void;
  read_into_zeros(address: number, into: Uint8Array): void;
  /** The address of an array's first byte. With `populates`, the system finds memory for all its pages at once. */
  locate(populates: 0 | 1, array: Uint8Array): number;
  /**
   * `new kind(bytes)`, in pages that have never been used if that can be arranged. It throws what the constructor does,
   * and gives nothing in a worker that has been told to end.
   */
  zeros(bytes: number, kind: ArrayBufferConstructor): ArrayBuffer | undefined;
  /** Changes the count of bytes outside its heap, by which V8 decides when to collect garbage. */
  report_memory(change: number): void;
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
  ...Object.fromEntries(Object.entries(FEATURES).map(([name, bit]) => [`FEATURE_${name}`, bit])),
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

const SOURCE = pool + source + detection;

/** Returns the path of the library. */
export const buildAddon = (): string => host.compiler.build(SOURCE, FLAGS);

let loaded: Addon | undefined;

/** A process loads one addon: the first whose path is given, or else one that is built for it. */
export function loadAddon(path?: string): Addon {
  loaded ??= host.compiler.loadAddon(path ?? buildAddon()) as Addon;
  return loaded;
}

let building: Promise<void> | undefined;

/** Starts the compiler at once, if `loadAddon` would need it. */
export function buildAddonAhead(): Promise<void> | undefined {
  if (loaded) return undefined;
  building ??= host.compiler.buildAhead(SOURCE, FLAGS).finally(() => {
    building = undefined;
  });
  return building;
}

/** Loads the addon if that needs no compiling. Returns whether it is loaded. */
export function hasAddon(): boolean {
  const path = loaded ? undefined : host.compiler.cached(SOURCE, FLAGS);
  if (path !== undefined) loadAddon(path);
  return loaded !== undefined;
}
