/** What the kernels and the runtime know of each other. Nothing here, or below it, knows of ONNX. */
import type { Dim, Layout } from "../../dims/index.ts";
import { type DType, storageClass } from "../../tensor/dtype.ts";
import type { Formula } from "../../tensor/formula.ts";
import type { Kernel } from "./ir/kernel.ts";

/** Every region starts on this boundary, and this many bytes past its end may be read, so a tail can load a vector. */
export const ALIGNMENT = 64;

export const CACHE_LINE = 64;

/** Bytes that an element takes in memory. */
export const widthOf = (dtype: DType): number => storageClass(dtype).BYTES_PER_ELEMENT;

/** A stretch of memory. The runtime gives it an address, and may reuse that once its last reader has run. */
export interface Region {
  readonly bytes: Dim;
  /** Known before any input is. A launch that writes such a region runs once, at load: that is how weights pack. */
  readonly constant: boolean;
}

/**
 * A tensor in a region. Strides and offset count elements, and a stride may be 0, negative or symbolic.
 * Elements lie as in `Tensor`'s storage, so a float16 takes four bytes.
 */
export interface View extends Layout {
  readonly region: Region;
  readonly dtype: DType;
}

/** A formula over views that have been broadcast to the output's shape. */
export interface Pointwise {
  readonly formula: Formula;
  readonly inputs: readonly View[];
}

/** What is done to each result before it is stored. The result is input number `inputs.length` of the formula. */
export type Epilogue = Pointwise;

export type Argument =
  | { readonly kind: "size"; readonly value: Dim }
  | { readonly kind: "read" | "write"; readonly region: Region; readonly byteOffset: Dim };

/** Integers that make a kernel fail unless an index lies in [-size, size), or a length in [0, size]. */
export interface Check {
  readonly kind: "index" | "length";
  readonly values: View;
  readonly size: Dim;
}

/** One call of a kernel. Its tasks are independent, and may run in any order on any thread. */
export interface Launch {
  /** Launches of equal plans share one, so that it compiles once. */
  readonly kernel: Kernel;
  readonly args: readonly Argument[];
  /** May come to 0. */
  readonly tasks: Dim;
  /** Memory that a task has to itself while it runs. */
  readonly scratchBytes: Dim;
  /** Arithmetic operations, for the profile. */
  readonly flops: Dim;
  /** What the kernel checks, from which a failure can be explained. */
  readonly checks?: readonly Check[];
}

/** What a generator may assume of the machine. */
export interface Target {
  /** float32 lanes in a vector. */
  readonly lanes: number;
  /** Vectors of sums that stay in registers through a loop, beside the operands that it loads. */
  readonly accumulators: number;
}

/** A multiple of every system's page size. */
export const PAGE = 2 ** 16;

export const WORD_BYTES = 8;

/**
 * A command is a run of 64-bit little-endian words: a header, whose words lie at these places, and the arguments.
 * A thread takes `chunk` tasks at a time, so a command with no more tasks than that stays on the caller's thread.
 */
export const COMMAND = { kernel: 0, tasks: 1, chunk: 2, argumentCount: 3, headerWords: 4 } as const;

export interface Executable {
  /** Where the code is kept, if it outlasts the process. */
  readonly library?: string;
  /**
   * Runs `count` commands that lie end to end at `commands`. Thread `i` has scratch memory at `scratch + i * stride`.
   * Gives false when a kernel met data that it must refuse, such as an index out of range.
   */
  run(commands: number, count: number, scratch: number, stride: number): boolean;
}

/** One memory, and the code and threads that work on it. */
export interface Device {
  readonly target: Target;
  readonly threads: number;
  /** The first address that is not the device's own. It is aligned. */
  readonly origin: number;
  /** Makes the addresses up to `end` usable. Contents stay. */
  reserve(end: number): void;
  write(address: number, bytes: Uint8Array): void;
  read(address: number, into: Uint8Array): void;
  /** Shows a stretch of an open file at an address, for good. Both start on a `PAGE`. False if it cannot. */
  map?(address: number, descriptor: number, offset: number, length: number): boolean;
  load(kernels: readonly Kernel[]): Executable;
  /** The code of an earlier `load`, if its library is still there. */
  reload?(library: string): Executable | undefined;
  /** Ends the threads, and frees whatever the garbage collector would not. */
  release(): void;
}
