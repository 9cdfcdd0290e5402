/** Runs of consecutive positions, as models make them for embeddings and masks. */
import * as D from "../../src/dims/index.ts";
import { dependsOnData, Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { known } from "../../src/ops/context.ts";
import { sliceRanges } from "../../src/ops/layout/slices.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { dimsTensor } from "./emit.ts";

function scalarAt(outlet: OutletId, patch: Rewriter): D.Dim {
  const values = known(Fact.valuesOf(patch.fact(outlet)));
  return known(values.length === 1 && !dependsOnData(values[0]) ? values[0] : undefined);
}

export const shiftRange = rule({
  name: "shift-range",
  equation: "range(a, b, d) + c = range(a + c, b + c, d), for integers",
  exact: true,
  on: ["Add"],
  rewrite(node, patch) {
    const slot = [0, 1].find((at) => patch.producer(node, at, "Range"));
    if (slot === undefined) return;
    const [inner, offset] = [known(patch.producer(node, slot)), node.input(1 - slot)];
    const { dtype, shape, values } = patch.fact(node.output());
    if (dtype !== "int64" || shape?.length !== 1 || values || !patch.isReadOnce(inner.output())) return;
    const options = { near: [inner.input(0), inner.input(1), offset], budget: 0 };
    const ends = [0, 1].map((at) => D.add(scalarAt(inner.input(at), patch), scalarAt(offset, patch)));
    const [start, limit] = ends.map((end) => known(dimsTensor(patch, [end], [], options)));
    return patch.replace(node, patch.op("Range", [start, limit, inner.input(2)]));
  },
});

export const sliceTable = rule({
  name: "slice-table",
  equation: "table[ids[a:b]] = table[ids][a:b], where ids counts the rows of the constant table",
  exact: true,
  on: ["Gather"],
  rewrite(node, patch) {
    const slice = patch.producer(node, 1, "Slice");
    const [table, ids] = [patch.constantAt(node.input()), patch.constantAt(slice?.inputs[0])];
    if (!slice || !table || !ids || !patch.isReadOnce(node.input()) || !patch.isReadOnce(slice.output())) return;
    if (patch.read(node).int("axis") !== 0 || ids.size !== table.shape[0] || slice.inputs.length < 3) return;
    const rows = ids.tensor().numbers();
    if (!rows.every((row, index) => row === index)) return;
    const axes = sliceRanges(patch.read(slice)).map(({ axis }) => axis);
    if (patch.dtype(slice.input(1)) !== "int64" || (slice.inputs[3] && !patch.constantAt(slice.inputs[3]))) return;
    const whole = patch.constant(table.reshape([...ids.shape, ...table.shape.slice(1)]));
    return patch.replace(node, patch.op("Slice", [whole, slice.input(1), slice.input(2), axes, slice.inputs[4]]));
  },
});
