/** Running totals along an axis. */

import * as D from "../../dims/index.ts";
import { converterTo } from "../../tensor/convert.ts";
import type { Elements } from "../../tensor/dtype.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { axisByAxis, EACH, SCAN, WHOLE } from "../axes.ts";
import { ifDetermined, type OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { accumulation, PRODUCT, type ReductionFold, SUM } from "./folds.ts";
import { asRows, fromRows } from "./rows.ts";

const axisOf = (op: OpContext) => op.axis(op.int("axis"), op.rank(0));

const running = (type: string, fold: ReductionFold): Definition => ({
  type,
  sensitivity: "smooth",
  accumulates: true,
  axes: (op) => axisByAxis(op, (axis) => (axis !== axisOf(op) ? EACH : op.flag("reverse") ? WHOLE : SCAN)),
  axisParameters: (op) => [{ kind: "axis", name: "axis", axis: axisOf(op) }],
  infer(op) {
    ifDetermined(() => axisOf(op));
    return [op.shape(0)];
  },
  evaluate(op) {
    const [input, axes, exclusive] = [op.tensor(0), [axisOf(op)], op.flag("exclusive")];
    const rows = asRows(input, axes);
    const [width, convert] = [rows.shape[1], converterTo(input.dtype)];
    const [first, step] = op.flag("reverse") ? [width - 1, -1] : [0, 1];
    const { values, identity, combine } = accumulation(fold, rows);
    const result = Tensor.zeros(rows.shape, input.dtype);
    const totals: Elements = result.data;
    for (let start = 0; start < values.length; start += width) {
      for (let at = start + first, left = width, before = identity; left > 0; left--, at += step) {
        const after = combine(before, values[at]);
        totals[at] = convert(exclusive ? before : after);
        before = after;
      }
    }
    return [fromRows(result, input.shape, axes)];
  },
  flops: (op) => D.product(op.shape(0)),
});

export const cumulative: Definition[] = [
  {
    ...running("CumSum", SUM),
    gradient: (op, g, { inputs, dy }) => [
      () => g.op("CumSum", [dy, inputs[1]], { exclusive: op.flag("exclusive"), reverse: !op.flag("reverse") }),
    ],
  },
  running("CumProd", PRODUCT),
];
