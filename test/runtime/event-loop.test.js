/** A loop of runs on the calling thread leaves room for timers and I/O. */
import { readFile } from "node:fs/promises";
import { afterEach, expect, test, vi } from "vitest";
import { compile } from "../../src/runtime/compile.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { DIGITS, node, ROOT } from "../bin/process.js";
import { buildModel } from "../support/graphs.js";

afterEach(() => vi.useRealTimers());

const negating = () => compile(buildModel({ x: [2] }, (g, { x }) => g.op("Neg", [x])));
const x = Tensor.from([1, 2]);

/** Long enough for the next run to yield. */
const block = () => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);

/** A loop that never yields fails the test, and does not hang it. */
async function runUntil(isOver, run) {
  const deadline = Date.now() + 20_000;
  while (!isOver() && Date.now() < deadline) await run();
  expect(isOver()).toBe(true);
}

test("a timer fires, and a file arrives, during a loop of runs", async () => {
  const session = await negating();
  const signal = AbortSignal.timeout(10);
  let bytes;
  readFile(DIGITS).then((read) => (bytes = read));
  await runUntil(
    () => signal.aborted && bytes !== undefined,
    () => session.run({ x }),
  );
  await expect(session.run({ x }, { signal })).rejects.toBe(signal.reason);
});

test("a timer fires during a loop of runs that fail", async () => {
  const session = await negating();
  const signal = AbortSignal.timeout(10);
  await runUntil(
    () => signal.aborted,
    () => session.run({}).catch(() => {}),
  );
});

test("the event loop turns after each slow run, but not after each quick one", async () => {
  const session = await negating();
  let turns = 0;
  let immediate;
  const count = () => {
    turns++;
    immediate = setImmediate(count);
  };
  count();
  const seen = new Set();
  for (let token = 0; token < 10; token++) {
    block();
    await session.run({ x });
    seen.add(turns);
  }
  expect(seen.size).toBe(10);

  vi.useFakeTimers({ toFake: ["Date"] });
  await session.run({ x });
  const before = turns;
  for (let run = 0; run < 100; run++) await session.run({ x });
  expect(turns).toBe(before);
  clearImmediate(immediate);
});

test("a run that yields has read its feeds, and overlapping runs settle in order", async () => {
  const session = await negating();
  const data = new Float32Array(2);
  const settled = [];
  block();
  const runs = [1, 2, 3].map(async (value) => {
    const { y0 } = await session.run({ x: Tensor.from(data.fill(value)) });
    settled.push(y0.data[0]);
  });
  await Promise.all(runs);
  expect(settled).toEqual([-1, -2, -3]);
});

test("fake timers that were there before tgc hold up no run, and the process ends", () => {
  const code = `
    require("node:test").mock.timers.enable({ apis: ["setTimeout", "setInterval", "setImmediate"] });
    const { InferenceSession, Tensor } = require("tgc/ort");
    InferenceSession.create(${JSON.stringify(DIGITS)}, { executionProviders: ["wasm"] }).then(async (session) => {
      const image = new Tensor("float32", new Float32Array(64), [1, 8, 8]);
      for (const end = performance.now() + 50; performance.now() < end; ) await session.run({ image });
      console.log("done");
    });`;
  const { status, stdout, stderr } = node(["--eval", code], { cwd: ROOT, timeout: 60_000 });
  expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: "done\n" });
});

test("the options of a run are checked", async () => {
  const session = await negating();
  await expect(session.run({ x }, { singal: AbortSignal.abort() })).rejects.toThrow(/no option "singal"/);
  await expect(session.run({ x }, { signal: new AbortController() })).rejects.toThrow(/must be an AbortSignal/);
});
