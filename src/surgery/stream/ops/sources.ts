/** Operators that make a time axis out of the signal's length. */
import { present } from "../../../errors.ts";
import type { OutletId } from "../../../graph/ids.ts";
import { castTo } from "../../../ops/elementwise/operands.ts";
import { isFloat } from "../../../tensor/dtype.ts";
import { Tensor } from "../../../tensor/tensor.ts";
import type { Result, Site, StreamOp } from "../site.ts";
import { refuse } from "../timeline.ts";
import { repeatedTo } from "./layout.ts";

/** The delay that a signal of this length has if nothing holds it up. */
function naturalDelay({ step, extent, earliest }: Site): number {
  const { axis, length, shape } = extent();
  return Math.max(step.timeline.overrun(length, shape[axis]), earliest);
}

const uniform = (site: Site, tensor: OutletId): Result[] => [{ tensor, delay: naturalDelay(site), isUniform: true }];

export const filled: StreamOp = (site) => {
  const shape = site.step.graph.constant(Tensor.from(site.extent().shape, undefined, "int64"));
  return uniform(site, site.copy([shape])[0]);
};

/** Expand and Tile of one frame. */
export const repeatedFrame: StreamOp = (site) => {
  const { axis, shape } = site.extent();
  if ((site.op.shape(0).at(axis - shape.length) ?? 1) !== 1) refuse("it repeats several frames over the signal");
  return uniform(site, repeatedTo(site, site.node.op.type, present(site.still(0))));
};

export const counted: StreamOp = (site) => {
  const { op, step } = site;
  const [frames] = site.extent().shape;
  const delay = naturalDelay(site);
  const dtype = op.dtype(0);
  const wide = isFloat(dtype) ? "float64" : "int64";
  const [start, delta] = [0, 2].map((slot) => castTo(step.graph, present(site.still(slot)), wide));
  const indices = castTo(step.graph, step.op("Add", [step.offsets(frames), step.firstIndex(frames, delay)]), wide);
  return [{ tensor: castTo(step.graph, step.op("Add", [step.op("Mul", [indices, delta]), start]), dtype), delay }];
};
