/** If. A branch that contradicts its facts cannot be taken with these inputs, which leaves the other. */

import * as D from "../../dims/index.ts";
import { InvalidModelError } from "../../errors.ts";
import { type Complaint, Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import type { InferContext, OpContext } from "../context.ts";
import type { Definition } from "../definition.ts";
import { bodyOf, isTrue, scalarDim } from "./bodies.ts";
import { either } from "./join.ts";

const branchOf = (op: OpContext, taken: boolean) =>
  bodyOf(op, taken ? "then_branch" : "else_branch", 0, op.outputCount);

export const requiredCondition: Complaint = (value) =>
  `its condition is ${value === "0" ? "false" : "true"}, and that branch gives a shape that later nodes cannot use`;

function runs(op: OpContext, body: Model): D.Dim | undefined {
  const condition = scalarDim(op, op.fact(0), "bool", "the condition");
  return condition === undefined || body === branchOf(op, true) ? condition : D.sub(1, condition);
}

function ifFacts(op: InferContext): Fact[] {
  const condition = scalarDim(op, op.fact(0), "bool", "the condition");
  const [yes, no] = [true, false].map((taken) => op.inferBody(branchOf(op, taken), []));
  if (yes instanceof InvalidModelError) {
    if (condition === 1 || (no instanceof InvalidModelError && condition !== 0)) throw yes;
    if (no instanceof InvalidModelError) throw no;
    return no;
  }
  if (no instanceof InvalidModelError) {
    if (condition === 0) throw no;
    return yes;
  }
  return yes.map((a, slot) => {
    const b = no[slot];
    if (typeof condition !== "number" && a.dtype && b.dtype && a.dtype !== b.dtype) {
      op.fail(`output ${slot} is ${Fact.format(a)} in then_branch, but ${Fact.format(b)} in else_branch`, "type");
    }
    return either(condition, a, b);
  });
}

export const conditionals: Definition[] = [
  {
    type: "If",
    mixedTypes: true,
    infer: ifFacts,
    runs,
    *evaluateWithBodies(op) {
      return yield { body: branchOf(op, isTrue(op, op.value(0))), inputs: [] };
    },
  },
];
