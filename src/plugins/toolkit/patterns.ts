/** The patterns of nodes that are promised to plugins, as `P`. */
export { constant, either, named, op, over, product, scalar } from "../../rewrite/pattern.ts";
