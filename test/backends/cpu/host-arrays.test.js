import { expect, test } from "vitest";
import { loadAddon } from "../../../src/backends/cpu/native/addon.ts";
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
  arrays.release();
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
  arrays.release();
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
