import { expect, test } from "vitest";
import { ALIGNMENT } from "../../../src/backends/cpu/contract.ts";
import { copy } from "../../../src/backends/cpu/generators/pointwise.ts";
import { KernelBuilder } from "../../../src/backends/cpu/ir/builder.ts";
import { constant } from "../../../src/backends/cpu/ir/value.ts";
import { Schedule } from "../../../src/backends/cpu/schedule.ts";
import { createWasmDevice } from "../../../src/backends/cpu/wasm/device.ts";

test("memory past 4 GB is refused", () => {
  expect(() => createWasmDevice().reserve(2 ** 32 + 1)).toThrow(/4096 MiB: use the native engine/);
});

test("a module works at addresses past 2 GB, in memory that grew after it was loaded", () => {
  const device = createWasmDevice();
  const schedule = new Schedule(device.target);
  copy(schedule, schedule.allocate("uint8", [21]), schedule.allocate("uint8", [21]));
  const [{ kernel, args, tasks }] = schedule.launches;
  const executable = device.load(device.build([kernel]));
  expect(executable.run(ALIGNMENT, 0, 0, 0)).toBe(0);

  const [read, write, commands] = [2 ** 31 - 8, 2 ** 31 + 64, 2 ** 31 + 128];
  device.reserve(commands + 128);
  const values = Uint8Array.from({ length: 21 }, (_, i) => i + 1);
  const words = BigInt64Array.from(
    [0, tasks, tasks, args.length, ...args.map(({ kind }) => ({ read, write })[kind])],
    BigInt,
  );
  device.write(read, values);
  device.write(commands, new Uint8Array(words.buffer));
  expect(executable.run(commands, 1, 0, 0)).toBe(1);
  const copied = new Uint8Array(21);
  device.read(write, copied);
  expect(copied).toEqual(values);
});

test("a type mistake fails as the kernel is written", () => {
  const k = new KernelBuilder(createWasmDevice().target);
  const vector = constant(1, "vf32");
  expect(() => vector.add(k.task)).toThrow(TypeError);
  expect(() => k.if(k.task, () => {})).toThrow(TypeError);
  expect(() => k.store("i32", k.scratch, 0, vector)).toThrow(TypeError);
  expect(() => k.set(k.let(vector.add(1)), 2)).toThrow(TypeError);
});
