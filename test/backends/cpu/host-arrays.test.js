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
  const run = (...sizes) => {
    arrays.expect(MIB * sizes.reduce((sum, size) => sum + size));
    for (const size of sizes) expect(arrays.allocate(size * MIB, "any").memory.byteLength).toBe(size * MIB);
  };
  return { arrays, reports, run };
}

test("large results are reported for several runs at once, and the reports add up to nothing", () => {
  const { arrays, reports, run } = reporting();
  for (let count = 0; count < 4; count++) run(50, 60);
  arrays.release();
  expect(reports).toEqual([330, -50, -60, -50, -60, -50, -60, 330, -50, -60, -220]);
});

test("runs of other sizes never take more than was reported", () => {
  const { reports, run } = reporting();
  run(150);
  run(100);
  run(40);
  run(40);
  run(40);
  expect(reports).toEqual([300, -150, -100, -40, -10]);
});

test("nothing is reported for small results, or for those of which two would pass the limit", () => {
  const { arrays, reports, run } = reporting();
  run(30, 30);
  run(100, 100);
  arrays.expect(0);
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
