import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import { ifDetermined } from "../ops/context.ts";
import { isInferenceDropout } from "../ops/random/sampling.ts";
import { isRandom } from "../ops/traits.ts";
import { contextOf } from "./node-context.ts";

/** Whether an analysed node may draw random numbers. A Dropout does unless it is known to be the identity. */
export const drawsNumbers = (model: Model, node: Node): boolean =>
  isRandom(node.op) && !(isOp(node.op, "Dropout") && ifDetermined(() => isInferenceDropout(contextOf(model, node))));
