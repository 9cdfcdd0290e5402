/** What lowering and the runtime know of a backend. Compiling and running may be asynchronous. */
import type { DType } from "../tensor/dtype.ts";
import type { Formula } from "../tensor/formula.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { BufferRole } from "./buffers.ts";
import type { KernelKind, KernelWork } from "./kernel-calls.ts";
import type { ConvShape } from "./margins.ts";
import type { Origin, Outline, Plan } from "./plan.ts";
import type { Sizes } from "./sizes.ts";

/** A result that is there at once, or will be. A backend that never waits never costs its caller a promise. */
export type Awaitable<T> = T | Promise<T>;

/** The questions that lowering asks. The answers need no device. */
export interface Capabilities {
  /**
   * A node that needs a call that the backend lacks is interpreted. `pointwise` and `copy` are required. `work` is absent
   * for a call that takes an epilogue, as that is asked about before it is complete.
   */
  supportsCall(kind: KernelKind, work?: KernelWork): boolean;
  supportsFormula(formula: Formula): boolean;
  /** The type in which buffers of a role hold elements of this type. */
  storageOf(dtype: DType, role: BufferRole): DType;
  /** How the axes of an [N, C, ...spatial] image should lie, from outermost to innermost. `conv` is what writes it. */
  imageOrder(rank: number, conv?: ConvShape): readonly number[];
  /** Whether the input of a convolution with constant weights should have room for its padding. */
  wantsMargins(conv: ConvShape): boolean;
  /** Whether its programs keep caches between runs. Their plans may be speculative. */
  readonly keepsCaches?: boolean;
  /** Whether it moves a cache only as whole words of 4 bytes, and so cannot convert one either. */
  readonly movesCachesByWords?: boolean;
  /** The contiguous elements that a kernel handles at once. */
  readonly lanes: number;
  /** Keeps products from rounding their inputs to 8 bits, even where a model allows that. */
  readonly keepsPrecision?: boolean;
}

/** A call of a program, as a watcher sees it. */
export interface WatchedCall {
  readonly kind: string;
  /** The name of a kernel. */
  readonly name?: string;
  readonly nodes?: readonly Origin[];
  readonly lacksKernel?: boolean;
}

/** Is told when each call begins and ends. The calls of a body lie within the call of its node. */
export interface Watcher {
  begin(): void;
  /** `flops` is undefined for a call that had nothing to do at this run's sizes. */
  end(call: WatchedCall, flops: number | undefined): void;
}

/**
 * A plan that a backend has made ready to run. The runtime does the host calls of its outline, and asks the program
 * for the rest, by their places in the segment that it has bound.
 */
export interface Program {
  readonly outline: Outline;
  /** How many times its backend has made room after an `OutOfMemoryError`. */
  readonly freshStarts?: number;
  /** Finds memory for a segment. A run binds its segments in order, and passes the same object for the same sizes. */
  bind(segment: number, sizes: Sizes): void;
  /** Runs the device calls from `first` up to `end`. */
  run(first: number, end: number, watcher?: Watcher): Awaitable<void>;
  /** The tensor has the type and shape of the call's view, and is read before this returns. */
  upload(call: number, tensor: Tensor): void;
  /** Gives a new tensor. */
  download(call: number): Awaitable<Tensor>;
  /** Is told when a run is over, and with what error if it has failed. */
  endRun?(error?: unknown): void;
}

export interface Backend {
  readonly capabilities: Capabilities;
  /** The threads of the host that it computes on. */
  readonly threads: number;
  /** Whether it or its programs ever return a promise. */
  readonly isAsynchronous?: boolean;
  compile(plan: Plan): Awaitable<Program>;
  /** Frees the memory and threads of all its programs. */
  release(): void;
}

/** Goes on with a result: at once if it is there, and otherwise when it comes. */
export const andThen = <T, U>(result: Awaitable<T>, next: (value: T) => Awaitable<U>): Awaitable<U> =>
  result instanceof Promise ? result.then(next) : next(result);

/** The result of a backend that never waits, such as the CPU's. */
export function withoutWaiting<T>(result: Awaitable<T>): T {
  if (result instanceof Promise) throw new TypeError("a backend that was to answer at once gave a promise");
  return result;
}
