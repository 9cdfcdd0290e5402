/** Ops that build, edit and read sequences. */
import { Fact, withoutRatios } from "../../graph/fact.ts";
import { DTYPES, type DType, dtypeOfCode } from "../../tensor/dtype.ts";
import { sequenceAt, sequenceLength, sequenceWith, sequenceWithout } from "../../tensor/sequence.ts";
import { ifDetermined, type OpContext } from "../context.ts";
import { commonTo, elementOf } from "../control/join.ts";
import type { Definition } from "../definition.ts";
import { sequenceFact, sequenceOfItems, sequenceValue, someTensor } from "./items.ts";

/** The position, counted from the front. Without one, it is the last of `places`: an insertion has one more. */
export function positionIn(op: OpContext, length: number, places = length): number {
  const position = op.int("position", places - 1);
  if (position < -length || position >= places) op.fail(`position ${position} is out of range for ${length} items`);
  return position < 0 ? position + length : position;
}

export const inserted = <T>(op: OpContext, items: readonly T[], item: T) =>
  items.toSpliced(positionIn(op, items.length, items.length + 1), 0, item);

export const erased = <T>(op: OpContext, items: readonly T[]) => items.toSpliced(positionIn(op, items.length), 1);

function emptyType(op: OpContext) {
  const code = op.int("dtype", DTYPES.float32.code);
  return dtypeOfCode(code) ?? op.fail(`dtype ${code} is not an element type`, "attribute");
}

function requireOneType(op: OpContext, held: DType | undefined): void {
  const { dtype } = op.fact(1);
  if (held && dtype && held !== dtype) op.fail(`the sequence holds ${held}, but the tensor is ${dtype}`);
}

function insertedFact(op: OpContext): Fact {
  const sequence = sequenceFact(op);
  const item: Fact = { ...withoutRatios(op.fact(1)), kind: "tensor" };
  const { items } = sequence;
  const element = elementOf(sequence) ?? Fact.tensor();
  requireOneType(op, element.dtype);
  const after = items && ifDetermined(() => inserted(op, items, item));
  if (after) return sequenceOfItems(after);
  const common = commonTo(items?.length === 0 ? [item] : [element, item]);
  return { kind: "sequence", element: { ...common, kind: "tensor", dtype: element.dtype ?? item.dtype } };
}

export const lists: Definition[] = [
  {
    type: "SequenceEmpty",
    infer: (op) => [sequenceOfItems([], Fact.tensor(emptyType(op)))],
    evaluate: (op) => [{ kind: "sequence", dtype: emptyType(op), items: [] }],
  },
  {
    type: "SequenceConstruct",
    infer: (op) => [op.inputCount > 0 ? sequenceOfItems(op.facts()) : op.fail("it has no inputs")],
    evaluate: (op) => [{ kind: "sequence", dtype: op.dtype(0), items: op.tensors() }],
  },
  {
    type: "SequenceInsert",
    checksItself: true,
    infer: (op) => [insertedFact(op)],
    evaluate(op) {
      const sequence = sequenceValue(op);
      const length = sequenceLength(sequence);
      requireOneType(op, (op.fact(0).items?.[0] ?? op.fact(0).element)?.dtype);
      return [sequenceWith(sequence, positionIn(op, length, length + 1), op.value(1), op.dtype(1))];
    },
  },
  {
    type: "SequenceErase",
    checksItself: true,
    infer(op) {
      const { items } = sequenceFact(op);
      const element = elementOf(op.fact(0));
      const after = items && ifDetermined(() => erased(op, items));
      return [after ? sequenceOfItems(after, Fact.tensor(element?.dtype)) : { kind: "sequence", element }];
    },
    evaluate(op) {
      const sequence = sequenceValue(op);
      return [sequenceWithout(sequence, positionIn(op, sequenceLength(sequence)))];
    },
  },
  {
    type: "SequenceAt",
    checksItself: true,
    infer(op) {
      const { items } = sequenceFact(op);
      return [(items && ifDetermined(() => items[positionIn(op, items.length)])) ?? someTensor(op.fact(0))];
    },
    evaluate(op) {
      const sequence = sequenceValue(op);
      return [sequenceAt(sequence, positionIn(op, sequenceLength(sequence)))];
    },
  },
  {
    type: "SequenceLength",
    infer(op) {
      const { items } = sequenceFact(op);
      return [{ shape: [], values: items && [items.length] }];
    },
    evaluate: (op) => [op.result([sequenceLength(sequenceValue(op))])],
  },
];
