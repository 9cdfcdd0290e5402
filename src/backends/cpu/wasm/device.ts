import { host } from "#host";
import { ALIGNMENT, COMMAND, type Device, type Target, WORD_BYTES } from "../contract.ts";
import type { Kernel } from "../ir/kernel.ts";
import { routinesOf } from "../ir/routine.ts";
import { JUMP_ARGUMENTS, JUMPS } from "../jumps.ts";
import { Code, encodeModule } from "./encoding.ts";
import { enlarged, giveUp, type Memory, takeMemory } from "./memories.ts";
import { hasFusedMultiplyAdd, hasUnsignedDot } from "./relaxed.ts";
import { copyIntoZeros } from "./sparse-copy.ts";
import { Job } from "./threads.ts";
import { ConstantPool, FAILED, LANES, translate } from "./translate.ts";
import type { RunChunk } from "./worker.ts";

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

export const WASM_TARGET: Target = {
  lanes: LANES,
  accumulators: ACCUMULATORS,
  integerTile: "bytePairs",
  unrolledSteps: 8,
};

/** A module on the device's present memory. Only one on a shared memory has a job. */
interface Instance {
  readonly run: RunChunk;
  readonly job?: Job;
}

export function createWasmDevice({ threads = 1, fusedMultiplyAdd = hasFusedMultiplyAdd() }: WasmOptions = {}): Device {
  const shared = threads > 1 && host.canShareMemory;
  // Only these four refer to the memory, so whoever still holds a released device cannot reach it, or keep it alive.
  let memory: Memory | undefined = takeMemory(shared);
  let contents = new Uint8Array(memory.wasm.buffer);
  let halves = new Int32Array(contents.buffer);
  const instances = new Map<WebAssembly.Module, Instance>();
  function ownMemory(): Memory {
    if (!memory) throw new Error("the wasm device has been released");
    return memory;
  }
  /** Takes up another memory, or the same one after it has grown. */
  function useMemory(next: Memory | undefined): void {
    if (memory && memory !== next) {
      for (const { job } of instances.values()) job?.withdraw();
      instances.clear();
      giveUp(memory);
    }
    memory = next;
    contents = new Uint8Array(next?.wasm.buffer ?? new ArrayBuffer(0));
    halves = new Int32Array(contents.buffer);
  }
  function instantiate(module: WebAssembly.Module): Instance {
    const { wasm } = ownMemory();
    const run = new WebAssembly.Instance(module, { env: { memory: wasm } }).exports.run as RunChunk;
    const instance = { run, job: shared ? new Job(module, wasm, run, threads) : undefined };
    instances.set(module, instance);
    return instance;
  }
  const bytesAt = (address: number, length: number) => new Uint8Array(contents.buffer, address, length);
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
    target: { ...WASM_TARGET, hasSmallDot: hasUnsignedDot(memory.wasm, shared) },
    threads: shared ? threads : 1,
    origin: ALIGNMENT,
    reserve(end) {
      if (end > ownMemory().used) useMemory(enlarged(ownMemory(), end));
    },
    write: (address, bytes) => contents.set(bytes, address),
    readIntoZeros: (address, into) => copyIntoZeros(bytesAt(address, into.length), into),
    read: (address, into) => into.set(bytesAt(address, into.length)),
    build: (kernels) => ({ module: encodeKernels(kernels, fusedMultiplyAdd, shared) }),
    load(code) {
      if (!("module" in code)) throw new TypeError("the wasm device cannot load native code");
      const module = new WebAssembly.Module(code.module);
      instantiate(module);
      return {
        run(commands, count, scratch, stride) {
          const { run, job } = instances.get(module) ?? instantiate(module);
          halves[FAILED / 4] = 0;
          let done = 0;
          for (let command = commands; done >= 0 && done < count; ) {
            if (word(command, COMMAND.kernel) < 0 && takesJump(command)) {
              done += word(command, COMMAND.headerWords + JUMP_ARGUMENTS.commands);
              command += WORD_BYTES * word(command, COMMAND.headerWords + JUMP_ARGUMENTS.words);
              continue;
            }
            const chunks = Math.ceil(word(command, COMMAND.tasks) / word(command, COMMAND.chunk));
            if (chunks > 1 && job) job.share(command, chunks, scratch, stride);
            else for (let chunk = 0; chunk < chunks; chunk++) run(command, chunk, scratch);
            if (halves[FAILED / 4] !== 0) return done;
            command += WORD_BYTES * (COMMAND.headerWords + word(command, COMMAND.argumentCount));
            done++;
          }
          return done;
        },
      };
    },
    release: () => useMemory(undefined),
  };
}
