/** The types and constants that the CPU backend's generators, targets and loader share. */
import { type Dim, equals, isDense, mul } from "../../dims/index.ts";
import type { BufferRole, PlanBuffer, View } from "../../plan/buffers.ts";
import type { DataCheck } from "../../plan/data-checks.ts";
import { DTYPES, type DType, isFloat, isNarrow, storageClass } from "../../tensor/dtype.ts";
import { isHalf } from "../../tensor/halves.ts";
import type { Kernel } from "./ir/kernel.ts";

/** Every buffer starts on this boundary, and this many bytes past its end may be read, so a tail can load a vector. */
export const ALIGNMENT = 64;

export const CACHE_LINE = 64;

/** Bytes that an element takes in memory, if it is stored as this type. For a view's elements, see `storedTypeOf`. */
export const widthOf = (stored: DType): number => (isHalf(stored) ? 2 : storageClass(stored).BYTES_PER_ELEMENT);

/**
 * The type in which a buffer holds elements. A temporary holds a 16-bit float as a float32, and so keeps the extra
 * digits. Every buffer holds a smaller float as a float32, and a sub-byte integer in a byte.
 */
export function storageOf(dtype: DType, role: BufferRole): DType {
  if (!isNarrow(dtype) || (isHalf(dtype) && role !== "temporary")) return dtype;
  const { kind } = DTYPES[dtype];
  return kind === "float" ? "float32" : kind === "int" ? "int8" : "uint8";
}

/** The type in which a view's elements lie in memory. */
export const storedTypeOf = ({ dtype, buffer }: View): DType =>
  isFloat(dtype) && isHalf(buffer.storage) ? buffer.storage : storageOf(dtype, "temporary");

/** Whether a view is the whole of its buffer, in row-major order. */
export const fillsBuffer = (view: View): boolean =>
  isDense(view) && equals(mul(widthOf(view.buffer.storage), ...view.shape), view.buffer.bytes);

/** The distance of a view's first element from the start of its buffer. */
export const byteOffsetOf = (view: View): Dim => mul(view.offset, widthOf(storedTypeOf(view)));

export type Argument =
  | { readonly kind: "size"; readonly value: Dim }
  /** The address of a hint is only prefetched. `hints.ts` points it at the weights of a later launch. */
  | {
      readonly kind: "read" | "write";
      readonly buffer: PlanBuffer;
      readonly byteOffset: Dim;
      readonly isHint?: boolean;
    };

/** One call of a kernel. Its tasks are independent, and may run in any order on any thread. */
export interface Launch<KernelName = Kernel> {
  /** Launches with equal specs share one kernel, so that it is compiled once. */
  readonly kernel: KernelName;
  readonly args: readonly Argument[];
  /** The number of tasks, which may be 0 at some sizes. */
  readonly tasks: Dim;
  /** The size of the private memory that each task needs while it runs. */
  readonly scratchBytes: Dim;
  /** Arithmetic operations, for the profile. */
  readonly flops: Dim;
  /** The checks that the kernel makes. They are repeated on the host to explain a failure. */
  readonly checks?: readonly DataCheck[];
  /** Whether all that it does is to fill one whole buffer with zero bytes. */
  readonly clears?: boolean;
}

/** What a generator may assume of the machine. */
export interface Target {
  /** float32 lanes in a vector. */
  readonly lanes: number;
  /** How many vector registers a loop can use for sums, leaving enough for the operands that it loads. */
  readonly accumulators: number;
  /** How many steps of a tile's sum to write out in one turn of its loop. Such a loop prefetches nothing. */
  readonly unrolledSteps?: number;
  /** The tile that multiplies bytes. */
  readonly integerTile: "bytePairs" | "byteQuads" | "signedQuads";
  /** Whether the IR's `dot4Small` and `dot2` are quick, and exact. Small weights then do better than with pairs. */
  readonly hasSmallDot?: boolean;
  /** Whether the CPU has AMX, which multiplies whole blocks of the operands of `byteQuads`. */
  readonly hasMatrices?: boolean;
  /** Whether one thread runs all tasks, so that nothing is gained by making many. */
  readonly hasOneThread?: boolean;
}

/** A multiple of every system's page size. */
export const PAGE = 2 ** 16;

/** No system's pages are smaller. */
export const LEAST_PAGE = 2 ** 12;

export const WORD_BYTES = 8;

/**
 * A command is a run of 64-bit little-endian words: a header, whose words lie at these places, and the arguments.
 * A thread takes `chunk` tasks at a time, so a command with no more tasks than that stays on the caller's thread.
 */
export const COMMAND = { kernel: 0, tasks: 1, chunk: 2, argumentCount: 3, headerWords: 4 } as const;

/** Kernels as a device takes them: a WebAssembly module, or the path of a shared library. */
export type MachineCode = { readonly module: Uint8Array<ArrayBuffer> } | { readonly library: string };

export interface LoadedCode {
  /**
   * Runs `count` commands that lie end to end at `commands`. Thread `i` has scratch memory at `scratch + i * stride`.
   * Returns the position at which it stopped: outside the list, or at a command whose kernel met data that it must
   * refuse, such as an index out of range. Only a jump can end anywhere else than at `count`.
   */
  run(commands: number, count: number, scratch: number, stride: number): number;
}

/** Memory that JavaScript owns, and that kernels can reach at `address` for as long as it is held. */
export interface HostArray {
  readonly memory: ArrayBuffer;
  readonly address: number;
}

/** One memory, and the code that works on it. Its threads come from a pool that all devices of its kind share. */
export interface Device {
  readonly target: Target;
  readonly threads: number;
  /** The first address after the device's own state. It is aligned. */
  readonly origin: number;
  /** Makes the addresses up to `end` usable, and keeps the memory's contents. */
  reserve(end: number): void;
  write(address: number, bytes: Uint8Array): void;
  read(address: number, into: Uint8Array): void;
  /**
   * As `read`, into a new array of zeros. It leaves out blocks of zeros, such as most of a lookup table's gradient, so
   * the system need not find memory for them.
   */
  readIntoZeros(address: number, into: Uint8Array): void;
  /**
   * New memory for a result. With `any` contents, kernels must write all of it. It need not be aligned, but may be read
   * past its end as any buffer may. Undefined if no such memory is to be had this time.
   */
  hostArray?(bytes: number, contents: "zeros" | "any"): HostArray | undefined;
  /** Announces how many host arrays a run is about to ask for, and their total size. */
  expectHostArrays?(count: number, bytes: number): void;
  /** Maps a range of an open file at an address, permanently. Both start on a `PAGE`. Returns false if it cannot. */
  map?(address: number, descriptor: number, offset: number, length: number): boolean;
  /** Compiles kernels. A command refers to a kernel by its index in this list. */
  build(kernels: readonly Kernel[]): MachineCode;
  /** Loads code that a device of the same kind has built. */
  load(code: MachineCode): LoadedCode;
  /** Gives up its memory, and its claim on the threads. */
  release(): void;
}
