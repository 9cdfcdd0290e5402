/** Puts weights in the order in which a kernel reads them fastest. */
import * as D from "../../../dims/index.ts";
import type { View } from "../../../plan/buffers.ts";
import { isHalf } from "../../../tensor/halves.ts";
import type { Schedule } from "../schedule.ts";
import { copy } from "./pointwise.ts";

/** A copy of the weights with their axes in this order, unless they lie so already. */
export function laidOut(s: Schedule, weights: View, order: readonly number[]): View {
  if (D.isDense(weights, order)) return weights;
  const { dtype, shape, buffer } = weights;
  return s.derived([weights], (filling, role) => {
    // 16-bit floats that are read as float32 stay as narrow as they are.
    const memory = filling.allocate(isHalf(buffer.storage) ? buffer.storage : dtype, shape, role);
    const output = { ...memory, dtype, ...D.denseLayout(shape, order) };
    copy(filling, { input: weights, output });
    return output;
  });
}
