/** Reads and edits a sequence without touching all of its items, so that a loop can do so on every turn. */
import type { DType } from "./dtype.ts";
import { itemAt, itemsOf, listOf, type PersistentList, withItem, withoutItem } from "./persistent-list.ts";
import type { Sequence, Value } from "./value.ts";

/** The result of an edit. Its items are put in an array only when something asks for all of them. */
class EditedSequence implements Sequence {
  readonly kind = "sequence";
  private array?: readonly Value[];

  constructor(
    readonly dtype: DType | undefined,
    readonly list: PersistentList<Value>,
  ) {}

  get items(): readonly Value[] {
    this.array ??= itemsOf(this.list);
    return this.array;
  }
}

const asList = (sequence: Sequence) => (sequence instanceof EditedSequence ? sequence.list : listOf(sequence.items));

export const sequenceLength = (sequence: Sequence): number =>
  sequence instanceof EditedSequence ? sequence.list.length : sequence.items.length;

export const sequenceAt = (sequence: Sequence, position: number): Value =>
  sequence instanceof EditedSequence ? itemAt(sequence.list, position) : sequence.items[position];

export const sequenceWith = (sequence: Sequence, position: number, item: Value, dtype: DType): Sequence =>
  new EditedSequence(dtype, withItem(asList(sequence), position, item));

export const sequenceWithout = (sequence: Sequence, position: number): Sequence =>
  new EditedSequence(sequence.dtype, withoutItem(asList(sequence), position));
