import fc from "fast-check";
import { expect, test } from "vitest";
import { ALIGNMENT } from "../../../src/backends/cpu/contract.ts";
import { ArenaLayout } from "../../../src/backends/cpu/memory/arena.ts";
import { FreeList } from "../../../src/backends/cpu/memory/free-list.ts";
import * as D from "../../../src/dims/index.ts";

test("live ranges are aligned and never overlap, and all come back", () => {
  fc.assert(
    fc.property(fc.array(fc.tuple(fc.boolean(), fc.nat(500)), { maxLength: 80, size: "max" }), (actions) => {
      const free = new FreeList();
      const live = [];
      for (const [gives, n] of actions) {
        if (gives && live.length > 0) free.give(...live.splice(n % live.length, 1)[0]);
        else live.push([free.take(n), n]);
        const sorted = live.toSorted(([a], [b]) => a - b);
        const ends = sorted.map(([address, bytes]) => address + bytes);
        expect(sorted.every(([address], i) => address % ALIGNMENT === 0 && address >= (ends[i - 1] ?? 0))).toBe(true);
        expect(Math.max(0, ...ends)).toBeLessThanOrEqual(free.peak);
      }
      for (const range of live) free.give(...range);
      expect(free.take(1 << 20)).toBe(0);
    }),
  );
});

test("a chain of any length needs room for two tensors", () => {
  const buffers = Array.from({ length: 50 }, () => ({ bytes: 1024, constant: false }));
  const events = buffers.flatMap((buffer, i) => (i === 0 ? [buffer] : [buffer, buffers[i - 1]]));
  const layout = new ArenaLayout(events);
  layout.fit((bytes) => bytes);
  expect(layout.bytes).toBe(2048);
});

test("a size that keeps growing is rarely planned for, and its buffers never overlap", () => {
  const buffers = [{ bytes: D.symbol("n") }, { bytes: D.symbol("n") }];
  const layout = new ArenaLayout(buffers);
  let plans = 0;
  for (let n = 1; n <= 100_000; n += 7) {
    if (layout.fit(() => n)) plans++;
    if (layout.offsets.get(buffers[1]) < n || layout.bytes < 2 * n) expect.fail(`no room for ${n} bytes`);
  }
  expect(plans).toBeLessThan(25);
});
