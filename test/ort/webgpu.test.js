/** The provider "webgpu", and tensors that stay on the GPU. */
import fc from "fast-check";
import { afterEach, describe, expect, test, vi } from "vitest";
import { toOnnx } from "../../src/formats/save.ts";
import { Fact } from "../../src/graph/fact.ts";
import { env, InferenceSession, Tensor } from "../../src/ort/index.ts";
import { range } from "../../src/tensor/shape.ts";
import { DIGITS, node, ROOT } from "../bin/process.js";
import { gpu } from "../support/gpu.js";
import { buildModel } from "../support/graphs.js";

const [COPY_SRC, COPY_DST, STORAGE] = [4, 8, 128];

const open = (model, options) => InferenceSession.create(toOnnx(model), { executionProviders: ["webgpu"], ...options });
const floats = (values, dims) => new Tensor("float32", Float32Array.from(values), dims);
const index = (value) => new Tensor("int64", [BigInt(value)], [1]);
const valuesOf = async (tensor) => [...(await tensor.getData())];

/** y0 is the cache, and y1 the sum of the entries of one head. A run fails if `pick` is out of range. */
const appending = () =>
  buildModel(
    { past: [1, 2, "held", 4], x: [1, 2, "count", 4], pick: Fact.tensor("int64", [1]) },
    (g, { past, x, pick }) => {
      const present = g.op("Concat", [past, g.op("Neg", [x])], { axis: 2 });
      return [present, g.op("Gather", [g.op("ReduceSum", [present, [2]]), pick], { axis: 1 })];
    },
  );

/** A cache as plain lists: for each head, its elements. */
const headsOf = (count, seed) =>
  [0, 1].map((head) => range(4 * count).map((i) => 1 + ((seed * 7 + head * 3 + i) % 11)));
const tensorOf = (heads) => floats(heads.flat(), [1, 2, heads[0].length / 4, 4]);
const appended = (past, x) => past.map((head, h) => [...head, ...x[h].map((value) => -value)]);

function bufferOf(values, usage = COPY_SRC | COPY_DST | STORAGE) {
  const buffer = gpu.device.createBuffer({ size: 4 * values.length, usage });
  gpu.device.queue.writeBuffer(buffer, 0, Float32Array.from(values));
  return buffer;
}

const spyOn = (object, method) => vi.spyOn(Object.getPrototypeOf(object), method);

afterEach(() => vi.restoreAllMocks());

describe.skipIf(!gpu)("webgpu", () => {
  test.each(["gpu-buffer", "cpu"])(
    "decoding with the cache on %s moves only what is new, in one submission",
    async (place) => {
      const session = await open(appending(), { preferredOutputLocation: { y0: place } });
      let [past, expected] = [tensorOf(headsOf(0, 0)), headsOf(0, 0)];
      const step = async (seed) => {
        const { y0 } = await session.run({ past, x: tensorOf(headsOf(1, seed)), pick: index(0) });
        past.dispose();
        [past, expected] = [y0, appended(expected, headsOf(1, seed))];
      };
      for (const seed of range(70)) await step(seed);
      const { device } = gpu;
      const [submit, write] = ["submit", "writeBuffer"].map((method) => spyOn(device.queue, method));
      const made = ["createBuffer", "createComputePipelineAsync", "createBindGroup"].map((method) =>
        spyOn(device, method),
      );
      const copy = spyOn(device.createCommandEncoder(), "copyBufferToBuffer");
      for (const seed of range(10)) await step(seed);
      expect(submit).toHaveBeenCalledTimes(10);
      expect(made.map(({ mock }) => mock.calls.length)).toEqual([0, 0, 0]);
      expect(write.mock.calls.filter(([buffer]) => buffer.usage & STORAGE).map((call) => call[4])).toEqual(
        range(10).flatMap(() => [32, 8]),
      );
      expect(Math.max(...copy.mock.calls.map((call) => call[4]))).toBe(16);
      expect(past.location).toBe(place);
      await session.release();
      expect(await valuesOf(past)).toEqual(expected.flat());
    },
  );

  test("a caller may keep, read, dispose and feed again any cache, to either session", async () => {
    const sessions = await Promise.all(
      ["gpu-buffer", "cpu"].map((y0) => open(appending(), { preferredOutputLocation: { y0 } })),
    );
    const kinds = fc.constantFrom(
      "continue",
      "continue",
      "continue",
      "branch",
      "both",
      "read",
      "expose",
      "dispose",
      "fail",
    );
    const actions = fc.array(fc.tuple(kinds, fc.nat(), fc.nat(4)), { minLength: 5, maxLength: 25 });
    const check = async (list) => {
      const kept = [[tensorOf(headsOf(1, 0)), headsOf(1, 0)]];
      const extend = async ([past, heads], session, count, seed) => {
        const { y0, y1 } = await session.run({ past, x: tensorOf(headsOf(count, seed)), pick: index(1) });
        const whole = appended(heads, headsOf(count, seed));
        const sums = range(4).map((lane) => whole[1].reduce((sum, value, i) => sum + (i % 4 === lane ? value : 0), 0));
        expect([...y1.data]).toEqual(sums);
        kept.push([y0, whole]);
      };
      for (const [kind, choice, count] of list) {
        const place = kind === "continue" ? kept.length - 1 : choice % kept.length;
        const [past, heads] = kept[place];
        const session = sessions[(choice >> 3) % 2];
        if (kind === "read") expect(await valuesOf(past)).toEqual(heads.flat());
        else if (kind === "expose") expect(past.location === "cpu" || past.gpuBuffer.size >= 4 * past.size).toBe(true);
        else if (kind === "dispose") place > 0 && kept.splice(place, 1)[0][0].dispose();
        else if (kind === "both")
          await Promise.all([...sessions, session].map((one, i) => extend([past, heads], one, count, i)));
        else if (kind !== "fail") await extend(kept[place], session, count, choice);
        else
          await expect(session.run({ past, x: tensorOf(headsOf(2, 9)), pick: index(2) })).rejects.toThrow(
            "index 2 is out of range",
          );
      }
      for (const [tensor, heads] of kept) expect(await valuesOf(tensor)).toEqual(heads.flat());
    };
    await fc.assert(fc.asyncProperty(actions, check), { numRuns: 40 });
  });

  const negating = () => buildModel({ x: ["n"] }, (g, { x }) => g.op("Neg", [x]));

  test("inputs and outputs may be buffers of the user's, on env.webgpu.device", async () => {
    const session = await open(negating());
    expect(env.webgpu.device).toBe(gpu.device);
    const inBuffer = (buffer, count = 3) => Tensor.fromGpuBuffer(buffer, { dataType: "float32", dims: [count] });
    const target = inBuffer(bufferOf([0, 0, 0]));
    expect((await session.run({ x: inBuffer(bufferOf([1, 2, 3, 4])) }, { y0: target })).y0).toBe(target);
    expect([...(await session.run({ x: target })).y0.data]).toEqual([1, 2, 3]);
    await expect(session.run({ x: inBuffer(bufferOf([1, 2])) })).rejects.toThrow("has 8 bytes, but needs 12");
    await expect(session.run({ x: inBuffer(bufferOf([1, 2, 3], COPY_DST)) })).rejects.toThrow("COPY_SRC");
    const mapped = gpu.device.createBuffer({ size: 12, usage: COPY_SRC, mappedAtCreation: true });
    await expect(session.run({ x: inBuffer(mapped) })).rejects.toThrow("is mapped");
  });

  test("a result on the GPU can be changed through its buffer, and fed to a session on the CPU", async () => {
    const session = await open(negating(), { preferredOutputLocation: "gpu-buffer" });
    const { y0 } = await session.run({ x: floats([1, 2, 3], [3]) });
    expect(() => y0.data).toThrow("getData");
    gpu.device.queue.writeBuffer(y0.gpuBuffer, 4, Float32Array.of(9));
    const onCpu = await open(negating(), { executionProviders: ["wasm"] });
    expect([...(await onCpu.run({ x: y0 })).y0.data]).toEqual([1, -9, 3]);
    const running = session.run({ x: y0 });
    y0.dispose();
    expect(await valuesOf((await running).y0)).toEqual([1, -9, 3]);
  });

  test("a feed may be disposed at once, even if it has other dims, or its run needs a second attempt", async () => {
    const options = { preferredOutputLocation: "gpu-buffer" };
    const source = await open(negating(), options);
    const reshaped = async () => {
      const { y0 } = await source.run({ x: floats(headsOf(1, 0).flat(), [8]) });
      return Object.assign(y0, { dims: [1, 2, 1, 4] });
    };
    const model = buildModel({ past: ["batch", 2, "held", 4], x: ["batch", 2, "count", 4] }, (g, { past, x }) =>
      g.op("Concat", [past, g.op("Neg", [x])], { axis: 2 }),
    );
    for (const provider of ["webgpu", "wasm"]) {
      const session = await open(model, { executionProviders: [provider] });
      const x = await reshaped();
      const running = session.run({ past: floats([], [0, 2, 0, 4]), x });
      x.dispose();
      // These would take its memory, if that were free.
      await Promise.all([1, 2].map((value) => source.run({ x: floats(new Array(8).fill(value), [8]) })));
      expect(await valuesOf((await running).y0)).toEqual(headsOf(1, 0).flat());
    }
  });

  test("an optional input may be on the GPU", async () => {
    const { y0: x } = await (await open(negating(), { preferredOutputLocation: "gpu-buffer" })).run({
      x: floats([2], [1]),
    });
    const optional = { kind: "optional", element: Fact.tensor("float32", [1]) };
    const model = buildModel({ x: optional }, (g, { x }) => g.op("OptionalGetElement", [x]));
    const { y0 } = await (await open(model)).run({ x });
    expect([y0.location, ...y0.data]).toEqual(["cpu", -2]);
  });

  test("all memory is freed with the session and its results, also that of runs that fail", async () => {
    const made = spyOn(gpu.device, "createBuffer");
    const session = await open(appending(), { preferredOutputLocation: "gpu-buffer" });
    const feeds = { past: tensorOf(headsOf(1, 0)), x: tensorOf(headsOf(1, 1)), pick: index(0) };
    const { y0: past } = await session.run(feeds, ["y0"]);
    const destroyed = spyOn(made.mock.results[0].value, "destroy");
    const before = made.mock.results.length;
    await expect(session.run({ ...feeds, past, pick: index(2) })).rejects.toThrow("out of range");
    await expect(session.run({ ...feeds, past }, { y0: floats([0], [1]), y1: null })).rejects.toThrow("its fetch is");
    const running = session.run({ ...feeds, past });
    past.dispose();
    await session.release();
    for (const tensor of Object.values(await running)) tensor.dispose();
    // The buffer through which a tensor is read outside a run belongs to the device.
    const left = made.mock.results.filter(({ value }) => value.size > 16 && value.usage & STORAGE);
    expect(made.mock.results.length).toBeGreaterThan(before);
    await vi.waitFor(() => expect(left.filter(({ value }) => !destroyed.mock.contexts.includes(value))).toEqual([]));
  });

  test("a device that is set before tgc is loaded serves it, through either build of onnxruntime-common", () => {
    const program = `
      const require = (await import("node:module")).createRequire(import.meta.url);
      const api = (await import("webgpu")).create([]);
      const [first, second] = await Promise.all([1, 2].map(async () => (await api.requestAdapter()).requestDevice()));
      (await import("onnxruntime-common")).env.webgpu.device = first;
      const { InferenceSession, env } = await import("tgc/ort");
      const { queue } = first;
      let submissions = 0;
      const { submit } = Object.getPrototypeOf(queue);
      Object.getPrototypeOf(queue).submit = function (commands) {
        submissions += this.label === "first";
        return submit.call(this, commands);
      };
      queue.label = "first";
      await InferenceSession.create(${JSON.stringify(DIGITS)}, { executionProviders: ["webgpu"] });
      require("onnxruntime-common").env.webgpu.device = second;
      console.log(submissions > 0, env.webgpu.device === second, Boolean(api));`;
    const { stdout, stderr, status } = node(["--input-type=module", "-e", program], { cwd: ROOT, timeout: 60_000 });
    expect({ stdout, status }, stderr).toEqual({ stdout: "true true true\n", status: 0 });
  });

  test("outputs that the host makes or reads, and inputs that it reads, may be on the GPU too", async () => {
    const model = buildModel({ x: [1, 1], shape: Fact.tensor("int64", [1]) }, (g, { x, shape }) => {
      const negated = g.op("Neg", [x]);
      return [
        g.op("Det", [x]),
        negated,
        g.op("Det", [negated]),
        g.op("Identity", [x]),
        g.op("Expand", [x, shape]),
        g.op("Shape", [negated]),
      ];
    });
    const session = await open(model, { preferredOutputLocation: "gpu-buffer" });
    const first = await session.run({ x: floats([3], [1, 1]), shape: index(1) });
    const sizes = await open(
      buildModel({ i: Fact.tensor("int64", [1]) }, (g, { i }) => g.op("Neg", [i])),
      { preferredOutputLocation: "gpu-buffer" },
    );
    const results = await session.run({ x: first.y1, shape: (await sizes.run({ i: index(-2) })).y0 });
    first.y1.dispose();
    expect(Object.values(results).map(({ location }) => location)).toEqual(new Array(6).fill("gpu-buffer"));
    expect(await Promise.all(Object.values(results).map(valuesOf))).toEqual([[-3], [3], [3], [-3], [-3, -3], [1n, 1n]]);
  });

  test("a lost device fails the run, and a later provider then takes over", async () => {
    const device = await (await gpu.api.requestAdapter()).requestDevice();
    const lists = [[{ name: "webgpu", device }], [{ name: "webgpu", device }, "wasm"]];
    const [alone, listed] = await Promise.all(
      lists.map((executionProviders) => open(negating(), { executionProviders })),
    );
    const x = floats([1], [1]);
    expect([...(await alone.run({ x })).y0.data]).toEqual([-1]);
    device.destroy();
    await expect(alone.run({ x })).rejects.toThrow(/lost/);
    expect([...(await listed.run({ x })).y0.data]).toEqual([-1]);
    expect(listed.engine).toBe("wasm");
  });

  function failNextAllocation() {
    const { device } = gpu;
    const { createBuffer, popErrorScope } = Object.getPrototypeOf(device);
    // A buffer without a usage is invalid, as is one that the device has had no memory for.
    spyOn(device, "createBuffer").mockImplementationOnce((given) => {
      spyOn(device, "popErrorScope").mockImplementationOnce(() =>
        popErrorScope.call(device).then(() => ({ message: "full" })),
      );
      return createBuffer.call(device, { ...given, usage: 0 });
    });
  }

  test("a lack of memory fails the run, and the next one is right", async () => {
    const session = await open(negating());
    failNextAllocation();
    await expect(session.run({ x: floats([1, 2], [2]) })).rejects.toThrow("the GPU has run out of memory: full");
    expect([...(await session.run({ x: floats([1, 2], [2]) })).y0.data]).toEqual([-1, -2]);
  });

  test.each([
    ["along another axis", [1, 2, 3, 4], 1],
    ["with other dims", [1, 3, 2, 4], 2],
  ])("a cache may be continued %s, and survives a lack of memory in that", async (_, dims, axis) => {
    const options = { preferredOutputLocation: "gpu-buffer" };
    const feeds = { past: tensorOf(headsOf(1, 0)), x: tensorOf(headsOf(2, 1)), pick: index(0) };
    const past = Object.assign((await (await open(appending(), options)).run(feeds)).y0, { dims });
    const values = appended(headsOf(1, 0), headsOf(2, 1)).flat();
    const model = buildModel({ past: dims.with(axis, "held"), x: dims.with(axis, 1) }, (g, { past, x }) =>
      g.op("Concat", [past, x], { axis }),
    );
    const session = await open(model, options);
    const x = floats(range(12), dims.with(axis, 1));
    const { y0: expected } = await session.run({ past: floats(values, dims), x });
    failNextAllocation();
    await expect(session.run({ past, x })).rejects.toThrow("out of memory");
    expect(await valuesOf((await session.run({ past, x })).y0)).toEqual(await valuesOf(expected));
    expect(await valuesOf(past)).toEqual(values);
  });
});
