/** Values that may be absent. A tensor or sequence counts as an optional that holds it. */
import * as D from "../../dims/index.ts";
import { factOfType } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Value } from "../../tensor/value.ts";
import type { EvalContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";

const EMPTY = "the optional is empty";

/** None or one, where that is known. */
function heldFacts(op: OpContext): readonly Fact[] | undefined {
  if (!op.has(0)) return [];
  const fact = op.fact(0);
  return fact.kind === "optional" ? fact.items : fact.kind && [fact];
}

function heldValue(op: EvalContext): Value | undefined {
  const value = op.has(0) ? op.value(0) : undefined;
  return value instanceof Tensor || value?.kind !== "optional" ? value : value.value;
}

export const optionals: Definition[] = [
  {
    type: "Optional",
    infer(op) {
      if (op.has(0)) return [{ kind: "optional", element: op.fact(0), items: [op.fact(0)] }];
      const type = op.attribute("type", "type_proto") ?? op.fail("it needs an input or the attribute type");
      return [{ kind: "optional", element: factOfType(type, () => D.fresh("unknown")), items: [] }];
    },
    evaluate: (op) => [{ kind: "optional", value: op.has(0) ? op.value(0) : undefined }],
  },
  {
    type: "OptionalHasElement",
    infer(op) {
      const held = heldFacts(op);
      return [{ shape: [], values: held && [held.length] }];
    },
    evaluate: (op) => [op.result([heldValue(op) !== undefined])],
  },
  {
    type: "OptionalGetElement",
    infer(op) {
      const held = heldFacts(op);
      return [held ? (held[0] ?? op.fail(EMPTY)) : (op.fact(0).element ?? Fact.unknown)];
    },
    evaluate: (op) => [heldValue(op) ?? op.fail(EMPTY)],
  },
];
