/** SequenceMap: a body runs on each item of the sequences, and on the whole of each tensor. */

import * as D from "../../dims/index.ts";
import { InvalidModelError } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import { range } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { Sequence, Value } from "../../tensor/value.ts";
import type { BodyRuns, EvalContext, InferContext, OpContext } from "../context.ts";
import { asTensor, bodyOf } from "../control/bodies.ts";
import { commonTo } from "../control/join.ts";
import type { Definition } from "../definition.ts";
import { sequenceFact, sequenceOfItems, sequenceValue, someTensor } from "./items.ts";

const mapBody = (op: OpContext) => bodyOf(op, "body", op.inputCount, op.outputCount);

/** The sequences' common length, if any has a known one. */
function lengthOf(
  op: OpContext,
  inputs: readonly { readonly items?: readonly unknown[] }[] = op.facts(),
): number | undefined {
  sequenceFact(op);
  const lengths = [...new Set(inputs.flatMap(({ items }) => (items ? [items.length] : [])))];
  return lengths.length > 1 ? op.fail(`its sequences differ in length: ${lengths.join(" meets ")}`) : lengths[0];
}

/** Only the sizes of the model's inputs are sure to be the same for every item. */
const perItem = (dim: D.Dim) => (D.symbolsOf(dim).every(({ kind }) => kind === "input") ? dim : D.fresh("value"));

function mappedFacts(op: InferContext): Fact[] {
  const [body, length] = [mapBody(op), lengthOf(op)];
  const inputs = op.facts().map((fact, slot) => (slot === 0 || fact.kind === "sequence" ? someTensor(fact) : fact));
  const outputs = op.inferBody(body, inputs);
  if (outputs instanceof InvalidModelError) {
    if (length) throw outputs;
    return body.outputs.map(({ type }) => sequenceOfItems([], Fact.tensor(type?.dtype)));
  }
  return outputs.map((output): Fact => {
    const sequence = { kind: "sequence", element: Fact.mapDims(commonTo([output]), perItem) } as const;
    return { ...sequence, items: length === undefined ? undefined : range(length).map(() => someTensor(sequence)) };
  });
}

function* mapped(op: EvalContext): BodyRuns<Sequence[]> {
  const body = mapBody(op);
  const inputs = range(op.inputCount).map((slot) =>
    op.value(slot) instanceof Tensor ? op.tensor(slot) : sequenceValue(op, slot),
  );
  const results: Value[][] = [];
  const sequences = inputs.filter((input): input is Sequence => !(input instanceof Tensor));
  for (const turn of range(lengthOf(op, sequences) ?? 0)) {
    results.push(
      yield { body, inputs: inputs.map((input) => (input instanceof Tensor ? input : input.items[turn])), turn },
    );
  }
  if (results.length === 0)
    return mappedFacts(op).map(({ element }) => ({ kind: "sequence", dtype: element?.dtype, items: [] }));
  return range(op.outputCount).map((slot) => {
    const items = results.map((outputs) => asTensor(op, outputs[slot]));
    return { kind: "sequence", dtype: items[0].dtype, items };
  });
}

export const maps: Definition[] = [
  { type: "SequenceMap", mixedTypes: true, infer: mappedFacts, evaluateWithBodies: mapped },
];
