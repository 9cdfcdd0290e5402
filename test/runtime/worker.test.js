/** Sessions in a worker. The worker's own module is the built one. */
import { spawn } from "node:child_process";
import { getEventListeners, once } from "node:events";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { Worker } from "node:worker_threads";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { compile, Fact, InputError, load, save, Tensor, toOnnx, UnsupportedError } from "../../src/index.ts";
import { env, InferenceSession, Tensor as OrtTensor } from "../../src/ort/index.ts";
import { DIGITS, node, ROOT, saved, scratch } from "../bin/process.js";
import { loop } from "../support/control.js";
import { gpu } from "../support/gpu.js";
import { buildModel } from "../support/graphs.js";
import { ENGINES } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

async function open(source, options) {
  const session = await compile(source, { worker: true, ...options });
  onTestFinished(() => session.release());
  return session;
}

/** For the option `worker`. The test sees the worker, and the messages in both directions. */
function watched() {
  const seen = { requests: [], replies: [] };
  seen.start = () => {
    seen.worker = new Worker(join(ROOT, "dist/worker.js"), { execArgv: [] });
    const post = seen.worker.postMessage.bind(seen.worker);
    seen.worker.postMessage = (message, transfer) => {
      seen.requests.push(message);
      post(message, transfer);
    };
    return seen.worker.on("message", (message) => seen.replies.push(message));
  };
  return seen;
}

const failureOf = (promise) =>
  promise.then(
    () => expect.unreachable(),
    (error) => error,
  );
const plain = ({ dtype, shape, data }) => ({ dtype, shape, data: [...data] });

/** It adds 1 to `x`, `trips` times. */
const counting = () =>
  buildModel({ trips: Fact.tensor("int64", []), x: [1] }, (g, { trips, x }) =>
    loop(g, { trips, state: [x] }, (inner, [, condition, sum]) => [
      condition,
      inner.op("Add", [sum, Tensor.from([1])]),
    ]),
  );
const counts = (trips) => ({ trips: Tensor.scalar(BigInt(trips)), x: Tensor.from([0]) });
const FOREVER = 2 ** 50;

describe("compile", () => {
  test.each([
    ["a URL", () => pathToFileURL(DIGITS)],
    ["bytes", () => readFileSync(DIGITS)],
    ["a Model", () => load(DIGITS)],
  ])("gives the ports and results of the calling thread, for %s", async (_, source) => {
    const here = await compile(await load(DIGITS), { threads: 1 });
    const there = await open(await source(), { threads: 1 });
    const shown = (ports) => ports.map(({ fact, ...port }) => ({ ...port, fact: Fact.format(fact) }));
    expect([shown(there.inputs), shown(there.outputs)]).toEqual([shown(here.inputs), shown(here.outputs)]);

    const data = new Float32Array(64 * 32);
    const images = [1, 2, 3].map((seed) => seededTensor([32, 8, 8], { seed }));
    const runs = images.map((image) => {
      data.set(image.data);
      return there.run({ image: Tensor.from(data, image.shape) });
    });
    for (const [index, outputs] of (await Promise.all(runs)).entries()) {
      expect(outputs).toEqual(await here.run({ image: images[index] }));
    }
    expect(data).toEqual(images[2].data);
  });

  test("takes a model as it has been edited, and values of every kind", async () => {
    const strings = Fact.tensor("string", [2]);
    const list = { kind: "sequence", element: Fact.tensor("float32") };
    const model = buildModel({ x: ["n", 2], half: Fact.tensor("float16", ["k"]), strings, list }, (g, inputs) => [
      g.op("Neg", [inputs.x]),
      g.op("Neg", [inputs.half]),
      g.op("Concat", [inputs.strings, Tensor.from(["c"])], { axis: 0 }),
      g.op("SequenceInsert", [inputs.list, inputs.x]),
      g.op("Optional", [inputs.x]),
    ]);
    model.setFact(model.inputs[0].outlet, Fact.tensor("float32", [3, 2]));
    const feeds = {
      x: seededTensor([2, 3]).transpose([1, 0]),
      half: Tensor.from([], [0], "float16"),
      strings: Tensor.from(["a", "b"]),
      list: { kind: "sequence", items: [Tensor.from([Number.NaN, -0])] },
    };
    const session = await open(model);
    expect(await session.run(feeds)).toEqual(await (await compile(model)).run(feeds));
    await expect(session.run({ ...feeds, x: seededTensor([4, 2]) })).rejects.toThrow(/needs float32\[3, 2\]/);
  });

  test("reads a data file in the worker, and never another version of it", async () => {
    const folder = scratch();
    const write = async (seed) => {
      const model = buildModel({ x: [1, 64] }, (g, { x }) => g.op("MatMul", [x, seededTensor([64, 64], { seed })]));
      model.properties = { hadExternalData: true };
      return (await save(model, join(folder, `${seed}.onnx`))).files;
    };
    const [path, dataFile] = await write(1);
    const [, otherData] = await write(2);
    const model = await load(path);
    const feeds = { x: seededTensor([1, 64]) };
    const here = await compile(model);
    const expected = await here.run(feeds);
    here.release();

    const seen = watched();
    expect(await (await open(model, { worker: seen.start })).run(feeds)).toEqual(expected);
    expect(seen.requests[0].opening.model.weights.map(({ contents }) => contents.path)).toContain(dataFile);

    const replacing = () => {
      rmSync(dataFile);
      cpSync(otherData, dataFile);
      return seen.start();
    };
    await expect(compile(model, { worker: replacing })).rejects.toThrow(/has changed since the model was loaded/);
    await expect(compile(model, { worker: true })).rejects.toThrow(/has changed since the model was loaded/);
  });

  test("gives errors with their classes, messages and faults", async () => {
    const model = buildModel({ x: [2], at: Fact.tensor("int64", [1]) }, (g, { x, at }) => g.op("Gather", [x, at]));
    const feeds = (at) => ({ x: Tensor.from([4, 5]), at: Tensor.from([at]) });
    const session = await open(model);
    const pairs = [
      [session.run(feeds(7n)), (await compile(model)).run(feeds(7n))],
      [compile("absent.onnx", { worker: true }), load("absent.onnx")],
      [compile(Uint8Array.of(1, 2), { worker: true }), load(Uint8Array.of(1, 2))],
    ].map((pair) => Promise.all(pair.map(failureOf)));
    for (const [there, here] of await Promise.all(pairs)) {
      expect(there.constructor).toBe(here.constructor);
      expect([there.message, there.fault.kind, there.cause?.code]).toEqual([
        here.message,
        here.fault.kind,
        here.cause?.code,
      ]);
    }
    expect((await session.run(feeds(1n))).y0.data[0]).toBe(5);
    await expect(compile(model, { worker: "yes" })).rejects.toThrow(/must be true, false or a function/);
  });
});

test.each(ENGINES)("a signal cancels a run that waits, or one that would never end, on %s", async (engine) => {
  const session = await open(counting(), { engine });
  const [endless, waiting, unused] = [1, 2, 3].map(() => new AbortController());
  const first = failureOf(session.run(counts(FOREVER), { signal: endless.signal }));
  const second = failureOf(session.run(counts(FOREVER), { signal: waiting.signal }));
  const third = session.run(counts(3), { signal: unused.signal });
  waiting.abort();
  expect(await second).toBe(waiting.signal.reason);
  await setTimeout(100);
  endless.abort(new RangeError("enough"));
  expect(await first).toBe(endless.signal.reason);
  expect((await third).y0.data[0]).toBe(3);
  expect(getEventListeners(unused.signal, "abort")).toEqual([]);
  expect((await session.run(counts(5))).y0.data[0]).toBe(5);
  expect(session.engine).toBe(engine);
});

test.each([
  ["is released", (session) => session.release(), /has been released/],
  ["loses its worker", (_, worker) => worker.terminate(), /worker thread has died/],
])("a session that %s fails the runs that it has, and later ones", async (_, end, message) => {
  const seen = watched();
  const session = await open(counting(), { worker: seen.start });
  const runs = [FOREVER, 1].map((trips) => failureOf(session.run(counts(trips))));
  const exit = once(seen.worker, "exit");
  end(session, seen.worker);
  for (const error of await Promise.all(runs)) expect(error.message).toMatch(message);
  await exit;
  await expect(session.run(counts(1))).rejects.toThrow(message);
});

test.skipIf(!gpu)("a worker on the GPU is ended only after it has given up its run, as Dawn would abort", async () => {
  const seen = watched();
  const session = await open(counting(), { worker: seen.start, engine: "webgpu" });
  const run = failureOf(session.run(counts(FOREVER)));
  const exit = once(seen.worker, "exit");
  const terminate = vi.spyOn(seen.worker, "terminate");
  session.release();
  expect(terminate).not.toHaveBeenCalled();
  expect((await run).message).toMatch(/has been released/);
  await exit;
  expect(seen.replies.at(-1).kind).toBe("failed");
});

test("a worker that cannot start is an error that says what to do", async () => {
  const worker = () => new Worker(join(ROOT, "dist/absent.js"), { execArgv: [] });
  const error = await failureOf(compile(DIGITS, { worker }));
  expect(error).toBeInstanceOf(UnsupportedError);
  expect(error.message).toMatch(/cannot start a worker.*absent\.js.*tgc\/worker/s);
});

test.each(["float32", "float16"])(
  "a %s cache stays in the worker, and is right whatever is done with it",
  async (dtype) => {
    const fact = (length) => Fact.tensor(dtype, [2, 3, length, 4]);
    const model = buildModel({ past: fact("held"), x: fact("count") }, (g, { past, x }) => {
      const present = g.op("Concat", [past, g.op("Neg", [x])], { axis: 2 });
      return [present, g.op("ReduceMax", [present, [2]])];
    });
    const seen = watched();
    const session = await open(model, { worker: seen.start });
    const reference = await compile(model, { engine: "reference" });
    const entries = (count, seed) => seededTensor([2, 3, count, 4], { seed }).cast(dtype);
    const made = [];
    async function append({ cache, expected }, count) {
      const x = entries(count, made.length);
      const [got, wanted] = [await session.run({ past: cache, x }), await reference.run({ past: expected, x })];
      expect(plain(got.y1)).toEqual(plain(wanted.y1));
      made.push({ cache: got.y0, expected: wanted.y0 });
      return made.at(-1);
    }

    const prompt = await append({ cache: entries(0), expected: entries(0) }, 5);
    let last = prompt;
    for (let token = 0; token < 70; token++) {
      last = await append(last, 1);
      expect(seen.requests.at(-1).inputs[0].kind).toBe("kept");
      expect(seen.replies.at(-1).outputs[0].bytes.byteLength).toBe(dtype === "float32" ? 96 : 48);
    }
    // Sequences that take turns, one that adds nothing, a cancelled run, and a cache that the caller changes.
    let beams = [prompt, made[3], last];
    for (let turn = 0; turn < 3; turn++) {
      beams = [await append(beams[0], turn), await append(beams[1], 1), await append(beams[2], 2)];
    }
    const controller = new AbortController();
    const cancelled = failureOf(session.run({ past: beams[0].cache, x: entries(9) }, { signal: controller.signal }));
    controller.abort();
    await cancelled;
    const changed = await append(beams[0], 1);
    await append(changed, 1);
    changed.cache.data[0] = changed.expected.data[0] = 100;
    await append(changed, 1);
    expect(seen.requests.at(-1).forgotten).not.toEqual([]);

    session.release();
    for (const { cache, expected } of made) expect(plain(cache)).toEqual(plain(expected));
  },
);

test("env.wasm.proxy puts a session of tgc/ort in a worker, with its options", async () => {
  env.wasm.proxy = true;
  onTestFinished(() => (env.wasm.proxy = false));
  const bytes = toOnnx(counting());
  const session = await InferenceSession.create(bytes, { executionProviders: ["wasm"] });
  expect(bytes.length).toBeGreaterThan(0);
  const feeds = (trips) => ({ trips: new OrtTensor("int64", [BigInt(trips)]), x: new OrtTensor("float32", [0]) });
  await expect(session.run(feeds(FOREVER), { signal: AbortSignal.timeout(50) })).rejects.toHaveProperty(
    "name",
    "TimeoutError",
  );
  await expect(session.run(feeds(1), ["y0"], { signal: AbortSignal.abort() })).rejects.toHaveProperty(
    "name",
    "AbortError",
  );
  expect((await session.run(feeds(4))).y0.data[0]).toBe(4);
  await session.release();

  const fixed = await InferenceSession.create(DIGITS, {
    executionProviders: ["wasm"],
    freeDimensionOverrides: { batch: 2 },
  });
  expect(fixed.inputMetadata[0].shape).toEqual([2, 8, 8]);
  await expect(fixed.run({})).rejects.toThrow(InputError);
  await fixed.release();
});

test("a plugin is refused, unless the worker's module adds it; and an idle session lets the process end", () => {
  const url = (path) => JSON.stringify(pathToFileURL(join(ROOT, path)));
  const addPlugin = `
    import { addPlugin, compile, Tensor } from ${url("dist/index.js")};
    import acme from ${url("examples/plugin/acme.mjs")};
    addPlugin(acme);`;
  const module = join(scratch(), "worker.mjs");
  writeFileSync(module, `import ${url("dist/worker.js")}; ${addPlugin}`);
  const code = `${addPlugin}
    import { Worker } from "node:worker_threads";
    const path = "examples/plugin/model.json";
    await compile(path, { worker: true }).catch((error) => console.log(error.message));
    const session = await compile(path, { worker: () => new Worker(${JSON.stringify(module)}, { execArgv: [] }) });
    console.log(String((await session.run({ signal: Tensor.zeros([1, 10]) })).smooth));`;
  const { status, stdout, stderr } = node(["--input-type=module", "--eval", code], { cwd: ROOT, timeout: 60_000 });
  expect(status, stderr).toBe(0);
  expect(stdout).toMatch(/^a plugin has added the operator .*addPlugin\nfloat32\[1, 4\]\n$/);
});

test("the example server embeds a text", async () => {
  const tokens = ["[UNK]", "[CLS]", "[SEP]", "run", "##s", "!"];
  const vocabulary = join(scratch(), "vocab.txt");
  writeFileSync(vocabulary, tokens.join("\n"));
  const oneHot = Tensor.from(
    tokens.flatMap((row) => tokens.map((column) => Number(row === column))),
    [6, 6],
  );
  const model = buildModel({ input_ids: Fact.tensor("int64", [1, "n"]) }, (g, x) =>
    g.op("Gather", [oneHot, x.input_ids]),
  );
  const server = spawn(process.execPath, [join(ROOT, "examples/server/server.mjs"), await saved(model), vocabulary], {
    env: { ...process.env, HOST: "127.0.0.1", PORT: "0", TGC_ENGINE: "wasm" },
    stdio: ["ignore", "pipe", "inherit"],
  });
  onTestFinished(() => server.kill());
  const [greeting] = await once(server.stdout, "data");
  const origin = `http://127.0.0.1:${/\d+/.exec(greeting)[0]}`;
  expect((await fetch(`${origin}/health`)).status).toBe(200);
  const vector = await (await fetch(`${origin}/embed`, { method: "POST", body: "Rüns, run!" })).json();
  expect(vector).toEqual([1, 1, 1, 2, 1, 1].map((count) => expect.closeTo(count / 3)));
});
