import { afterEach, describe, expect, test, vi } from "vitest";
import { CpuBackend } from "../../src/backends/cpu/backend.ts";
import { Code, encodeModule } from "../../src/backends/cpu/wasm/encoding.ts";
import { Fact } from "../../src/graph/fact.ts";
import { compile, onBackend } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { node, ROOT, saved } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { buildModel } from "../support/graphs.js";
import { hasCompiler } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

afterEach(() => vi.restoreAllMocks());

/** Large enough that every kernel is shared. */
const layers = () =>
  buildModel({ x: ["n", 16, 40, 40] }, (g, { x }) => {
    const image = g.op("Relu", [g.op("Conv", [x, seededTensor([32, 16, 3, 3])], { pads: [1, 1, 1, 1] })]);
    const product = g.op("MatMul", [image, seededTensor([40, 40], { low: -0.01, high: 0.01 })]);
    return [g.op("Softmax", [product]), g.op("ReduceMean", [product], { axes: [2, 3] })];
  });

const x = seededTensor([3, 16, 40, 40]);
const sameBytes = (a, b) => Buffer.from(a.data.buffer).equals(Buffer.from(b.data.buffer));
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

for (const engine of ["wasm", "native"]) {
  describe.skipIf(engine === "native" && !hasCompiler)(`threads on ${engine}`, () => {
    test("give the very same results as one thread, also after sleeping and as memory grows", async () => {
      const [alone, shared] = await Promise.all([1, 3].map((threads) => compile(layers(), { engine, threads })));
      for (const batch of [1, 1, 2, 9, 0, 3]) {
        const feeds = { x: seededTensor([batch, 16, 40, 40], { seed: batch }) };
        const [expected, actual] = [await alone.run(feeds), await shared.run(feeds)];
        for (const name of ["y0", "y1"]) assertClose(actual[name], expected[name], { rtol: 0, atol: 0 });
        await pause(60);
      }
      alone.release();
      shared.release();
    });

    test("serve sessions with different counts that take turns, also as others are released", async () => {
      const sessions = await Promise.all([1, 4, 2, 3].map((threads) => compile(layers(), { engine, threads })));
      const expected = await sessions[0].run({ x });
      while (sessions.length > 0) {
        for (const session of [...sessions, ...sessions]) {
          const { y0, y1 } = await session.run({ x });
          expect(sameBytes(y0, expected.y0) && sameBytes(y1, expected.y1)).toBe(true);
        }
        sessions.pop().release();
        await pause(80);
      }
    });

    test("report an index out of range, whichever thread meets it", async () => {
      const inputs = { i: Fact.tensor("int32", [4096]) };
      const model = buildModel(inputs, (g, { i }) => g.op("Gather", [seededTensor([4, 256]), i]));
      const session = await compile(model, { engine, threads: 2 });
      for (const at of [0, 2000, 4095]) {
        const i = Tensor.from(new Int32Array(4096).with(at, 4));
        await expect(session.run({ i })).rejects.toThrow("out of range");
      }
      expect((await session.run({ i: Tensor.zeros([4096], "int32") })).y0.shape).toEqual([4096, 256]);
      session.release();
    });

    test("do not keep the process alive, and sleep while idle", async () => {
      const script = `import { compile, load, Tensor } from "tgc";
        const session = await compile(await load(process.argv[1]), { engine: "${engine}", threads: 3 });
        const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        const used = (since) => Object.values(process.cpuUsage(since)).reduce((a, b) => a + b);
        for (let i = 0; i < 5; i++) await session.run({ x: Tensor.zeros([3, 16, 40, 40]) }).then(() => pause(50));
        // A thread that spins is never quiet, however long this waits.
        for (let tries = 0; tries < 100; tries++) {
          const since = process.cpuUsage();
          await pause(200);
          if (used(since) < 2000) { console.log("quiet"); break; }
        }`;
      const { status, stdout, stderr } = node(["--input-type=module", "-e", script, await saved(layers())], {
        cwd: ROOT,
      });
      expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: "quiet\n" });
    });
  });
}

/** Compiles for wasm with a pool that has no workers yet. `host` is what will start them. */
async function withNewPool() {
  vi.resetModules();
  const { host } = await import("#host");
  const { createWasmDevice } = await import("../../src/backends/cpu/wasm/device.ts");
  const compileOn = (model, threads) => {
    const { ports, runnable } = onBackend(model, () => new CpuBackend(createWasmDevice({ threads })));
    return new Session(ports, runnable);
  };
  return { host, compileOn };
}

test("a small model starts no worker", async () => {
  const { host, compileOn } = await withNewPool();
  const started = vi.spyOn(host, "startWorker");
  const session = compileOn(
    buildModel({ x: [64] }, (g, { x }) => g.op("Relu", [x])),
    4,
  );
  await session.run({ x: seededTensor([64]) });
  expect(started).not.toHaveBeenCalled();
});

test("a worker that dies in the middle of its work fails that run, and no later one", async () => {
  const { host, compileOn } = await withNewPool();
  const { startWorker } = host;
  // A worker that gets this module in place of the kernels reads out of bounds with its first ticket.
  const trap = new Code(3).integer(-1).access("i32.load_i32", 0).set(0);
  const module = new WebAssembly.Module(encodeModule([trap], [], true));
  vi.spyOn(host, "startWorker").mockImplementation((program, data) => {
    const worker = startWorker(program, data);
    return { ...worker, post: ({ id, job }) => worker.post({ id, job: job && { ...job, module } }) };
  });
  const session = compileOn(layers(), 2);
  const runForever = async () => {
    for (;;) await session.run({ x }).then(() => pause(1));
  };
  await expect(runForever()).rejects.toThrow("a worker thread has died");
  const alone = compileOn(layers(), 1);
  expect(await session.run({ x })).toEqual(await alone.run({ x }));
});

test.each([0, 1.5, Number.NaN])("%d threads are refused", async (threads) => {
  await expect(compile(layers(), { threads })).rejects.toThrow("threads must be a whole number");
});
