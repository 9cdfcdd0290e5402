import * as D from "../../src/dims/index.ts";
import { dependsOnData } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { known } from "../../src/ops/context.ts";
import { sliceRanges } from "../../src/ops/layout/slices.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { DTYPES } from "../../src/tensor/dtype.ts";
import { range } from "../../src/tensor/shape.ts";

/**
 * This is how TensorFlow's `x[i]` is exported. A Slice that data decides has a size that only a run can tell, whereas a
 * Gather's is fixed. Where the Slice would not give one entry, which the Squeeze refuses, the index is out of range.
 */
export const gatherSqueezedSlice = rule({
  name: "gather-squeezed-slice",
  equation: "squeeze(x[a : b : c]) = squeeze(gather(x, [a]))",
  exact: true,
  on: ["Squeeze"],
  rewrite(node, patch) {
    const slice = known(patch.producer(node, 0, "Slice"));
    if (!patch.isReadOnce(slice.output()) || slice.inputs.length < 3) return undefined;
    const op = patch.read(slice);
    const squeezed = op.axes(patch.read(node).ints("axes", []), op.rank(0));
    const positions = range(op.dims("starts").length);
    const axes = op.ints("axes", positions);
    const steps = op.ints(
      "steps",
      positions.map(() => 1),
    );
    const ranges = sliceRanges(op);
    const position = known(
      positions.find((i) => dependsOnData(ranges[i].start) && steps[i] > 0 && squeezed.includes(ranges[i].axis)),
    );
    const { axis } = ranges[position];
    const size = patch.op("Shape", [slice.input()], { start: axis, end: axis + 1 });
    const entries = (slot: number, picks: readonly number[]) =>
      patch.op("Cast", [patch.op("Gather", [slice.input(slot), picks])], { to: DTYPES.int64.code });
    const clamped = (given: OutletId) => {
      const fromFront = patch.op("Where", [patch.op("Less", [given, 0]), patch.op("Add", [given, size]), given]);
      return patch.op("Min", [patch.op("Max", [fromFront, 0]), size]);
    };
    const [start, end] = [1, 2].map((slot) => clamped(entries(slot, [position])));
    const span = patch.op("Sub", [end, start]);
    const isShort = patch.op("LessOrEqual", [span, Math.min(steps[position], D.MAX_SIZE)]);
    const isOne = patch.op("And", [patch.op("Greater", [span, 0]), isShort]);
    let result = patch.op("Gather", [slice.input(), patch.op("Where", [isOne, start, size])], { axis });
    const others = positions.toSpliced(position, 1);
    if (others.length > 0) {
      const rest = [axes, steps].map((list) => list.toSpliced(position, 1));
      result = patch.op("Slice", [result, entries(1, others), entries(2, others), ...rest]);
    }
    return patch.replace(node, patch.copy(node, node.inputs.with(0, result))[0]);
  },
});
