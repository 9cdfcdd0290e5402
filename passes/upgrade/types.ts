/** Runs an op in a wider element type, for an opset in which it does not take the type that it has. */
import type { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import { isOp, type Op, opName } from "../../src/graph/op.ts";
import { typeName } from "../../src/ops/check.ts";
import { known } from "../../src/ops/context.ts";
import type { Composer } from "../../src/ops/definition.ts";
import { castTo } from "../../src/ops/elementwise/operands.ts";
import { type Signature, type Slot, slotAt } from "../../src/ops/signature.ts";
import { isComparison, neverRounds } from "../../src/ops/traits.ts";
import { DTYPES, type DType, isFloat, isInteger } from "../../src/tensor/dtype.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { type Old, refuse } from "./rewrite.ts";

/** The same values in a type that holds them all. A constant is stored so, as Cast may not take its type either. */
export function widened(graph: Composer, x: OutletId, dtype: DType): OutletId {
  const { constant } = graph.fact(x);
  if (!constant) return castTo(graph, x, dtype);
  return graph.constant(Weight.ofRecipe(dtype, constant.shape, () => constant.tensor().cast(dtype)));
}

/** The types that hold every value of `dtype` and in which the op gives the same results, the best first. */
function widerTypes(op: Op, dtype: DType): DType[] {
  const { bits } = DTYPES[dtype];
  if (isFloat(dtype)) return bits < 32 ? ["float32"] : [];
  if (bits > 32 || !(isInteger(dtype) || dtype === "bool")) return [];
  const integers: DType[] = bits < 32 ? ["int32", "int64"] : ["int64"];
  return neverRounds(op) || isComparison(op) ? [...integers, bits < 32 ? "float32" : "float64"] : integers;
}

const admits = (slot: Slot, fact: Fact | undefined) => {
  const type = fact && typeName(fact);
  return type === undefined || slot.types.has(type);
};

function refuseType(op: Op, verb: "take" | "give", fact: Fact): never {
  return refuse(`${opName(op)} cannot ${verb} ${typeName(fact)} there`);
}

export function checkResultTypes(op: Op, target: Signature, results: readonly (Fact | undefined)[]): void {
  for (const [position, fact] of results.entries()) {
    const slot = slotAt(target.outputs, position);
    if (fact && slot && !admits(slot, fact)) refuseType(op, "give", fact);
  }
}

/** The op between Casts, if `target` does not take the type of an input. */
export function inWiderTypes({ op, graph, inputs, respell }: Old, target: Signature): OutletId[] | undefined {
  const narrow = new Map<string, DType>();
  const terms = inputs.map((x, position) => {
    const slot = slotAt(target.inputs, position);
    const fact = op.applied.inputs[position];
    if (!slot || !fact || admits(slot, fact)) return x;
    const canWiden = fact.kind === "tensor" && (fact.constant || !isOp(op.applied.op, "Cast"));
    const wide = canWiden && widerTypes(op.applied.op, known(fact.dtype)).find((type) => slot.types.has(type));
    if (!wide) refuseType(op.applied.op, "take", fact);
    narrow.set(slot.variable, known(fact.dtype));
    return widened(graph, x, wide);
  });
  if (narrow.size === 0) return undefined;
  return respell({}, terms).map((y, position) => {
    const dtype = narrow.get(known(slotAt(target.outputs, position)).variable);
    // The greatest of no integers is negative, and stands for false.
    if (dtype === "bool") return graph.op("Greater", [y, 0]);
    return dtype ? castTo(graph, y, dtype) : y;
  });
}
