// WebGPU for compare.mjs: both runtimes find Dawn as `navigator.gpu`, as on a page, and what they ask of it is counted.
import { createRequire } from "node:module";
import { join } from "node:path";

const MAP_READ = 1;

/** Calls `count` with the object and the arguments before each call of a method. */
function watch({ prototype }, method, count) {
  const original = prototype[method];
  prototype[method] = function (...args) {
    count(this, ...args);
    return original.apply(this, args);
  };
}

/** Gives the adapter's details, and counts that grow as the device is used. */
export async function provideGpu(peers) {
  const { create, globals } = createRequire(join(peers, "package.json"))("webgpu");
  Object.assign(globalThis, globals);
  const gpu = create(["enable-dawn-features=vulkan_enable_f16_on_nvidia"]);
  Object.defineProperty(globalThis, "navigator", { value: { gpu, userAgent: "" }, configurable: true });
  const { GPUBuffer, GPUComputePassEncoder, GPUDevice, GPUQueue } = globals;
  // onnxruntime-web writes from shared memory, which browsers take and Dawn's binding does not.
  const { writeBuffer } = GPUQueue.prototype;
  GPUQueue.prototype.writeBuffer = function (buffer, offset, data, ...range) {
    return writeBuffer.call(
      this,
      buffer,
      offset,
      data.buffer instanceof SharedArrayBuffer ? data.slice() : data,
      ...range,
    );
  };
  const counts = { dispatches: 0, submissions: 0, readBacks: 0, buffers: 0, bytesIn: 0, bytesOut: 0 };
  for (const method of ["dispatchWorkgroups", "dispatchWorkgroupsIndirect"])
    watch(GPUComputePassEncoder, method, () => counts.dispatches++);
  watch(GPUQueue, "submit", () => counts.submissions++);
  watch(GPUQueue, "writeBuffer", (_queue, _buffer, _offset, data, start = 0, size) => {
    const width = data.BYTES_PER_ELEMENT ?? 1;
    counts.bytesIn += width * (size ?? data.byteLength / width - start);
  });
  watch(GPUDevice, "createBuffer", (_, { size, mappedAtCreation }) => {
    counts.buffers++;
    if (mappedAtCreation) counts.bytesIn += size;
  });
  watch(GPUBuffer, "mapAsync", (buffer, mode, offset = 0, size = buffer.size - offset) => {
    counts.readBacks += Number(mode === MAP_READ);
    counts[mode === MAP_READ ? "bytesOut" : "bytesIn"] += size;
  });
  const { description, vendor, isFallbackAdapter } = (await gpu.requestAdapter({ powerPreference: "high-performance" }))
    .info;
  return { counts, adapter: description || vendor, isSoftware: isFallbackAdapter };
}

const pastOf = (output) => output.replace(/^present/, "past_key_values");

/** Where transformers.js asks a generator to leave its outputs. */
export const cacheLocations = (outputNames) =>
  Object.fromEntries(outputNames.filter((name) => pastOf(name) !== name).map((name) => [name, "gpu-buffer"]));

/** The feeds of the next run: the same again, or for a generator those of the next token. */
export function feedsAfter({ Tensor }, feeds, results) {
  const caches = Object.keys(cacheLocations(Object.keys(results)));
  if (caches.length === 0) return feeds;
  const total = feeds.attention_mask.dims[1];
  const row = (...values) => new Tensor("int64", BigInt64Array.from(values, BigInt), [1, values.length]);
  const next = { input_ids: row(1), position_ids: row(total), attention_mask: row(...new Array(total + 1).fill(1)) };
  for (const name of caches) {
    if (feeds[pastOf(name)].location === "gpu-buffer") feeds[pastOf(name)].dispose();
    next[pastOf(name)] = results[name];
  }
  return Object.fromEntries(Object.keys(feeds).map((name) => [name, next[name] ?? feeds[name]]));
}
