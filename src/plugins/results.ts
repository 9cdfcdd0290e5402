/**
 * Checks what the functions of a plugin's operator return. Rewrites and kernels rely on facts without looking again, so
 * a result that contradicts them must stop here.
 */
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import { OutletId } from "../graph/ids.ts";
import { checkSignature } from "../ops/check.ts";
import type { EvalContext, OpContext } from "../ops/context.ts";
import type { Composer, Definition } from "../ops/definition.ts";
import { isDType } from "../tensor/dtype.ts";
import { type Formula, partsOf } from "../tensor/formula.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { type Blame, describe, isRecord } from "./blame.ts";

interface PluginCall {
  readonly op: OpContext;
  readonly definition: Definition;
  readonly blame: Blame;
  /** The arguments after `op`. */
  readonly rest: readonly unknown[];
}

/** Gives the result to use, or throws. */
type ResultCheck = (result: unknown, call: PluginCall) => unknown;

/** A list with an entry for each output. The entries of outputs that the node omits may be anything. */
const perOutput =
  (what: string, checkEntry: (entry: unknown, call: PluginCall, slot: number) => boolean): ResultCheck =>
  (result, call) => {
    const wanted = `it must return a list with ${what} for each output`;
    if (!Array.isArray(result)) return call.blame.fail(`${wanted}, but returned ${describe(result)}`);
    for (let slot = 0; slot < call.op.outputCount; slot++) {
      if (!call.op.wants(slot) || checkEntry(result[slot], call, slot)) continue;
      call.blame.fail(`${wanted}, but entry ${slot} is ${describe(result[slot])}`);
    }
    return result;
  };

function isShape(shape: unknown, { blame }: PluginCall): shape is readonly D.Dim[] {
  if (!Array.isArray(shape)) return false;
  for (const dim of shape) {
    if (dim instanceof D.SymbolicDim || (Number.isSafeInteger(dim) && dim >= 0)) continue;
    blame.fail(
      `${describe(dim)} is not a size; a size may be symbolic, so compute it with D.add, D.mul and their like`,
    );
  }
  return true;
}

function checkReshape(shape: unknown, call: PluginCall): unknown {
  const { op, blame } = call;
  if (!isShape(shape, call)) return blame.fail(`it must return a shape, but returned ${describe(shape)}`);
  op.equal(D.product(op.shape(0)), D.product(shape), (from, to) => `${from} elements cannot be reshaped to ${to}`);
  return shape;
}

const isInferred = (entry: unknown, call: PluginCall) =>
  entry === undefined || isShape(isRecord(entry) ? (entry.shape ?? []) : entry, call);

const isValue = (value: unknown): value is Value =>
  value instanceof Tensor || (isRecord(value) && ["sequence", "optional", "map"].includes(String(value.kind)));

function isPromisedValue(value: unknown, { op, blame }: PluginCall, slot: number): boolean {
  if (!isValue(value)) {
    if (isRecord(value) && value.constructor?.name.endsWith("Tensor")) {
      blame.fail(`output ${slot} is a Tensor of another library, or of another copy of tgc: use op.result(values)`);
    }
    return false;
  }
  const promised = (op as EvalContext).inferred[slot] ?? Fact.unknown;
  const actual = Fact.of(value);
  if (!Fact.conflicts(promised, actual)) return true;
  return blame.fail(`output ${slot} is ${Fact.format(actual)}, but was inferred to be ${Fact.format(promised)}`);
}

/** The element type that analysis gives an output without looking at the formula or the composition. */
const promisedType = ({ op, definition }: PluginCall, slot: number) =>
  definition.dtypes?.(op)[slot] ?? checkSignature(op.applied, definition.mixedTypes)[slot].dtype;

function isPromisedOutlet(outlet: unknown, call: PluginCall, slot: number): boolean {
  if (!(outlet instanceof OutletId)) return false;
  const { dtype } = (call.rest[0] as Composer).fact(outlet);
  const promised = promisedType(call, slot);
  if (!dtype || !promised || dtype === promised) return true;
  return call.blame.fail(`output ${slot} is ${dtype}, but the signature makes it ${promised}: add a Cast`);
}

function checkFormula(result: unknown, call: PluginCall): Formula {
  const { blame } = call;
  const asFormula = (part: unknown): Formula =>
    isRecord(part) && typeof part.op === "string" && "dtype" in part
      ? (part as Formula)
      : blame.fail(`${describe(part)} is not a formula; build one from the inputs with F.add, F.mul and their like`);
  const formula = asFormula(result);
  for (const part of partsOf(formula, (part) => ("args" in part ? part.args.map(asFormula) : []))) {
    if (!("args" in part) || part.op === "pow") continue;
    if (part.op === "select" && part.args[0].dtype !== "bool") blame.fail("the condition of F.select must be a bool");
    const [a, b = a] = part.args.slice(-2).map(({ dtype }) => dtype);
    if (a !== b) blame.fail(`F.${part.op} is given ${a} and ${b}: bring them to one type with F.cast`);
  }
  const promised = promisedType(call, 0);
  if (formula.dtype === promised) return formula;
  if (!promised) blame.fail("the signature does not settle the output's type: give it with dtypes");
  return blame.fail(`the formula gives ${formula.dtype}, but the output is ${promised}: convert it with F.cast`);
}

/** The functions in a gradient are called later, and so need a guard of their own. */
function guardGradients(result: unknown, { blame }: PluginCall): unknown {
  if (result === undefined) return undefined;
  const wanted = "it must return a list with a function for each input, which builds that input's gradient";
  if (!Array.isArray(result) || result.some((build) => build && typeof build !== "function")) return blame.fail(wanted);
  const guard = (build: () => unknown) => () => {
    const gradient = blame.run(build);
    return gradient instanceof OutletId ? gradient : blame.fail(`${wanted}, but one gave ${describe(gradient)}`);
  };
  return result.map((build) => build && guard(build));
}

function checkIndexInputs(result: unknown, call: PluginCall): unknown {
  const isIndexInput = (input: unknown) =>
    isRecord(input) && Number.isInteger(input.slot) && isShape(input.sizes, call);
  if (Array.isArray(result) && result.every(isIndexInput)) return result;
  return call.blame.fail(`it must return a list of { slot, sizes }, but returned ${describe(result)}`);
}

const isCount = (value: unknown): value is number => Number.isInteger(value) && Number(value) >= 0;

const PASSAGES = ["each", "window", "shift", "resample", "scan", "regroup", "unread", "whole"];

function checkAxisMap(result: unknown, { op, blame, rest }: PluginCall): unknown {
  const checkEnds = (ends: unknown, side: string, facts: readonly (Fact | undefined)[]) => {
    if (!Array.isArray(ends)) return blame.fail(`the ${side}s of a path must be a list, but are ${describe(ends)}`);
    for (const end of ends) {
      if (!isRecord(end) || !isCount(end.slot) || !isCount(end.axis)) {
        blame.fail(`an ${side} of a path must be { slot, axis }, counted from 0, but is ${describe(end)}`);
      } else if (end.axis >= (facts[end.slot]?.shape?.length ?? Number.POSITIVE_INFINITY)) {
        blame.fail(`${side} ${end.slot} has no axis ${end.axis}`);
      }
    }
  };
  if (!Array.isArray(result)) return blame.fail(`it must return a list of paths, but returned ${describe(result)}`);
  for (const path of result) {
    if (!isRecord(path) || !isRecord(path.passage) || !PASSAGES.includes(String(path.passage.kind))) {
      return blame.fail(`a path must be { inputs, outputs, passage: { kind } }, with a kind of ${PASSAGES.join(", ")}`);
    }
    checkEnds(path.inputs, "input", op.applied.inputs);
    checkEnds(path.outputs, "output", rest[0] as readonly Fact[]);
  }
  return result;
}

function checkAxisParameters(result: unknown, { op, blame }: PluginCall): unknown {
  const isAxis = (axis: unknown) => isCount(axis) && axis < op.rank(0);
  const isList = (list: unknown) => Array.isArray(list) && list.length === op.rank(0);
  const isParameter = (entry: unknown) => {
    if (!isRecord(entry) || (typeof entry.name !== "string" && (entry.kind !== "tail" || entry.name))) return false;
    if (entry.kind === "axes") return Array.isArray(entry.axes) && entry.axes.every(isAxis);
    if (entry.kind === "entries") return Array.isArray(entry.lists) && entry.lists.every(isList);
    return (entry.kind === "axis" || entry.kind === "tail") && isAxis(entry.axis);
  };
  if (result === undefined || (Array.isArray(result) && result.every(isParameter))) return result;
  return blame.fail(
    `it must return a list such as [{ kind: "axis", name: "axis", axis: 1 }], with axes counted from 0`,
  );
}

export const RESULT_CHECKS: Partial<Record<keyof Definition, ResultCheck>> = {
  dtypes: perOutput("an element type", (dtype) => dtype === undefined || isDType(String(dtype))),
  infer: perOutput("a shape", isInferred),
  evaluate: perOutput("a Tensor", isPromisedValue),
  formula: checkFormula,
  reshape: checkReshape,
  view: perOutput("a layout", (layout, call) => isRecord(layout) && isShape(layout.shape, call)),
  compose: perOutput("a value of the graph", isPromisedOutlet),
  indexInputs: checkIndexInputs,
  axes: checkAxisMap,
  axisParameters: checkAxisParameters,
  gradient: guardGradients,
};
