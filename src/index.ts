/** The library. Whatever is exported here is promised. */
import "./analysis/index.ts";

export { type OptimizeOptions, type OptimizeReport, optimize } from "../passes/optimize.ts";
export { PORTABLE_PASSES as defaultPasses } from "../passes/pipelines.ts";
export { listRules, type RuleSelection } from "../passes/select.ts";
export type { Dim } from "./dims/index.ts";
export { InputError, InvalidModelError, TgcError, UnsupportedError } from "./errors.ts";
export { type LoadOptions, load } from "./formats/load.ts";
export { type Saved, save, toOnnx } from "./formats/save.ts";
export { Fact } from "./graph/fact.ts";
export { InletId, OutletId } from "./graph/ids.ts";
export { Model, type Port } from "./graph/model.ts";
export { Node, type Outlet } from "./graph/node.ts";
export type { Attribute, Op } from "./graph/op.ts";
export { Patch } from "./graph/patch.ts";
export { makeOp as op } from "./ops/spell.ts";
export type { PatchRecord } from "./rewrite/driver.ts";
export type { Rewriter } from "./rewrite/rewriter.ts";
export { type Pass, type Rule, rule } from "./rewrite/rule.ts";
export type { Feeds, SessionPort } from "./runtime/feeds.ts";
export { type CompileOptions, compile, type Session } from "./runtime/session.ts";
export type { DType } from "./tensor/dtype.ts";
export { Tensor } from "./tensor/tensor.ts";
export type { Dictionary, Optional, Sequence, Value } from "./tensor/value.ts";
export type { Weight } from "./tensor/weight.ts";
export { optimizeAndVerify, verifyEngine } from "./verify/blame.ts";
export { type Verification, type VerifyOptions, verify } from "./verify/verify.ts";
