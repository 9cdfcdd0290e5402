/** `tgc/builder`: graphs written as expressions. Whatever is exported here is promised. */
export { evaluate, releaseSessions } from "./evaluate.ts";
export type { Expression } from "./expression.ts";
export { Feed } from "./feed.ts";
export { gradients } from "./gradients.ts";
export type { Literal } from "./literals.ts";
export { call, toModel } from "./models.ts";
export { type Operand, operator } from "./operator.ts";
export * from "./operators.ts";
export { constant, placeholder, type Variable, variable } from "./sources.ts";
