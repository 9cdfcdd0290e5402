/** A device for `Bench` whose kernels are built for 64-bit Arm, and run under QEMU. */
import { execFileSync, spawnSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { C_FLAGS, translateToC } from "../../../src/backends/cpu/c/translate.ts";
import { COMMAND } from "../../../src/backends/cpu/contract.ts";

const COMPILER = "aarch64-linux-gnu-gcc";
const EMULATOR = "qemu-aarch64";

/** The programs that emulation needs and that are not installed. */
export const MISSING_FOR_ARM = [COMPILER, EMULATOR].filter((program) => spawnSync(program, ["--version"]).status !== 0);

/** Builds a C program for Arm and runs it. `cpu` is one of QEMU's. Returns what the program wrote. */
export function runOnArm(source, flags, { cpu = "max", args = [], input } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "tgc-arm-"));
  const program = join(folder, "program");
  try {
    execFileSync(COMPILER, ["-static", "-w", "-o", program, "-x", "c", "-", ...flags, "-lm"], { input: source });
    return execFileSync(EMULATOR, ["-cpu", cpu, program, ...args.map(String)], { input, maxBuffer: 2 ** 26 });
  } finally {
    rmSync(folder, { recursive: true });
  }
}

const ORIGIN = 2 ** 28;

/** Reads the device's memory, runs the commands, and writes the memory back. */
const MAIN = `
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
int main(int argc, char **argv) {
  long size = atol(argv[1]), count = atol(argv[3]);
  char *memory = mmap((void *)${ORIGIN}, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  if (fread(memory, 1, size, stdin) != size) return 1;
  for (int64_t *command = (int64_t *)atol(argv[2]); count--; command += ${COMMAND.headerWords} + command[${COMMAND.argumentCount}])
    for (long task = 0; task < command[${COMMAND.tasks}]; task++)
      if (tgc_kernels[command[${COMMAND.kernel}]](command + ${COMMAND.headerWords}, task, atol(argv[4]))) return 1;
  return fwrite(memory, 1, size, stdout) != size;
}`;

export function createArmDevice({ target, flags, newerFlags = [] }) {
  let memory;
  return {
    target,
    origin: ORIGIN,
    reserve(end) {
      memory = new Uint8Array(end - ORIGIN);
    },
    write: (address, bytes) => memory.set(bytes, address - ORIGIN),
    read: (address, into) => into.set(memory.subarray(address - ORIGIN, address - ORIGIN + into.length)),
    build: (kernels) => translateToC(kernels, target.lanes) + MAIN,
    load: (source) => ({
      run(commands, count, scratch) {
        const args = [memory.length, commands, count, scratch];
        memory = runOnArm(source, [...C_FLAGS, ...flags, ...newerFlags], { args, input: memory });
        return count;
      },
    }),
    release() {},
  };
}
