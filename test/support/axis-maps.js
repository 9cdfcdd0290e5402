/** Holds the axis map of a node against the interpreter. */
import { AxisMaps } from "../../src/analysis/axis-maps.ts";
import { Interpreter } from "../../src/interpreter/interpreter.ts";
import { concatenate, take } from "../../src/ops/layout/copy.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import { range } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { assertClose } from "./close.js";

const TOLERANCE = { rtol: 1e-3, atol: 1e-5 };

/** Whether output position `i` may depend on input position `at`. */
const REACHES = {
  window({ taps, stride, dilation, before, isTransposed }, at, i) {
    const [window, tap] = isTransposed ? [at, i] : [i, at];
    return range(taps).some((t) => window * stride + t * dilation - before === tap);
  },
  // A position that is padding may be copied from any other.
  shift: ({ start, step }, at, i, size) => [at, undefined].includes(range(size)[start + i * step]),
  scan: (_, at, i) => at <= i,
  unread: () => false,
};

/** Runs the node on `inputs`, and throws unless its map is true of them. Gives the kinds of the paths that it tried. */
export function checkAxisMap(model, node, inputs) {
  const run = (values) => new Interpreter(model.functions).runNode(model, node, values);
  const results = run(inputs);
  const tried = [];
  for (const { inputs: from, outputs: to, passage } of new AxisMaps(model).of(model, node)) {
    const sizes = from.map(({ slot, axis }) => inputs[slot].shape[axis]);
    const size = Math.max(...sizes, 0);
    if (size < 2 || !to.every(({ slot }) => results[slot] instanceof Tensor)) continue;
    const changed = (change) => {
      const values = [...inputs];
      for (const [index, { slot, axis, broadcasts }] of from.entries()) {
        if (sizes[index] === size) values[slot] = change(values[slot], axis);
        else if (!broadcasts)
          throw new Error(`input ${slot} is broadcast along axis ${axis}, and the map does not say so`);
      }
      return run(values);
    };
    if (passage.kind === "each") {
      const shuffled = (x, axis) => take(x, axis, [size - 1, ...range(size - 1).map((at) => at >> 1)]);
      const sliced = (x, axis) => x.slice(axis, 1, size - 1);
      // An op that is told its sizes, as a Reshape is, takes no slice without being told again.
      for (const change of definitionOf(node.op)?.shapeInputs?.some((name) => /^(shape|sizes?|ends)$/.test(name))
        ? [shuffled]
        : [shuffled, sliced]) {
        const after = changed(change);
        for (const { slot, axis } of to) assertClose(after[slot], change(results[slot], axis), TOLERANCE);
      }
    } else if (passage.kind in REACHES) {
      const at = size >> 1;
      const after = changed((x, axis) =>
        concatenate(
          range(size).map((i) => x.slice(axis, i === at ? 0 : i, 1)),
          axis,
        ),
      );
      for (const { slot, axis } of to) {
        for (const i of range(results[slot].shape[axis]).filter((i) => !REACHES[passage.kind](passage, at, i, size))) {
          assertClose(after[slot].slice(axis, i, 1), results[slot].slice(axis, i, 1), TOLERANCE);
        }
      }
    } else continue;
    tried.push(passage.kind);
  }
  return tried;
}
