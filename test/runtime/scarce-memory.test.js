/** Here the host refuses any WebAssembly memory that could grow past 32 MiB, as iOS refuses one of 4 GB. */
import { beforeAll, expect, test, vi } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/runtime/compile.ts";
import { pinned } from "../../src/tensor/pinned.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { choose, loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";

const FLOATS_PER_MIB = 2 ** 18;
const COUNT = Fact.tensor("int64", []);
const int = (value) => Tensor.scalar(value, "int64");

let grantedMebibytes = 32;

beforeAll(() => {
  const { Memory } = WebAssembly;
  vi.spyOn(WebAssembly, "Memory").mockImplementation(
    class {
      constructor(limits) {
        if (limits.maximum > 16 * grantedMebibytes) throw new RangeError("Out of memory");
        // biome-ignore lint/correctness/noConstructorReturn: an instance must be a real memory
        return new Memory(limits);
      }
    },
  );
});

/** A tensor of this many MiB, which is all zeros but for its last element. */
function ending(mebibytes, last) {
  const data = new Float32Array(mebibytes * FLOATS_PER_MIB);
  data[data.length - 1] = last;
  return Tensor.from(data, [data.length]);
}

const sum = (g, x) => g.op("ReduceSum", [x], { keepdims: 0 });
const resultOf = async (session, feeds) => (await session.run(feeds)).y0.data[0];

test.each([1, 2])("with %d threads, a session runs up to the limit, and a refusal names it", async (threads) => {
  const session = await compile(
    buildModel({ x: ["n"] }, (g, { x }) => sum(g, x)),
    { threads },
  );
  for (const size of [12, 17, 1, 31]) expect(await resultOf(session, { x: ending(size, size) })).toBe(size);
  await expect(session.run({ x: ending(33, 1) })).rejects.toThrow("this system gives the wasm engine only 32 MiB");
  expect(await resultOf(session, { x: ending(30, 5) })).toBe(5);
  session.release();
});

test("the arenas of other segments make way", async () => {
  const model = buildModel({ x: ["n"], count: Fact.tensor("int64", [1]) }, (g, { x, count }) =>
    sum(g, g.op("CumSum", [g.op("Expand", [sum(g, x), count]), int(0)])),
  );
  const session = await compile(model, { threads: 1 });
  const run = (size, count) => resultOf(session, { x: ending(size, 0), count: Tensor.from([BigInt(count)]) });
  for (let turn = 0; turn < 2; turn++) {
    expect(await run(28, 1)).toBe(0);
    expect(await run(1, 14 * FLOATS_PER_MIB)).toBe(0);
  }
  expect(await resultOf(session, { x: ending(28, 2), count: Tensor.from([3n]) })).toBe(12);
  session.release();
});

test("the arenas and weights of other variants make way, and come back", async () => {
  const model = buildModel({ x: ["n"], mode: COUNT, at: COUNT }, (g, { x, mode, at }) => {
    const branch =
      (last) =>
      (b, [values, index]) =>
        b.op("Add", [sum(b, values), b.op("Gather", [ending(10, last), index])]);
    return choose(g, g.op("Equal", [mode, int(0)]), [x, at], branch(100), branch(200));
  });
  const session = await compile(model, { threads: 1 });
  const run = (mode, size) => resultOf(session, { x: ending(size, size), mode: int(mode), at: int(-1) });
  expect([await run(0, 20), await run(1, 20), await run(0, 1), await run(0, 21)]).toEqual([120, 220, 101, 121]);
  session.release();
});

test("an input that is held for later runs makes way", async () => {
  const model = buildModel({ a: ["n"], b: ["m"] }, (g, { a, b }) => g.op("Add", [sum(g, a), sum(g, b)]));
  const session = await compile(model, { threads: 1 });
  const held = pinned(ending(12, 1));
  const repeat = async (a, b) => {
    for (let turn = 0; turn < 3; turn++) expect(await resultOf(session, { a, b })).toBe(a.data.at(-1) + b.data.at(-1));
  };
  await repeat(held, ending(1, 2));
  await repeat(held, ending(18, 3));
  await repeat(ending(1, 4), ending(29, 5));
  await repeat(held, ending(1, 6));
  session.release();
});

test("caches make way, and their tensors stay right", async () => {
  const model = buildModel({ past: ["held"], x: ["n"], other: ["m"] }, (g, { past, x, other }) => {
    const present = g.op("Concat", [past, g.op("Neg", [x])], { axis: 0 });
    return [g.op("Add", [sum(g, present), sum(g, other)]), present];
  });
  const session = await compile(model, { threads: 1 });
  const step = (past, other = 1) => session.run({ past, x: Tensor.from([-1]), other: ending(other, 0) });
  let pasts = [ending(5, 10), ending(5, 20)];
  for (const other of [1, 1, 1, 22, 1]) {
    const next = [];
    for (const past of pasts) next.push((await step(past, other)).y1);
    pasts = next;
  }
  expect(pasts.map(({ data }) => [...data.slice(-6)])).toEqual([10, 20].map((last) => [last, 1, 1, 1, 1, 1]));
  session.release();
});

test("a body that finds no memory starts the whole run again", async () => {
  const model = buildModel({ x: ["n"], y: ["m"] }, (g, { x, y }) => {
    const [doubled] = loop(g, { trips: g.op("Identity", [int(2)]), state: [y] }, (b, [, goesOn, state]) => [
      b.op("Identity", [goesOn]),
      b.op("Tile", [state, [2]]),
    ]);
    return g.op("Add", [sum(g, x), sum(g, doubled)]);
  });
  const session = await compile(model, { threads: 1 });
  expect(await resultOf(session, { x: ending(28, 1), y: Tensor.from([2]) })).toBe(9);
  expect(await resultOf(session, { x: ending(1, 3), y: ending(2, 5) })).toBe(23);
  session.release();
});

test("the room that a loop has gained makes way for a later segment", async () => {
  // The loop starts with room for 16 MiB, and then takes 64. The smaller memories of the other tests expire first.
  grantedMebibytes = 128;
  await new Promise((resolve) => setTimeout(resolve, 60));
  const model = buildModel({ x: [1], last: COUNT, count: Fact.tensor("int64", [1]) }, (g, { x, last, count }) => {
    const [, stack] = loop(g, { state: [x], captures: [last] }, (b, [i, , state], [end]) => [
      b.op("Less", [i, end]),
      b.op("Neg", [state]),
      b.op("Expand", [state, [2 ** 12]]),
    ]);
    return g.op("Expand", [sum(g, stack), count]);
  });
  const session = await compile(model, { threads: 1 });
  const run = (last, count) =>
    resultOf(session, { x: Tensor.from([1]), last: int(last), count: Tensor.from([BigInt(count)]) });
  expect([await run(1101, 1), await run(2, 80 * FLOATS_PER_MIB)]).toEqual([0, 4096]);
  session.release();
});
