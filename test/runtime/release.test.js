import { afterEach, describe, expect, test, vi } from "vitest";
import { createWasmDevice } from "../../src/backends/cpu/wasm/device.ts";
import { Fact } from "../../src/graph/fact.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { node, ROOT, saved } from "../bin/process.js";
import { loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";

afterEach(() => vi.restoreAllMocks());

const MIB = 2 ** 20;

describe.each([1, 2])("the memory of a wasm device with %d threads", (threads) => {
  function filled(bytes, value) {
    const device = createWasmDevice({ threads });
    device.reserve(bytes);
    device.write(device.origin, new Uint8Array(bytes - device.origin).fill(value));
    return device;
  }

  function valuesIn(device, start, end) {
    const bytes = new Uint8Array(end - start);
    device.read(start, bytes);
    return [...new Set(bytes.filter((byte, at) => byte !== bytes[at - 1]))];
  }

  test("goes to the next device erased, and out of the reach of the last", () => {
    const first = filled(3 * MIB, 7);
    first.release();
    first.release();
    const second = filled(1024, 1);
    const grow = vi.spyOn(WebAssembly.Memory.prototype, "grow");
    second.reserve(3 * MIB);
    expect(grow).not.toHaveBeenCalled();
    const third = filled(3 * MIB, 9);
    expect(() => first.write(2048, Uint8Array.of(5))).toThrow();
    expect(() => first.read(2048, new Uint8Array(1))).toThrow();
    expect(() => first.reserve(1)).toThrow("released");
    expect([valuesIn(second, second.origin, 1024), valuesIn(second, 1024, 3 * MIB)]).toEqual([[1], [0]]);
    second.release();
    third.release();
  });

  test("serves the next device after it has been dropped, until it is collected", () => {
    vi.useFakeTimers();
    try {
      filled(12 * MIB, 7).release();
      vi.runAllTimers();
    } finally {
      vi.useRealTimers();
    }
    // A weak reference holds its target until the present job ends.
    const next = filled(1024, 1);
    const grow = vi.spyOn(WebAssembly.Memory.prototype, "grow");
    next.reserve(12 * MIB);
    expect(grow).not.toHaveBeenCalled();
    expect(valuesIn(next, 11 * MIB, 12 * MIB)).toEqual([0]);
    next.release();
  });
});

/** Runs a script with `open`, which gives a session on two threads, and gives what it has printed as JSON. */
async function inProcess(engine, model, body) {
  const prelude = `
    const { once } = await import("node:events");
    const { readFileSync } = await import("node:fs");
    const { setTimeout: pause } = await import("node:timers/promises");
    const { Worker, parentPort } = await import("node:worker_threads");
    const { compile, load, Tensor } = await import(${JSON.stringify(new URL("../../dist/index.js", import.meta.url))});
    const model = await load(${JSON.stringify(await saved(model))});
    const open = (threads = 2) => compile(model, { engine: "${engine}", threads });
    const field = (name) => Number(readFileSync("/proc/self/status", "utf8").split(name + ":")[1].match(/\\d+/));
    const mebibytes = () => field("VmRSS") / 1024;
    const threads = () => field("Threads");
    const eventually = async (holds) => { for (let i = 0; i < 500 && !holds(); i++) await pause(20); return holds(); };`;
  const script = `${prelude}
    const inWorker = (text) => new Worker("(async () => {" + ${JSON.stringify(prelude)} + text + "})()", { eval: true, execArgv: [] });
    ${body}`;
  const { status, stdout, stderr } = node(["--input-type=module", "-e", script], { cwd: ROOT, timeout: 100_000 });
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout);
}

/** Multiplies a column by a row of 1,024 ones, again and again. With 16,384 rows, it needs 64 MiB. */
const products = () =>
  buildModel({ x: ["rows", 1], turns: Fact.tensor("int64", []) }, (g, { x, turns }) => {
    const ones = (shape) => Tensor.from(new Float32Array(1024).fill(1), shape);
    return loop(g, { trips: turns, state: [x] }, (b, [, goesOn, column]) => {
      const sums = b.op("MatMul", [b.op("MatMul", [column, ones([1, 1024])]), ones([1024, 1])]);
      return [b.op("Identity", [goesOn]), b.op("Mul", [sums, Tensor.scalar(2 ** -10, "float32")])];
    });
  });

/** As text: throws unless a session gives back the value that it is fed. */
const CHECK = `const check = async (session, rows, value, turns = 1) => {
  const x = Tensor.from(new Float32Array(rows).fill(value), [rows, 1]);
  const { y0 } = await session.run({ x, turns: Tensor.scalar(turns, "int64") });
  if (!y0.data.every((it) => it === value)) throw new Error("a wrong result");
};`;

const ENGINES = process.platform === "linux" ? ["wasm", ...(hasCompiler ? ["native"] : [])] : [];

for (const engine of ENGINES) {
  test(`on ${engine}, sessions share their threads, and release frees those and their memory`, async () => {
    const { extraThreads, growth, isFreed } = await inProcess(
      engine,
      products(),
      `${CHECK}
      const before = { mebibytes: mebibytes(), threads: threads() };
      const sessions = await Promise.all([2, 3, 3, 2].map(open));
      for (const session of sessions) await check(session, 512, 1);
      const extraThreads = threads() - before.threads;
      for (const session of sessions) session.release();
      for (let cycle = 0; cycle < 8; cycle++) {
        sessions.push(await open());
        await check(sessions.at(-1), 16384, cycle);
        sessions.at(-1).release();
      }
      const growth = mebibytes() - before.mebibytes;
      const isFreed = await eventually(() => threads() === before.threads && mebibytes() < before.mebibytes + 56);
      console.log(JSON.stringify({ extraThreads, growth, isFreed, held: sessions.length }));`,
    );
    expect({ extraThreads, isFreed }).toEqual({ extraThreads: 2, isFreed: true });
    expect(growth).toBeLessThan(3 * 64);
  });
}

test.runIf(ENGINES.includes("native"))(
  "workers run native sessions at once, and can be ended at any time",
  async () => {
    const work = (last) =>
      JSON.stringify(`${CHECK}
    const session = await open();
    for (let value = 0; value < 30; value++) await check(session, 512, value);
    parentPort.on("message", () => session.release());
    parentPort.postMessage("ready");
    ${last}`);
    const idle = work("");
    const busy = work("for (;;) await check(session, 512, 1);");
    const endless = work("await check(session, 512, 1, 2 ** 50);");
    const left = await inProcess(
      "native",
      products(),
      `${CHECK}
    // Each device sets aside 128 GiB of addresses.
    const reserved = () => Math.round(field("VmSize") / 2 ** 27);
    const before = { threads: threads(), reserved: reserved() };
    const useAndEnd = async (text) => {
      const worker = inWorker(text);
      await once(worker, "message");
      await pause(20);
      await worker.terminate();
    };
    // Node unloads the addon with this worker, as no other thread has loaded it.
    await useAndEnd(${busy});
    const session = await open();
    await Promise.all([${idle}, ${busy}, ${endless}].map(useAndEnd));
    await check(session, 512, 3);
    session.release();
    await eventually(() => threads() === before.threads);
    console.log(JSON.stringify({ threads: threads() - before.threads, devices: reserved() - before.reserved }));`,
    );
    expect(left).toEqual({ threads: 0, devices: 0 });
  },
);
