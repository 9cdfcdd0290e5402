/**
 * A second backend, to show that a plan is enough to write one from. It runs some kinds of call with plain loops, keeps
 * each buffer in an array of its own, and answers asynchronously. It imports nothing from the CPU backend.
 */
import { InputError } from "../../src/errors.ts";
import { evaluateFormula } from "../../src/ops/formula/evaluate.ts";
import { kernelAccesses } from "../../src/plan/accesses.ts";
import { outlivesRun } from "../../src/plan/buffers.ts";
import { fillingOrder, partsOf } from "../../src/plan/liveness.ts";
import { NO_SIZES } from "../../src/plan/sizes.ts";
import { DTYPES, isNarrow } from "../../src/tensor/dtype.ts";
import { forEachIndex, offsetOf, range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";

const later = () => new Promise((resolve) => setImmediate(resolve));

function assign(to, from) {
  forEachIndex(to.shape, (index) => {
    to.storage[to.offset + offsetOf(index, to.strides)] = from.get(...index);
  });
}

function tabulate(shape, at, dtype = "float32") {
  const values = [];
  forEachIndex(shape, (index) => values.push(at([...index])));
  return Tensor.from(values, shape, dtype);
}

const sumOver = (count, term) => range(count).reduce((sum, i) => sum + term(i), 0);

/** Stores the results of a call, through its epilogue if it has one. */
function finish({ output, epilogue }, tensorOf, at) {
  const to = tensorOf(output);
  const results = tabulate(to.shape, at);
  assign(
    to,
    epilogue ? evaluateFormula(epilogue.formula, [...epilogue.inputs.map(tensorOf), results], to.shape) : results,
  );
}

/** The elements of `x` that have this index on every axis but `axes`. */
function line(x, axes, index) {
  const values = [];
  forEachIndex(
    axes.map((axis) => x.shape[axis]),
    (along) => values.push(x.get(...index.map((i, axis) => along[axes.indexOf(axis)] ?? i))),
  );
  return values;
}

const sum = (values) => values.reduce((a, b) => a + b, 0);

const REDUCTIONS = {
  sum,
  mean: (values) => sum(values) / Math.max(values.length, 1),
  max: (values) => values.reduce((a, b) => Math.max(a, b), -Infinity),
  min: (values) => values.reduce((a, b) => Math.min(a, b), Infinity),
  prod: (values) => values.reduce((a, b) => a * b, 1),
};

/** Each gets a call, a function that shows a view as a tensor, and one that gives a dim's value. */
const KERNELS = {
  pointwise({ formula, inputs, output }, tensorOf) {
    const to = tensorOf(output);
    assign(to, evaluateFormula(formula, inputs.map(tensorOf), to.shape));
  },
  copy: ({ input, output }, tensorOf) => assign(tensorOf(output), tensorOf(input)),
  matmul(call, tensorOf) {
    const [a, b] = [call.a, call.b].map(tensorOf);
    finish(call, tensorOf, (index) =>
      sumOver(a.shape.at(-1), (k) => a.get(...index.with(-1, k)) * b.get(...index.with(-2, k))),
    );
  },
  conv(call, tensorOf, sizeOf) {
    const [x, w] = [call.input, call.weights].map(tensorOf);
    const [filters, perGroup] = w.shape;
    finish(call, tensorOf, ([image, filter, ...position]) => {
      const firstChannel = Math.floor(filter / (filters / call.groups)) * perGroup;
      let total = 0;
      forEachIndex(w.shape.slice(1), ([channel, ...tap]) => {
        const at = position.map(
          (o, i) => o * call.strides[i] - sizeOf(call.padsBefore[i]) + tap[i] * call.dilations[i],
        );
        if (at.some((place, i) => place < 0 || place >= x.shape[i + 2])) return;
        total += x.get(image, firstChannel + channel, ...at) * w.get(filter, channel, ...tap);
      });
      return total;
    });
  },
  reduce(call, tensorOf) {
    const terms = call.input.inputs?.map(tensorOf);
    const x = terms ? evaluateFormula(call.input.formula, terms, terms[0].shape) : tensorOf(call.input);
    finish(call, tensorOf, (index) => REDUCTIONS[call.operation](line(x, call.axes, index)));
  },
  softmax(call, tensorOf) {
    const x = tensorOf(call.input);
    finish(call, tensorOf, (index) => {
      const values = line(x, [call.axis], index);
      const greatest = REDUCTIONS.max(values);
      const logarithm = x.get(...index) - greatest - Math.log(sum(values.map((value) => Math.exp(value - greatest))));
      return call.log ? logarithm : Math.exp(logarithm);
    });
  },
  gather({ input: { base, lookups }, output, nodes }, tensorOf, sizeOf) {
    const from = tensorOf(base);
    const indices = lookups.map((lookup) => tensorOf(lookup.indices));
    const elementAt = (index) => {
      const steps = lookups.map(({ extent, stride }, i) => {
        const [given, size] = [Number(indices[i].get(...index)), sizeOf(extent)];
        if (given < -size || given >= size)
          throw new InputError(`${nodes[0].described}: index ${given} is out of range`);
        return (given < 0 ? given + size : given) * sizeOf(stride);
      });
      return from.storage[from.offset + offsetOf(index, from.strides) + sum(steps)];
    };
    assign(tensorOf(output), tabulate(from.shape, elementAt, from.dtype));
  },
};

class ToyProgram {
  #arrays = new Map();
  #calls;
  #sizes = NO_SIZES;

  constructor(plan, ran) {
    this.outline = plan;
    this.ran = ran;
    const sourceOf = (buffer) => plan.constants.get(buffer);
    for (const buffer of fillingOrder([...plan.constants.keys()], (made) => partsOf(made, sourceOf, kernelAccesses))) {
      const source = sourceOf(buffer);
      if (source instanceof Weight) this.#arrays.set(buffer, source.tensor().data);
      else for (const call of source) this.#runCall(call);
    }
  }

  bind(segment, sizes) {
    if (segment === 0) for (const buffer of this.#arrays.keys()) if (!outlivesRun(buffer)) this.#arrays.delete(buffer);
    this.#calls = this.outline.segments[segment].calls;
    this.#sizes = sizes;
  }

  async run(first, end) {
    await later();
    for (const call of this.#calls.slice(first, end)) this.#runCall(call);
  }

  upload(call, tensor) {
    assign(this.#tensorOf(this.#calls[call].view), tensor);
  }

  async download(call) {
    await later();
    const { data, shape, dtype } = this.#tensorOf(this.#calls[call].view).copy();
    return Tensor.from(data, shape, dtype);
  }

  #runCall(call) {
    this.ran.add(call.kind);
    KERNELS[call.kind](call, this.#tensorOf, this.#sizes.of);
  }

  #tensorOf = ({ buffer, dtype, shape, strides, offset }) => {
    const sizeOf = this.#sizes.of;
    const { storage: Storage } = DTYPES[buffer.storage];
    if (!this.#arrays.has(buffer))
      this.#arrays.set(buffer, new Storage(sizeOf(buffer.bytes) / Storage.BYTES_PER_ELEMENT));
    return new Tensor(dtype, shape.map(sizeOf), this.#arrays.get(buffer), strides.map(sizeOf), sizeOf(offset));
  };
}

export class ToyBackend {
  threads = 1;
  /** The kinds of call that have run. */
  ran = new Set();
  capabilities = {
    supportsCall: (kind) => kind in KERNELS,
    supportsFormula: () => true,
    storageOf: (dtype) =>
      !isNarrow(dtype) ? dtype : { float: "float32", int: "int8", uint: "uint8" }[DTYPES[dtype].kind],
    imageOrder: range,
    wantsMargins: () => false,
    lanes: 1,
  };

  async compile(plan) {
    await later();
    return new ToyProgram(plan, this.ran);
  }

  release() {}
}
