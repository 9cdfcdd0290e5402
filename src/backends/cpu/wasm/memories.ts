/**
 * The supply of WebAssembly memories. Only the garbage collector can free one, and V8 does not count a shared one as a
 * reason to run. So a memory that a device gives up is kept for a moment, for the next device that needs about as much.
 * If none comes, it is dropped, and the collector is prompted. Until that has freed it, a device can still take it.
 */
import { UnsupportedError } from "../../../errors.ts";
import { MAX_PAGES } from "./encoding.ts";
import { threadPool } from "./threads.ts";

const PAGE_BYTES = 2 ** 16;
const MIB = 2 ** 20;
const MAX_BYTES = MAX_PAGES * PAGE_BYTES;

/** The least maximum that is asked for. */
const MIN_BYTES = 16 * MIB;

/** How long a spare memory waits for a device. */
const SPARE_MS = 50;

/** Dropped memories of fewer bytes in all can wait for the collector's own time. */
const WORTH_COLLECTING = 16 * MIB;

/** V8 starts a collection when array buffers have grown by 64 MiB since the last. */
const BALLAST_BYTES = 128 * MIB;

export interface Memory {
  readonly wasm: WebAssembly.Memory;
  readonly isShared: boolean;
  /** The bytes to which it can grow. */
  readonly maximum: number;
  /** The most bytes that any device has reserved in it. All that follow are still 0, and cost nothing. */
  used: number;
}

/** A memory that no device uses. Only the timer that drops it keeps it alive. */
interface Spare extends Omit<Memory, "wasm"> {
  readonly wasm: WeakRef<WebAssembly.Memory>;
  timer?: ReturnType<typeof setTimeout>;
}

const spares = new Set<Spare>();
const whenCollected = new FinalizationRegistry<Spare>((spare) => spares.delete(spare));
let droppedBytes = 0;

/** A host may set aside the addresses for the whole maximum at once, and iOS has too few for 4 GB. */
function createMemory(isShared: boolean): Memory {
  for (let maximum = MAX_BYTES; ; maximum /= 2) {
    try {
      const wasm = new WebAssembly.Memory({ initial: 1, maximum: maximum / PAGE_BYTES, shared: isShared });
      return { wasm, isShared, maximum, used: PAGE_BYTES };
    } catch (cause) {
      if (maximum > MIN_BYTES) continue;
      throw new UnsupportedError("the system would not set aside memory for the wasm engine", { cause });
    }
  }
}

/**
 * Takes the largest spare that `suits`, and erases what its last device left. A device that needs `bytes` gets none of
 * over twice that size, or else a small session could keep a large memory from being freed.
 */
function takeSpare(bytes: number, suits: (spare: Spare) => boolean): Memory | undefined {
  const candidates = [...spares].filter((spare) => spare.used <= 2 * bytes + MIB && suits(spare));
  for (const spare of candidates.sort((a, b) => b.used - a.used)) {
    clearTimeout(spare.timer);
    spares.delete(spare);
    whenCollected.unregister(spare);
    const wasm = spare.wasm.deref();
    if (!wasm) continue;
    const { isShared, maximum, used } = spare;
    new Uint8Array(wasm.buffer).fill(0, 0, used);
    return { wasm, isShared, maximum, used };
  }
  return undefined;
}

/** A memory of at least one page, with nothing but zeros. */
export const takeMemory = (isShared: boolean): Memory =>
  takeSpare(0, (spare) => spare.isShared === isShared) ?? createMemory(isShared);

/** Returns false if the system refuses. */
function growTo({ wasm }: Memory, bytes: number): boolean {
  try {
    wasm.grow(Math.ceil((bytes - wasm.buffer.byteLength) / PAGE_BYTES));
    return true;
  } catch {
    return false;
  }
}

/** Returns false if the system refuses. */
function reserveIn(memory: Memory, end: number): boolean {
  const size = memory.wasm.buffer.byteLength;
  // The memory grows in large steps: V8 collects garbage on each growth, and a page costs nothing until it is touched.
  const step = Math.min(2 * size, size + 256 * MIB, memory.maximum);
  if (end > size && !(step > end && growTo(memory, step)) && !growTo(memory, end)) return false;
  memory.used = Math.max(memory.used, PAGE_BYTES * Math.ceil(end / PAGE_BYTES));
  return true;
}

function refusal({ maximum }: Memory, end: number): UnsupportedError {
  let why = "the system would not give that much";
  if (end > MAX_BYTES) why = `the wasm engine can address only ${MAX_BYTES / MIB} MiB: use the native engine`;
  else if (end > maximum) why = `this system gives the wasm engine only ${maximum / MIB} MiB`;
  return new UnsupportedError(`this run needs ${Math.ceil(end / MIB)} MiB of memory, but ${why}`);
}

/**
 * Returns a memory with the same contents, in which the addresses up to `end` are usable. It is a spare if one has far
 * more pages that the system has already supplied, and the caller must then give up the old memory.
 */
export function enlarged(memory: Memory, end: number): Memory {
  const { isShared, maximum, used } = memory;
  if (end > maximum) throw refusal(memory, end);
  const spare = takeSpare(end, (it) => it.isShared === isShared && it.maximum >= maximum && it.used > 2 * used);
  if (!reserveIn(spare ?? memory, end)) {
    if (spare) giveUp(spare);
    throw refusal(memory, end);
  }
  if (spare) new Uint8Array(spare.wasm.buffer).set(new Uint8Array(memory.wasm.buffer, 0, used));
  return spare ?? memory;
}

function later(action: () => void, milliseconds: number): ReturnType<typeof setTimeout> {
  const timer = setTimeout(action, milliseconds);
  // Under Node, a timer would keep the process alive. In a page it is a number.
  if (typeof timer === "object") timer.unref();
  return timer;
}

/** No code may use the memory any more. */
export function giveUp(memory: Memory): void {
  if (threadPool.hasStalledIn(memory.wasm)) return;
  const spare: Spare = { ...memory, wasm: new WeakRef(memory.wasm) };
  spare.timer = later(() => drop(spare, memory), SPARE_MS);
  spares.add(spare);
  whenCollected.register(memory.wasm, spare, spare);
}

function drop(spare: Spare, memory: Memory): void {
  spare.timer = undefined;
  // A new memory may be granted more than this one was.
  if (memory.maximum < MAX_BYTES) spares.delete(spare);
  threadPool.letGoOf(memory.wasm);
  droppedBytes += memory.used;
  if (droppedBytes < WORTH_COLLECTING) return;
  droppedBytes = 0;
  // A collection that began now would find the memory on the stack.
  later(promptCollector, 0);
}

/** Makes garbage that the collector counts. Its pages are never touched, so it takes no real memory. */
function promptCollector(): void {
  try {
    new ArrayBuffer(BALLAST_BYTES);
  } catch {
    // A host collects garbage before it refuses an allocation.
  }
}
