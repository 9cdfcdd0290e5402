/** Makes values: of an op and its inputs, or of nothing. */
import { AnalysableModel, Analysis } from "../analysis/index.ts";
import type { Op } from "../graph/op.ts";
import type { CompileOptions } from "../runtime/options.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { evaluate } from "./evaluate.ts";
import { Expression, type OpCall } from "./expression.ts";
import type { Feed } from "./feed.ts";

/** The class of every value. It stands apart from `Expression`, which evaluation itself imports. */
export class EvaluableExpression extends Expression {
  async eval<Output extends Value = Tensor>(feed?: Feed, options?: CompileOptions): Promise<Output> {
    return (await evaluate<Output>([this], feed, options))[0];
  }
}

let callCount = 0;

/** A call with one output and no inputs. */
export function sourceCall(op: Op, name = `constant_${callCount}`): OpCall {
  return { id: callCount++, name, op, inputs: [], captures: [], outputNames: [name], outputs: [] };
}

/** Applies an op and infers its facts, which throws on a mistake. `produced` says which outputs there are. */
export function applyOp(
  op: Op,
  inputs: OpCall["inputs"],
  produced: readonly boolean[],
  captures: OpCall["captures"] = [],
): Expression[] {
  const name = `${op.type}_${callCount}`;
  const outputNames = produced.map((is, slot) => (is ? `${name}${slot > 0 ? `_${slot}` : ""}` : undefined));
  const opCall = { id: callCount++, name, op, inputs, captures, outputNames, outputs: [] };
  const scratch = new AnalysableModel();
  const standIn = (value: Expression) => scratch.addInput(value.name, value.fact);
  const sources = inputs.map((input) => input && standIn(input));
  const node = scratch.addNode(name, op, sources, outputNames);
  scratch.setCaptures(node, captures.map(standIn));
  new Analysis().update(node, (outlet) => scratch.fact(outlet), scratch);
  return node.outputs.map(({ fact }, slot) => new EvaluableExpression(opCall, fact, slot));
}
