/** The table of messages, as protobuf's wire format sees it. */
import { MESSAGES, type MessageName, type ScalarValues } from "./messages.ts";

export const VARINT = 0;
export const FIXED64 = 1;
export const DELIMITED = 2;
export const FIXED32 = 5;

/** A body takes three levels, so this allows control flow 100 deep. */
export const MAX_DEPTH = 320;

type FieldRow = readonly [id: number, type: keyof ScalarValues | MessageName, rule?: "repeated" | "packed"];

export interface Field {
  readonly name: string;
  readonly id: number;
  readonly type: FieldRow[1];
  readonly rule: FieldRow[2];
  /** The wire type of one item. */
  readonly wire: number;
}

const WIRES: Partial<Record<FieldRow[1], number>> = {
  int: VARINT,
  long: VARINT,
  float: FIXED32,
  raw32: FIXED32,
  raw64: FIXED64,
};

export const isMessage = (type: string): type is MessageName => type in MESSAGES;

/** Each message's fields, in the order of their numbers. */
export const FIELDS = Object.fromEntries(
  Object.entries<Record<string, FieldRow>>(MESSAGES).map(([message, rows]) => {
    const fields = Object.entries(rows)
      .map(([name, [id, type, rule]]): Field => ({ name, id, type, rule, wire: WIRES[type] ?? DELIMITED }))
      .sort((a, b) => a.id - b.id);
    return [message, new Map(fields.map((field) => [field.id, field]))];
  }),
);
