import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { known, OpContext } from "../ops/context.ts";
import { applicationOf } from "./analysis.ts";

/** An analysed node's attributes and inputs, as its definition reads them. */
export const contextOf = (model: Model, node: Node): OpContext =>
  new OpContext(known(applicationOf(node, (outlet) => model.fact(outlet))));
