import { afterEach, describe, expect, test, vi } from "vitest";
import { host } from "#host";
import { Fact } from "../../src/graph/fact.ts";
import { compile } from "../../src/runtime/compile.ts";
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

test("a small model starts no worker", async () => {
  const started = vi.spyOn(host, "startWorker");
  const session = await compile(
    buildModel({ x: [64] }, (g, { x }) => g.op("Relu", [x])),
    { threads: 4 },
  );
  await session.run({ x: seededTensor([64]) });
  expect(started).not.toHaveBeenCalled();
});

test("a worker that dies in the middle of its work fails that run, and no later one", async () => {
  const { startWorker } = host;
  // Without the memory, a worker fails just after it has taken its first ticket.
  vi.spyOn(host, "startWorker").mockImplementation((program, data) => startWorker(program, { ...data, memory: {} }));
  const session = await compile(layers(), { threads: 2 });
  const runForever = async () => {
    for (;;) await session.run({ x }).then(() => pause(1));
  };
  await expect(runForever()).rejects.toThrow("a worker thread has died");
  const alone = await compile(layers(), { threads: 1 });
  expect(await session.run({ x })).toEqual(await alone.run({ x }));
});

test.each([0, 1.5, Number.NaN])("%d threads are refused", async (threads) => {
  await expect(compile(layers(), { threads })).rejects.toThrow("threads must be a whole number");
});
