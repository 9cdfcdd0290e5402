/** A cache that is fed back stays on the device. Whatever else a caller does with its tensors, their values are right. */
import { inspect } from "node:util";
import fc from "fast-check";
import { afterEach, describe, expect, test, vi } from "vitest";
import { AnalysableModel } from "../../src/analysis/index.ts";
import { Cache } from "../../src/backends/cpu/memory/cache.ts";
import { Heap } from "../../src/backends/cpu/memory/heap.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { captureOp } from "../../src/graph/op.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { InferenceSession, Tensor as OrtTensor } from "../../src/ort/index.ts";
import { callsOf } from "../../src/plan/plan.ts";
import { compile, compileParts } from "../../src/runtime/compile.ts";
import { range, sizeOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "../support/close.js";
import { gpu } from "../support/gpu.js";
import { buildModel } from "../support/graphs.js";
import { ENGINES } from "../support/native.js";
import { seededTensor } from "../support/tensors.js";

afterEach(() => vi.restoreAllMocks());

/** Gives a function that tells how many elements have been uploaded since it was last called. Resizing a cache is no upload. */
function countUploads() {
  const write = vi.spyOn(Heap.prototype, "writeBytes");
  const { fit } = Cache.prototype;
  vi.spyOn(Cache.prototype, "fit").mockImplementation(function (layout) {
    const earlier = write.mock.calls.length;
    fit.call(this, layout);
    write.mock.calls.length = earlier;
  });
  return () => {
    const count = write.mock.calls.reduce((sum, [, , shape]) => sum + sizeOf(shape), 0);
    write.mockClear();
    return count;
  };
}

/** y0 is the cache, and y1 the sum of its entries. A run fails if `pick` is out of range. */
const appending = (dtype = "float32") =>
  buildModel(
    {
      past: Fact.tensor(dtype, ["batch", 2, "held", 4]),
      x: Fact.tensor(dtype, ["batch", 2, "count", 4]),
      pick: Fact.tensor("int64", [1]),
    },
    (g, { past, x, pick }) => {
      const present = g.op("Concat", [past, g.op("Neg", [x])], { axis: 2 });
      return [present, g.op("Gather", [g.op("ReduceSum", [present, [2]]), pick], { axis: 1 })];
    },
  );

const index = (value) => Tensor.from([BigInt(value)]);
const entries = (count, seed, dtype) => {
  const { data, shape } = seededTensor([2, 2, count, 4], { seed });
  return Tensor.from(data.map(Math.round), shape, dtype);
};

describe.each(ENGINES.slice(1))("on the %s engine", (engine) => {
  test("a cache that is fed back is not copied, and grows through many capacities", async () => {
    const session = await compile(appending(), { engine, threads: 1 });
    const uploads = countUploads();
    let past = entries(0);
    for (const step of range(300)) ({ y0: past } = await session.run({ past, x: entries(1, step), pick: index(0) }));
    expect(uploads()).toBe(300 * (16 + 1));
    session.release();
    for (const step of [0, 1, 127, 128, 299]) {
      expect([...past.slice(2, step, 1).data]).toEqual([...entries(1, step).data].map((x) => -x));
    }
  });

  test.each(["float32", "float16"])("a caller may keep, read, change and feed again any cache of %s", async (dtype) => {
    const model = appending(dtype);
    const [session, reference] = await Promise.all([engine, "reference"].map((engine) => compile(model, { engine })));
    const kinds = fc.constantFrom("continue", "continue", "continue", "branch", "read", "change", "fail", "start");
    const actions = fc.array(fc.tuple(kinds, fc.nat(), fc.nat(5)), { minLength: 5, maxLength: 30 });
    const check = async (list) => {
      const kept = [[entries(0, 1, dtype), entries(0, 1, dtype)]];
      for (const [kind, choice, count] of list) {
        const [past, expected] =
          kind === "continue" ? kept.at(-1 - (choice % Math.min(kept.length, 2))) : kept[choice % kept.length];
        const x = entries(count, choice, dtype);
        if (kind === "read") expect(past.data).toEqual(expected.data);
        else if (kind === "change") for (const { data } of [past, expected]) data.fill(3, 0, count);
        else if (kind === "start") kept.push([x, x.copy()]);
        else if (kind === "fail") await expect(session.run({ past, x, pick: index(2) })).rejects.toThrow("range");
        else {
          const ours = await session.run({ past, x, pick: index(1) });
          const theirs = await reference.run({ past: expected, x, pick: index(1) });
          assertClose(ours.y1, theirs.y1);
          kept.push([ours.y0, theirs.y0]);
        }
      }
      for (const [actual, expected] of kept) expect(actual).toEqual(expected);
    };
    await fc.assert(fc.asyncProperty(actions, check), { numRuns: 40 });
    session.release();
  });
});

test("a float32 cache of a model that computes in float16 is rounded, and grows in place", async () => {
  const model = buildModel({ past: [2, "held", 4], x: [2, 1, 4] }, (g, { past, x }) => {
    const narrowed = (wide) => g.op("Cast", [wide], { to: 10 });
    const present = g.op("Concat", [narrowed(past), narrowed(x)], { axis: 1 });
    return [g.op("Cast", [present], { to: 1 }), g.op("ReduceMax", [present, [1]]), g.op("Neg", [past])];
  });
  const last = async (engine, afterEach = () => {}) => {
    const session = await compile(model, { engine, threads: 1 });
    let results = { y0: seededTensor([2, 3, 4]) };
    for (const seed of range(7)) {
      results = await session.run({ past: results.y0, x: seededTensor([2, 1, 4], { seed }) });
      afterEach();
    }
    return results;
  };
  expect(await last("wasm")).toEqual(await last("reference"));
  model.outputs.pop();
  const uploads = countUploads();
  const counts = [];
  expect(await last("wasm", () => counts.push(uploads()))).toEqual(await last("reference"));
  expect(counts).toEqual([32, 8, 8, 8, 8, 8, 8]);
});

test.each(["unread", "read"])("a prompt's cache, %s, is not uploaded again for each request", async (state) => {
  const session = await compile(appending(), { threads: 1 });
  const step = async (past, seed) => (await session.run({ past, x: entries(2, seed), pick: index(0) })).y0;
  const first = await step(entries(5), 0);
  const prompt = state === "read" ? first.copy() : first;
  const answers = [await step(await step(prompt, 1), 1)];
  const uploads = countUploads();
  for (const seed of [2, 3]) answers.push(await step(await step(prompt, seed), seed));
  expect(uploads()).toBe(4 * (32 + 1));
  for (const [at, answer] of answers.entries()) {
    expect(answer.slice(2, 0, 7).data).toEqual(prompt.data);
    expect(answer.slice(2, 9, 2).data).toEqual(entries(2, at + 1).data.map((x) => -x));
  }
});

test("callers that take turns each keep their cache", async () => {
  const session = await compile(appending(), { threads: 1 });
  const uploads = countUploads();
  const pasts = range(5).map((caller) => entries(3, caller));
  const round = async () => {
    for (const [caller, past] of pasts.entries()) {
      pasts[caller] = (await session.run({ past, x: entries(1, caller), pick: index(0) })).y0;
    }
    return uploads();
  };
  await round();
  await round();
  expect(await round()).toBe(5 * (16 + 1));
  for (const [caller, past] of pasts.entries()) expect(past.slice(2, 0, 3).data).toEqual(entries(3, caller).data);
});

test("one cache may be fed to two inputs, to another session, and in the other's place", async () => {
  const model = buildModel({ a: ["n", 4], b: ["m", 4], x: [1, 4] }, (g, { a, b, x }) => [
    g.op("Concat", [a, x], { axis: 0 }),
    g.op("Concat", [b, g.op("Neg", [x])], { axis: 0 }),
  ]);
  const [first, second] = await Promise.all([compile(model), compile(model)]);
  const row = (value) => Tensor.from([value, value, value, value], [1, 4]);
  const column = (tensor) => [...tensor.slice(1, 0, 1).data];
  const one = await first.run({ a: row(1), b: row(2), x: row(3) });
  const twice = await first.run({ a: one.y0, b: one.y0, x: row(4) });
  const swapped = await first.run({ a: twice.y1, b: twice.y0, x: row(5) });
  const elsewhere = await second.run({ a: swapped.y0, b: one.y1, x: row(6) });
  expect([twice.y0, twice.y1, swapped.y1, elsewhere.y0, elsewhere.y1].map(column)).toEqual([
    [1, 3, 4],
    [1, 3, -4],
    [1, 3, 4, -5],
    [1, 3, -4, 5, 6],
    [2, -3, -6],
  ]);
});

test("a cache grows in place inside the branch of a merged decoder", async () => {
  const branch = (type, captured, attributes) => {
    const body = new AnalysableModel();
    const inputs = captured.map((slot) => body.addNode(`capture${slot}`, captureOp(slot)).output());
    body.addOutput(type, body.addNode(type, makeOp(type, attributes, 21), inputs).output());
    return body;
  };
  const inputs = { past: [2, 2, "held", 4], x: [2, 2, "count", 4], hasPast: Fact.tensor("bool", [1]) };
  const model = buildModel(inputs, (g, { past, x, hasPast }) => {
    const branches = { then_branch: branch("Concat", [0, 1], { axis: 2 }), else_branch: branch("Neg", [1], {}) };
    return g.add(makeOp("If", branches, 21), [hasPast], 1, [past, x]);
  });
  const session = await compile(model, { threads: 1 });
  const uploads = countUploads();
  const counts = [];
  let past = entries(0);
  for (const step of range(4)) {
    ({ y0: past } = await session.run({ past, x: entries(1, step), hasPast: Tensor.from([step > 0]) }));
    counts.push(uploads());
  }
  expect(counts).toEqual([16, 32, 16, 16]);
  expect(past.slice(2, 2, 1).data).toEqual(entries(1, 2).data);
});

describe("GroupQueryAttention", () => {
  const cache = ["batch", 2, "held", 8];
  const layers = (count) =>
    buildModel(
      { qkv: ["batch", "count", 64], keys: cache, values: cache, mask: Fact.tensor("int64", ["batch", "total"]) },
      (g, { qkv, keys, values, mask }) => {
        const int32 = (x) => g.op("Cast", [x], { to: 6 });
        const last = int32(g.op("Sub", [g.op("ReduceSum", [mask, [1]]), 1]));
        const total = int32(g.op("Gather", [g.op("Shape", [mask]), Tensor.scalar(1n)]));
        return range(count).flatMap((layer) => {
          const inputs = [g.op("Add", [qkv, layer]), undefined, undefined, keys, values, last, total];
          return g.ops("com.microsoft.GroupQueryAttention", inputs, { num_heads: 4, kv_num_heads: 2 }, 3);
        });
      },
      { opsets: [["com.microsoft", 1]] },
    );
  const model = layers(1);

  /** Runs a prompt of three tokens and then single ones. The second sequence is short by `padding`. */
  async function generate(engine, padding, afterEach = () => {}) {
    const session = await compile(model, { engine, threads: 1 });
    const results = [{ y1: Tensor.zeros([2, 2, 0, 8]), y2: Tensor.zeros([2, 2, 0, 8]) }];
    for (const total of [3, 4, 5, 6]) {
      const { y1: keys, y2: values } = results.at(-1);
      const qkv = seededTensor([2, total - keys.shape[2], 64], { seed: total });
      const ones = range(2 * total).map((at) => Number(at < 2 * total - padding));
      results.push(await session.run({ qkv, keys, values, mask: Tensor.from(ones, [2, total], "int64") }));
      afterEach();
    }
    return results.slice(1);
  }

  test.each([0, 1])("gives the reference's results where a sequence has %d tokens of padding", async (padding) => {
    const [actual, expected] = [await generate("wasm", padding), await generate("reference", padding)];
    for (const [step, results] of expected.entries()) {
      for (const name in results) assertClose(actual[step][name], results[name], { atol: 1e-5 });
    }
  });

  test.skipIf(!gpu).each([0, 1])(
    "on the GPU, each token is one submission with %d tokens of padding",
    async (padding) => {
      const submit = vi.spyOn(Object.getPrototypeOf(gpu.device.queue), "submit");
      const counts = [];
      const actual = await generate("webgpu", padding, () => counts.push(submit.mock.calls.length));
      expect(counts.slice(1).map((count, step) => count - counts[step])).toEqual([1, 1, 1]);
      for (const [step, results] of (await generate("reference", padding)).entries()) {
        for (const name in results) assertClose(actual[step][name], results[name], { atol: 1e-5 });
      }
    },
  );

  test("works out the positions once for all its layers", () => {
    const { variants } = compileParts(layers(3), { threads: 1 });
    const gathers = callsOf(variants.declaredPlan()).filter(({ kind }) => kind === "gather");
    expect(gathers).toHaveLength(1);
  });

  test("uploads only the new token and the mask", async () => {
    const uploads = countUploads();
    const counts = [];
    await generate("wasm", 0, () => counts.push(uploads()));
    expect(counts.at(-1)).toBeLessThan(2 * 64 + 2 * 6 + 16);
  });
});

describe("through tgc/ort", () => {
  const open = async (model) => InferenceSession.create(await toOnnx(model), { intraOpNumThreads: 1 });
  const pick = new OrtTensor("int64", [0n]);
  const ones = (count) => new OrtTensor("float32", new Float32Array(8 * count).fill(1), [1, 2, count, 4]);

  test("a cache is an ordinary tensor, which is not copied until its data is touched", async () => {
    const session = await open(appending());
    const step = async (past) => (await session.run({ past, x: ones(1), pick })).y0;
    const uploads = countUploads();
    const first = await step(ones(1));
    uploads();
    const second = await step(first);
    expect(uploads()).toBe(8 + 1);
    expect(second).toBeInstanceOf(OrtTensor);
    expect({ ...second }).toStrictEqual({ ...new OrtTensor("float32", second.data, [1, 2, 3, 4]) });

    second.data[0] = 7;
    const third = await step(second);
    expect(inspect(third)).toMatch(/Float32Array\(32\) \[\s+7,\s+1,/);
    const fourth = Object.freeze(await step(third));
    expect(structuredClone(fourth).cpuData[0]).toBe(7);
    await session.release();
    expect([...(await first.getData())]).toEqual([1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1]);
  });

  test("a disposed cache is refused, and the next one stays valid", async () => {
    const session = await open(appending());
    const { y0: first } = await session.run({ past: ones(1), x: ones(1), pick });
    const { y0: second } = await session.run({ past: first, x: ones(1), pick });
    first.dispose();
    await expect(session.run({ past: first, x: ones(1), pick })).rejects.toThrow("disposed");
    expect(second.data.slice(3, 9)).toEqual(Float32Array.of(1, -1, -1, -1, -1, -1));
  });

  test.each([[[1, 4, 64, 8]], [[1, 64, 32]]])(
    "an encoder's %j is uploaded until it is seen twice, and again once it is touched",
    async (shape) => {
      const encoder = await open(buildModel({ x: shape }, (g, { x }) => g.op("Neg", [x])));
      const decoder = await open(buildModel({ keys: shape }, (g, { keys }) => g.op("ReduceSum", [keys])));
      const encode = async (value) =>
        (await encoder.run({ x: new OrtTensor("float32", new Float32Array(2048).fill(value), shape) })).y0;
      const [keys, others] = [await encode(1), await encode(2)];
      const uploads = countUploads();
      const decode = async (keys) => [(await decoder.run({ keys })).y0.data[0], uploads()];
      await decode(keys);
      await decode(keys);
      expect(await decode(keys)).toEqual([-2048, 0]);
      expect(await decode(others)).toEqual([-4096, 2048]);
      expect(await decode(keys)).toEqual([-2048, 2048]);
      keys.data[0] = 9;
      expect(await decode(keys)).toEqual([-2038, 2048]);
    },
  );
});
