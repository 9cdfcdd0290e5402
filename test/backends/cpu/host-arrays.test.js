import { expect, onTestFinished, test, vi } from "vitest";
import { loadAddon } from "../../../src/backends/cpu/native/addon.ts";
import { createNativeDevice } from "../../../src/backends/cpu/native/device.ts";
import { NativeHostArrays } from "../../../src/backends/cpu/native/host-arrays.ts";
import { hasCompiler } from "../../support/native.js";

const MIB = 2 ** 20;

/** Host arrays whose reports to V8 are listed, in MiB. */
function reporting() {
  const reports = [];
  const arrays = new NativeHostArrays({
    locate: () => 16,
    zeros: (bytes) => new ArrayBuffer(bytes),
    report_memory: (change) => reports.push(change / MIB),
  });
  const run = (count, size) => {
    arrays.expect(count, count * size * MIB);
    for (let made = 0; made < count; made++) arrays.allocate(size * MIB, "any");
  };
  return { arrays, reports, run };
}

const repeated = (count, change) => new Array(count).fill(change);

test("many large results are reported for several runs at once, and the reports add up to nothing", () => {
  const { arrays, reports, run } = reporting();
  for (let count = 0; count < 4; count++) run(10, 11);
  arrays.dropCredit();
  expect(reports).toEqual([330, ...repeated(30, -11), 330, ...repeated(10, -11), -220]);
});

test("runs of other sizes never take more than was reported", () => {
  const { reports, run } = reporting();
  run(8, 1);
  run(3, 50);
  run(1, 50);
  expect(reports).toEqual([128, ...repeated(8, -1), -50, -50, -20]);
});

test.each([
  ["few results", 2, 50],
  ["small results", 10, 0.5],
  ["results of which two runs' would pass the limit", 10, 20],
])("nothing is reported for %s", (_, count, size) => {
  const { arrays, reports, run } = reporting();
  run(count, size);
  arrays.dropCredit();
  expect(reports).toEqual([]);
});

test.skipIf(!hasCompiler)("the addon gives ordinary buffers of zeros, and refuses a size that is too large", () => {
  const addon = loadAddon();
  const memory = addon.zeros(33 * MIB, ArrayBuffer);
  const moved = structuredClone(memory, { transfer: [memory] });
  expect(memory.byteLength).toBe(0);
  expect(Buffer.from(moved).equals(Buffer.alloc(33 * MIB))).toBe(true);
  expect(new NativeHostArrays(addon).allocate(2 ** 52, "zeros")).toBeUndefined();
});

test("no address is given out if the addon makes no buffer, as in a worker that is ending", () => {
  const arrays = new NativeHostArrays({ locate: () => 0, zeros: () => undefined, report_memory() {} });
  expect(arrays.allocate(33 * MIB + 128, "zeros")).toBeUndefined();
});

test.skipIf(!hasCompiler)("the devices of a thread share one credit, and leave none behind", () => {
  // This drops what earlier tests in the process have left.
  createNativeDevice().release();
  const reports = vi.spyOn(loadAddon(), "report_memory");
  onTestFinished(() => reports.mockRestore());
  const credit = () => reports.mock.calls.reduce((sum, [change]) => sum + change / MIB, 0);
  const devices = [1, 2, 3].map(() => createNativeDevice());
  for (const device of devices) device.expectHostArrays(10, 110 * MIB);
  const whileOpen = credit();
  for (const device of devices) device.release();
  expect([whileOpen, credit()]).toEqual([330, 0]);
});
