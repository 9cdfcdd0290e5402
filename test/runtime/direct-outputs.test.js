import { afterEach, expect, test, vi } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { host } from "../../src/host/node.ts";
import { compile, compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

const WIDTH = 257;
const ROWS = 300;

/** A plain result, one that a kernel reads as well, a Concat, and sums into tables of 0, -0 and integers. */
const model = buildModel({ x: ["n", WIDTH], at: Fact.tensor("int64", [2, 1]) }, (g, { x, at }) => {
  const read = g.op("Abs", [x]);
  const rows = g.op("Slice", [x, [0], [2], [0]]);
  const table = (start, updates) =>
    g.op("ScatterND", [g.op("Expand", [start, g.op("Shape", [x])]), at, updates], { reduction: "add" });
  return [
    g.op("Relu", [x]),
    read,
    g.op("Concat", [g.op("Sqrt", [read]), x], { axis: 1 }),
    table(Tensor.scalar(0, "float32"), rows),
    table(Tensor.scalar(-0, "float32"), rows),
    table(Tensor.scalar(0, "int64"), g.op("Cast", [g.op("Ceil", [rows])], { to: 7 })),
  ];
});

const feedsOf = (rows, seed) => ({
  x: seededTensor([rows, WIDTH], { seed }),
  at: Tensor.from([seed, seed + 1], [2, 1], "int64"),
});

const sessions = [];

function open() {
  const { engine, ports, runnable } = compileParts(model, { engine: "native", threads: 2 });
  sessions.push(new Session(ports, runnable));
  return { session: sessions.at(-1), device: engine.backend.device };
}

afterEach(() => {
  for (const session of sessions.splice(0)) session.release();
  vi.restoreAllMocks();
});

async function expectRight(results, feeds) {
  const expected = await (await compile(model, { engine: "reference" })).run(feeds);
  for (const [name, tensor] of Object.entries(expected)) assertClose(results[name], tensor);
  const [zeros, negativeZeros] = Object.values(results).slice(3);
  expect([zeros.data[0], negativeZeros.data[0]]).toEqual([0, -0]);
}

test.skipIf(!hasCompiler)("kernels write large results into new arrays, which later runs leave alone", async () => {
  const { session, device } = open();
  vi.spyOn(host, "unclearedMemory").mockImplementation((bytes) => new Uint8Array(bytes).fill(255).buffer);
  const arrays = vi.spyOn(device, "hostArray");
  const feeds = [feedsOf(ROWS, 1), feedsOf(6, 2), feedsOf(ROWS, 3), feedsOf(ROWS, 4)];
  const results = [];
  for (const own of feeds) results.push(await session.run(own));
  for (const [run, own] of feeds.entries()) await expectRight(results[run], own);

  expect(arrays.mock.calls.map(([, contents]) => contents).filter((contents) => contents === "zeros")).toHaveLength(6);
  const given = arrays.mock.results.flatMap(({ value }) => value?.memory ?? []);
  const returned = results.flatMap(Object.values).map(({ data }) => data.buffer);
  expect(given.length).toBeGreaterThan(0);
  expect(given.every((memory) => returned.includes(memory))).toBe(true);
});

test.skipIf(!hasCompiler)("a run that gets no arrays uses the arena, and clears its tables there", async () => {
  const { session, device } = open();
  const feeds = [1, 2, 3, 4].map((seed) => feedsOf(ROWS, seed));
  const results = [await session.run(feeds[0])];
  const arrays = vi.spyOn(device, "hostArray").mockReturnValue(undefined);
  results.push(await session.run(feeds[1]), await session.run(feeds[2]));
  arrays.mockRestore();
  results.push(await session.run(feeds[3]));
  for (const [run, own] of feeds.entries()) await expectRight(results[run], own);
});

test.skipIf(!hasCompiler)("a run that fails leaves nothing behind in the next one's results", async () => {
  const { session } = open();
  const bad = { ...feedsOf(ROWS, 1), at: Tensor.from([7, ROWS], [2, 1], "int64") };
  await expect(session.run(bad)).rejects.toThrow(/index/);
  await expectRight(await session.run(feedsOf(ROWS, 2)), feedsOf(ROWS, 2));
});

test.skipIf(!hasCompiler)("new arrays and new sizes together move a result's parts, in each segment", async () => {
  const stacking = buildModel({ x: ["n", WIDTH] }, (g, { x }) => {
    const stacked = (rows) => g.op("Concat", [g.op("Relu", [rows]), g.op("Neg", [rows])], { axis: 0 });
    const isWanted = g.op("Greater", [g.op("Gather", [x, Tensor.scalar(0, "int64")], { axis: 1 }), 0]);
    return [stacked(x), stacked(g.op("Compress", [x, isWanted], { axis: 0 }))];
  });
  sessions.push(await compile(stacking, { engine: "native" }), await compile(stacking, { engine: "reference" }));
  const [session, reference] = sessions;
  const feeds = [ROWS, ROWS - 9, ROWS - 9, ROWS].map((rows, seed) => ({ x: seededTensor([rows, WIDTH], { seed }) }));
  const results = [];
  for (const own of feeds) results.push(await session.run(own));
  for (const [run, own] of feeds.entries()) {
    for (const [name, tensor] of Object.entries(await reference.run(own))) assertClose(results[run][name], tensor);
  }
});
