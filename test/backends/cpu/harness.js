/** A small runtime for generators: it places buffers, encodes commands, and checks that nothing strays. */
import fc from "fast-check";
import { ALIGNMENT } from "../../../src/backends/cpu/contract.ts";
import { createNativeDevice } from "../../../src/backends/cpu/native/device.ts";
import { nativeFlavour } from "../../../src/backends/cpu/native/flavours.ts";
import { Schedule } from "../../../src/backends/cpu/schedule.ts";
import { createWasmDevice } from "../../../src/backends/cpu/wasm/device.ts";
import * as D from "../../../src/dims/index.ts";
import { storageClass } from "../../../src/tensor/dtype.ts";
import { forEachIndex, offsetOf, range, sizeOf, stridesOf } from "../../../src/tensor/shape.ts";
import { Tensor } from "../../../src/tensor/tensor.ts";
import { hasCompiler, NATIVE_PERCENT } from "../../support/native.js";

/** As a float this is a NaN, so reading memory that nothing wrote shows in the result. */
const JUNK = 0xff;

/** The host's own instructions, and AVX2, which most x86 machines have as their widest. */
const REAL_FLAVOURS = hasCompiler ? [{}, { flavour: nativeFlavour("avx2") }] : [{}];

/** Those, and plain C at each lane count. */
export const FLAVOURS = [
  ...REAL_FLAVOURS,
  ...[4, 8, 16].map((lanes) => ({
    flavour: { target: { lanes, accumulators: 24, integerTile: "bytePairs" }, flags: [] },
  })),
];

/** With and without fused multiply-add, which standalone builds lack, and on the native engine. */
export const ROUNDINGS = [
  { fusedMultiplyAdd: true },
  { fusedMultiplyAdd: false },
  ...(hasCompiler ? REAL_FLAVOURS.map((native) => ({ native })) : []),
];

/** How a test's views lie in memory, and how much the generator is told about them. */
export const styles = fc.record({
  seed: fc.nat(),
  target: fc.constantFrom({}, {}, { accumulators: 24 }),
  native: fc.oneof(
    { arbitrary: fc.constant(undefined), weight: 100 - NATIVE_PERCENT },
    { arbitrary: fc.constantFrom(...REAL_FLAVOURS, ...REAL_FLAVOURS, ...FLAVOURS), weight: NATIVE_PERCENT },
  ),
  fusedMultiplyAdd: fc.boolean(),
  layout: fc.constantFrom("dense", "channels-last", "permuted", "scattered"),
  symbolic: fc.constantFrom("nothing", "extents", "strides"),
});

export class Bench {
  #sizes = new Map();
  #contents = new Map();
  #numeric = new Map();

  constructor({
    seed = 0,
    layout = "dense",
    symbolic = "nothing",
    fusedMultiplyAdd = true,
    target = {},
    native,
    device,
  } = {}) {
    // Without a choice, the device finds out whether it can fuse.
    this.device =
      device ?? (native ? createNativeDevice(native) : createWasmDevice(fusedMultiplyAdd ? {} : { fusedMultiplyAdd }));
    this.schedule = new Schedule({ ...this.device.target, ...target });
    Object.assign(this, { seed, layout, symbolic });
  }

  #pick(choices) {
    this.seed = (Math.imul(this.seed, 1664525) + 1013904223) >>> 0;
    return choices[(this.seed >>> 12) % choices.length];
  }

  /** Equal sizes share a symbol, so that shapes which must agree do. */
  dim(size) {
    if (this.symbolic === "nothing") return size;
    const symbol = D.symbol(`n${Math.abs(size)}`);
    this.#sizes.set(D.asSymbol(symbol).key, Math.abs(size));
    return size < 0 ? D.neg(symbol) : symbol;
  }

  #order(rank) {
    const axes = range(rank);
    if (this.layout === "dense") return axes;
    if (this.layout === "channels-last") return rank > 2 ? [0, ...axes.slice(2), 1] : axes;
    return range(rank).map(() => axes.splice(this.#pick(range(axes.length)), 1)[0]);
  }

  /** A view of junk. The extents of `fixed` axes are never symbolic. */
  output(dtype, shape, { constant = false, fixed = [] } = {}) {
    const steps = shape.map(() => (this.layout === "scattered" ? this.#pick([1, 1, 2, -1]) : 1));
    const dims = shape.map((extent, axis) => (constant || fixed.includes(axis) ? extent : this.dim(extent)));
    const room = dims.map((extent, axis) => (steps[axis] === 2 ? D.add(D.mul(extent, 2), 1) : extent));
    let view = this.schedule.allocate(dtype, room, { order: this.#order(shape.length), constant });
    for (const [axis, step] of steps.entries()) {
      view = D.sliceLayout(view, axis, step < 0 ? D.sub(dims[axis], 1) : step - 1, dims[axis], step);
    }
    const bytes = new Uint8Array(this.#evaluate(view.buffer.bytes)).fill(JUNK);
    const strides = view.strides.map((stride) => this.#evaluate(stride));
    this.#contents.set(view.buffer, bytes);
    const storage = new (storageClass(dtype))(bytes.buffer);
    this.#numeric.set(view.buffer, new Tensor(dtype, shape, storage, strides, this.#evaluate(view.offset)));
    return this.symbolic === "strides" && !constant ? { ...view, strides: strides.map((n) => this.dim(n)) } : view;
  }

  /** A view that holds a tensor. Axes that the tensor broadcasts have a stride of 0. */
  input(tensor, options = {}) {
    const repeats = (axis) => tensor.strides[axis] === 0 && tensor.size > 0;
    const stored = tensor.shape.map((extent, axis) => (repeats(axis) ? 1 : extent));
    const view = this.output(tensor.dtype, stored, options);
    const { storage, strides, offset } = this.#numeric.get(view.buffer);
    forEachIndex(stored, (index) => {
      storage[offset + offsetOf(index, strides)] = tensor.get(...index);
    });
    const isFixed = (axis) => options.fixed?.includes(axis) || (options.constant && !repeats(axis));
    const zero = this.symbolic === "strides" && !options.constant ? this.dim(0) : 0;
    return {
      ...view,
      shape: tensor.shape.map((extent, axis) => (isFixed(axis) ? extent : this.dim(extent))),
      strides: view.strides.map((stride, axis) => (repeats(axis) ? zero : stride)),
    };
  }

  #evaluate(dim) {
    return D.evaluate(dim, this.#sizes);
  }

  /** Lays out memory and compiles. Gives a function that runs the launches, and each buffer's address. */
  load(launches = this.schedule.launches) {
    const places = new Map();
    const { origin } = this.device;
    let end = origin + ALIGNMENT;
    const place = (buffer) => {
      if (!places.has(buffer)) {
        places.set(buffer, end);
        end += (Math.ceil(this.#evaluate(buffer.bytes) / ALIGNMENT) + 1) * ALIGNMENT;
      }
      return places.get(buffer);
    };
    for (const buffer of this.#contents.keys()) place(buffer);
    const kernels = [...new Set(launches.map(({ kernel }) => kernel))];
    const word = (arg) =>
      arg.kind === "size" ? this.#evaluate(arg.value) : place(arg.buffer) + this.#evaluate(arg.byteOffset);
    const words = launches.flatMap(({ kernel, tasks, args }) => [
      ...[kernels.indexOf(kernel), this.#evaluate(tasks), 3, args.length],
      ...args.map(word),
    ]);
    const scratch = place({ bytes: Math.max(0, ...launches.map(({ scratchBytes }) => this.#evaluate(scratchBytes))) });
    const commands = new Uint8Array(BigInt64Array.from(words, BigInt).buffer);
    this.device.reserve(end + commands.length);
    this.device.write(origin, new Uint8Array(end - origin).fill(JUNK));
    this.device.write(end, commands);
    for (const [buffer, bytes] of this.#contents) this.device.write(place(buffer), bytes);
    for (const [buffer, address] of places) {
      const made = this.schedule.weightIn(buffer)?.tensor().storage;
      if (made) this.device.write(address, new Uint8Array(made.buffer, made.byteOffset, made.byteLength));
    }
    const executable = this.device.load(this.device.build(kernels));
    return { places, run: () => executable.run(end, launches.length, scratch, 0) === launches.length };
  }

  /** Runs the schedule and gives what a view then holds, or undefined if a kernel failed. */
  result(view) {
    return this.results([view])?.[0];
  }

  /** The same for several views, so that several cases can share one build. */
  results(views) {
    const { places, run } = this.load();
    if (!run()) return undefined;
    const isJunk = (bytes) => bytes.every((byte) => byte === JUNK);
    for (const [{ bytes }, address] of places) {
      const beyond = new Uint8Array(ALIGNMENT);
      this.device.read(address + this.#evaluate(bytes), beyond);
      if (!isJunk(beyond)) throw new Error("wrote past a buffer");
    }
    for (const { buffer } of views) this.device.read(places.get(buffer), this.#contents.get(buffer));
    this.device.release();
    return views.map(({ buffer }) => {
      const [tensor, bytes] = [this.#numeric.get(buffer), this.#contents.get(buffer)];
      const result = tensor.copy();
      const width = tensor.storage.BYTES_PER_ELEMENT;
      forEachIndex(tensor.shape, (index) => {
        const at = (tensor.offset + offsetOf(index, tensor.strides)) * width;
        bytes.fill(JUNK, at, at + width);
      });
      if (!isJunk(bytes)) throw new Error("wrote outside the output view");
      return result;
    });
  }
}

/** A tensor from a function of its indices. */
export function tabulate(shape, at, dtype = "float32") {
  const values = new Array(sizeOf(shape));
  forEachIndex(shape, (index) => {
    values[offsetOf(index, stridesOf(shape))] = at([...index]);
  });
  return Tensor.from(values, shape, dtype);
}

/** For half of all seeds, a tensor in which a few values have become NaN or infinite. */
export function withSpecialValues(tensor, seed) {
  const special = (value, i) => [Number.NaN, -Infinity, Infinity, -Infinity][(seed + 7 * i) % 61] ?? value;
  return seed % 2 ? Tensor.from(tensor.data.map(special), tensor.shape) : tensor;
}
