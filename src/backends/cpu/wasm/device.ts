import { host } from "#host";
import { UnsupportedError } from "../../../errors.ts";
import { ALIGNMENT, COMMAND, type Device, type Target, WORD_BYTES } from "../contract.ts";
import type { Kernel } from "../ir/kernel.ts";
import { routinesOf } from "../ir/routine.ts";
import { JUMP_ARGUMENTS, JUMPS } from "../jumps.ts";
import { Code, encodeModule, MAX_PAGES } from "./encoding.ts";
import { hasFusedMultiplyAdd, hasUnsignedDot } from "./relaxed.ts";
import { copyIntoZeros } from "./sparse-copy.ts";
import { type RunChunk, ThreadPool } from "./threads.ts";
import { ConstantPool, FAILED, LANES, translate } from "./translate.ts";

const PAGE_BYTES = 2 ** 16;
const MAX_BYTES = MAX_PAGES * PAGE_BYTES;

/** V8 has fifteen vector registers on x86-64, and loads all of a step's operands before it uses any. */
const ACCUMULATORS = 8;

/** run(command, chunk, scratch) calls the command's kernel once for each task of the chunk, which is not empty. */
function chunkLoop(): Code {
  const code = new Code(3);
  const command = 0;
  const task = 1;
  const scratch = 2;
  const end = code.local("i32");
  const header = (word: number) => code.get(command).access("i32.load_i32", word * WORD_BYTES);
  header(COMMAND.chunk).get(task).op("i32.mul").set(task);
  header(COMMAND.chunk).get(task).op("i32.add").set(end);
  return code.nest("loop", () => {
    code.integer(COMMAND.headerWords * WORD_BYTES).get(command);
    code.op("i32.add").get(task).get(scratch);
    header(COMMAND.kernel).op("call_indirect", 0, 0);
    code.get(task).integer(1).op("i32.add").set(task);
    header(COMMAND.tasks).get(task).op("i32.ne");
    code.get(end).get(task).op("i32.ne").op("i32.and").op("br_if", 0);
  });
}

export interface WasmOptions {
  readonly threads?: number;
  readonly fusedMultiplyAdd?: boolean;
}

export function encodeKernels(kernels: readonly Kernel[], fusedMultiplyAdd: boolean, shared: boolean) {
  const pool = new ConstantPool();
  const all = [...kernels, ...routinesOf(kernels)];
  const functions = all.map((kernel) => translate(kernel, all, pool, fusedMultiplyAdd));
  return encodeModule([...functions, chunkLoop()], pool.globals, shared);
}

export const WASM_TARGET: Target = { lanes: LANES, accumulators: ACCUMULATORS, integerTile: "bytePairs" };

export function createWasmDevice({ threads = 1, fusedMultiplyAdd = hasFusedMultiplyAdd() }: WasmOptions = {}): Device {
  const shared = threads > 1 && host.canShareMemory;
  const memory = new WebAssembly.Memory({ initial: 1, maximum: MAX_PAGES, shared });
  const threadPool = shared ? new ThreadPool(memory, threads) : undefined;
  let { buffer } = memory;
  let contents = new Uint8Array(buffer);
  let halves = new Int32Array(buffer);
  const word = (command: number, index: number) => halves[(command + index * WORD_BYTES) / 4];
  const addressIn = (jump: number, argument: number) => word(jump, COMMAND.headerWords + argument) >>> 0;
  const integerAt = (address: number) => (halves[address / 4] >>> 0) + 2 ** 32 * halves[address / 4 + 1];
  /** Counts the turn of a loop, and returns whether the jump is taken. */
  function takesJump(jump: number): boolean {
    const isNext = word(jump, COMMAND.kernel) === JUMPS.next;
    const counter = addressIn(jump, JUMP_ARGUMENTS.turn);
    const turn = isNext ? integerAt(counter) + 1 : 0;
    halves[counter / 4] = turn;
    halves[counter / 4 + 1] = Math.floor(turn / 2 ** 32);
    const isAllowed = turn < integerAt(addressIn(jump, JUMP_ARGUMENTS.limit));
    return isNext === (isAllowed && contents[addressIn(jump, JUMP_ARGUMENTS.condition)] !== 0);
  }
  return {
    target: { ...WASM_TARGET, hasSmallDot: hasUnsignedDot(memory, shared) },
    threads: shared ? threads : 1,
    origin: ALIGNMENT,
    reserve(end) {
      const size = buffer.byteLength;
      if (end <= size) return;
      const refusal = (why: string) => `this run needs ${Math.ceil(end / 2 ** 20)} MiB of memory, but ${why}`;
      if (end > MAX_BYTES) {
        throw new UnsupportedError(refusal("the wasm engine can address only 4096 MiB: use the native engine"));
      }
      // The memory grows in large steps: V8 collects garbage on each growth, and a page costs nothing until it is
      // touched.
      const wanted = Math.max(end, Math.min(2 * size, size + 2 ** 28, MAX_BYTES));
      try {
        memory.grow(Math.ceil((wanted - size) / PAGE_BYTES));
      } catch (cause) {
        throw new UnsupportedError(refusal("the system would not give that much"), { cause });
      }
      ({ buffer } = memory);
      [contents, halves] = [new Uint8Array(buffer), new Int32Array(buffer)];
    },
    write: (address, bytes) => contents.set(bytes, address),
    readIntoZeros: (address, into) => copyIntoZeros(new Uint8Array(buffer, address, into.length), into),
    read: (address, into) => into.set(new Uint8Array(buffer, address, into.length)),
    build: (kernels) => ({ module: encodeKernels(kernels, fusedMultiplyAdd, shared) }),
    load(code) {
      if (!("module" in code)) throw new TypeError("the wasm device cannot load native code");
      const bytes = code.module;
      const run = new WebAssembly.Instance(new WebAssembly.Module(bytes), { env: { memory } }).exports.run as RunChunk;
      const published = threadPool?.publish(bytes);
      return {
        run(commands, count, scratch, stride) {
          halves[FAILED / 4] = 0;
          let done = 0;
          for (let command = commands; done >= 0 && done < count; ) {
            if (word(command, COMMAND.kernel) < 0 && takesJump(command)) {
              done += word(command, COMMAND.headerWords + JUMP_ARGUMENTS.commands);
              command += WORD_BYTES * word(command, COMMAND.headerWords + JUMP_ARGUMENTS.words);
              continue;
            }
            const chunks = Math.ceil(word(command, COMMAND.tasks) / word(command, COMMAND.chunk));
            if (chunks > 1 && published !== undefined)
              threadPool?.share(published, run, command, chunks, scratch, stride);
            else for (let chunk = 0; chunk < chunks; chunk++) run(command, chunk, scratch);
            if (halves[FAILED / 4] !== 0) return done;
            command += WORD_BYTES * (COMMAND.headerWords + word(command, COMMAND.argumentCount));
            done++;
          }
          return done;
        },
      };
    },
    release: () => threadPool?.stop(),
  };
}
