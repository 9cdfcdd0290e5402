import { UnsupportedError } from "../../errors.ts";
import { COMMAND_HEADER_WORDS, type Device } from "../contract.ts";
import { Code, encodeModule } from "./encoding.ts";
import { ConstantPool, FAILED, LANES, translate, WORD_BYTES } from "./translate.ts";

const PAGE_BYTES = 2 ** 16;
const MAX_BYTES = 2 ** 32;

/** x86-64 has sixteen, and V8 keeps one for itself. */
const REGISTERS = 15;

/** run(commands, count, scratch) calls each command's kernel once per task, and stops at a command that fails. */
function commandLoop(): Code {
  const code = new Code(3);
  const [command, remaining, scratch, task, args] = [0, 1, 2, code.local("i32"), code.local("i32")];
  const [KERNEL, TASKS, ARGUMENTS] = [0, 1, 2];
  const header = (word: number) => code.get(command).access("i32.load_i32", word * WORD_BYTES);
  const repeatWhile = (condition: () => Code, body: () => void) =>
    code.nest("loop", () =>
      condition().nest("if", () => {
        body();
        code.op("br", 1);
      }),
    );
  const hasCommand = () => code.get(remaining);
  const hasTask = () => header(TASKS).get(task).op("i32.ne");
  return repeatWhile(hasCommand, () => {
    code.integer(COMMAND_HEADER_WORDS * WORD_BYTES).get(command);
    code.op("i32.add").set(args).integer(0).set(task);
    repeatWhile(hasTask, () => {
      code.get(args).get(task).get(scratch);
      header(KERNEL).op("call_indirect", 0, 0);
      code.get(task).integer(1).op("i32.add").set(task);
    });
    code.integer(FAILED).access("i32.load_i32", 0);
    code.nest("if", () => code.op("return"));
    header(ARGUMENTS).integer(WORD_BYTES).op("i32.mul").get(args).op("i32.add").set(command);
    code.get(remaining).integer(1).op("i32.sub").set(remaining);
  });
}

function hasFusedMultiplyAdd(): boolean {
  const code = new Code(3);
  const x = code.local("v128");
  code.get(x).get(x).get(x).op("f32x4.relaxed_madd").set(x);
  return WebAssembly.validate(encodeModule([code], []));
}

/** WebAssembly SIMD on the calling thread. */
export function createWasmDevice(fusedMultiplyAdd = hasFusedMultiplyAdd()): Device {
  let held: WebAssembly.Memory | undefined = new WebAssembly.Memory({ initial: 1 });
  const memory = () => {
    if (!held) throw new Error("the wasm device has been released");
    return held;
  };
  return {
    target: { lanes: LANES, registers: REGISTERS },
    reserve(bytes) {
      const size = memory().buffer.byteLength;
      if (bytes <= size) return;
      // V8 collects garbage on each growth, and a page costs nothing until it is touched.
      const wanted = Math.max(bytes, Math.min(2 * size, size + 2 ** 28, MAX_BYTES));
      const refusal = (why: string) =>
        `this run needs ${Math.ceil(bytes / 2 ** 20)} MiB of memory, but ${why}; use smaller inputs or a smaller model`;
      if (bytes > MAX_BYTES) throw new UnsupportedError(refusal("the wasm engine can address only 4096 MiB"));
      try {
        memory().grow(Math.ceil((wanted - size) / PAGE_BYTES));
      } catch (cause) {
        throw new UnsupportedError(refusal("the system would not give that much"), { cause });
      }
    },
    bytes: (address, length) => new Uint8Array(memory().buffer, address, length),
    load(kernels) {
      const pool = new ConstantPool();
      const functions = [...kernels.map((kernel) => translate(kernel, pool, fusedMultiplyAdd)), commandLoop()];
      const module = new WebAssembly.Module(encodeModule(functions, pool.globals));
      const { exports } = new WebAssembly.Instance(module, { env: { memory: memory() } });
      const run = exports.run as (commands: number, count: number, scratch: number) => void;
      let failed = new Int32Array(0);
      return {
        run(commands, count, scratch) {
          // Growing the memory empties every array on it.
          if (failed.length === 0) failed = new Int32Array(memory().buffer, FAILED, 1);
          failed[0] = 0;
          run(commands, count, scratch);
          return failed[0] === 0;
        },
      };
    },
    release() {
      held = undefined;
    },
  };
}
