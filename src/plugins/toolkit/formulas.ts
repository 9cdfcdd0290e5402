/** The scalar functions that are promised to plugins, as `F`. */
import { unary } from "../../tensor/formula.ts";

export {
  abs,
  add,
  and,
  cast,
  constant,
  div,
  eq,
  erf,
  exp,
  expm1,
  le,
  log,
  log1p,
  lt,
  max,
  min,
  mul,
  neg,
  not,
  or,
  pow,
  select,
  sqrt,
  sub,
  tanh,
} from "../../tensor/formula.ts";

export const floor = unary("floor");
export const ceil = unary("ceil");
export const round = unary("round");
export const sin = unary("sin");
export const cos = unary("cos");
export const tan = unary("tan");
export const atan = unary("atan");
