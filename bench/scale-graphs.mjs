/** JSON graphs of any size, made of the idioms that exporters write. */

class Graph {
  inputs = [];
  initializers = [];
  nodes = [];

  input(type) {
    const name = `x${this.inputs.length}`;
    this.inputs.push({ name, type });
    return name;
  }

  constant(type, contents) {
    const name = `c${this.initializers.length}`;
    this.initializers.push({ name, type, ...contents });
    return name;
  }

  ints(...data) {
    return this.constant(`int64[${data.length}]`, { data });
  }

  /** No two are equal, so none is merged away. */
  weight(...shape) {
    const length = shape.reduce((size, extent) => size * extent, 1);
    const data = Array.from({ length }, (_, i) => 0.25 + i / 64 + this.initializers.length / 2 ** 20);
    return this.constant(`float32[${shape}]`, { data });
  }

  op(op, inputs, attributes) {
    const name = `t${this.nodes.length}`;
    this.nodes.push({ op, inputs, outputs: [name], attributes });
    return name;
  }

  finish(outputs) {
    return { ...this, outputs };
  }
}

const IMAGE = "float32[batch, 2, 4, 4]";

/** Each keeps the shape of an image, and gives some rule work. */
const BLOCKS = [
  function convolution(g, x) {
    const statistics = [0, 1, 2, 3].map(() => g.weight(2));
    return g.op("Relu", [g.op("BatchNormalization", [g.op("Conv", [x, g.weight(2, 2, 1, 1)]), ...statistics])]);
  },
  function channelsLast(g, x) {
    const moved = g.op("Transpose", [x], { perm: [0, 2, 3, 1] });
    return g.op("Transpose", [g.op("Tanh", [g.op("Mul", [moved, g.weight(2)])])], { perm: [0, 3, 1, 2] });
  },
  function dense(g, x) {
    const batch = g.op("Gather", [g.op("Shape", [x]), g.constant("int64[]", { data: 0 })]);
    const target = g.op("Concat", [g.op("Unsqueeze", [batch, g.ints(0)]), g.ints(8, 4)], { axis: 0 });
    const product = g.op("MatMul", [g.op("Reshape", [x, target]), g.op("Transpose", [g.weight(4, 4)])]);
    return g.op("Reshape", [g.op("Add", [product, g.weight(4)]), g.op("Shape", [x])]);
  },
  function residual(g, x) {
    const copy = g.op("Cast", [g.op("Identity", [g.op("Dropout", [x])])], { to: 1 });
    g.op("Neg", [copy]);
    return g.op("Add", [g.op("Mul", [g.op("Sigmoid", [copy]), g.weight()]), g.op("Sigmoid", [x])]);
  },
];

/** Adds blocks until there are `count` nodes, and gives their results. `sourceOf` is given the last result. */
function blocks(g, count, sourceOf) {
  const results = [];
  while (g.nodes.length < count) results.push(BLOCKS[results.length % BLOCKS.length](g, sourceOf(results.at(-1))));
  return results;
}

export const SHAPES = {
  /** One chain. */
  deep(count) {
    const g = new Graph();
    return g.finish(blocks(g, count, (last) => last ?? g.input(IMAGE)).slice(-1));
  },
  /** Each block has an input and an output of its own. */
  wide(count) {
    const g = new Graph();
    return g.finish(blocks(g, count, () => g.input(IMAGE)));
  },
  /** Every block reads one outlet, and one Concat reads them all. */
  shared(count) {
    const g = new Graph();
    const x = g.op("Abs", [g.input(IMAGE)]);
    const results = blocks(g, count, () => x);
    return g.finish([g.op("Concat", results, { axis: 1 })]);
  },
};

/**
 * Layers whose weights lie in a data file of at least `size` bytes, and all get folded: a convolution with a
 * BatchNormalization, then a product with a transposed weight. `marks` are what that file holds besides zeros.
 */
export function heavyGraph(size, location) {
  const [g, marks, width] = [new Graph(), [], 4096];
  let bytes = 0;
  const stored = (...shape) => {
    const [offset, length] = [bytes, 4 * width * width];
    marks.push([offset, Float32Array.from({ length: width }, (_, i) => marks.length + i / width)]);
    bytes += length;
    return g.constant(`float32[${shape}]`, { file: { location, offset, length } });
  };
  let x = g.input(`float32[batch, ${width}, 1, 1]`);
  while (bytes < size) {
    const statistics = [0, 1, 2, 3].map(() => g.weight(width));
    x = g.op("BatchNormalization", [g.op("Conv", [x, stored(width, width, 1, 1)]), ...statistics]);
    x = g.op("MatMul", [g.op("Flatten", [g.op("Relu", [x])]), g.op("Transpose", [stored(width, width)])]);
    x = g.op("Unsqueeze", [g.op("Tanh", [x]), g.ints(2, 3)]);
  }
  return { graph: g.finish([x]), bytes, marks };
}
