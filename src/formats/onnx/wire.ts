/** Protobuf bytes to and from messages, driven by the table. No code is generated, which keeps start-up short. */

import protobuf, { type Writer } from "protobufjs/minimal.js";
import { InvalidModelError, TgcError } from "../../errors.ts";
import type { Int } from "../../graph/op.ts";
import { checkLimit, MAX_LIST_LENGTH, MAX_RECORDS } from "../../limits.ts";
import { progress } from "../../progress.ts";
import { Weight } from "../../tensor/weight.ts";
import { exactText, joinBytes, lengthOf, type Part } from "../bytes.ts";
import { MESSAGES, type MessageName, type Proto, type ScalarValues } from "./messages.ts";

const [VARINT, FIXED64, DELIMITED, FIXED32] = [0, 1, 2, 5];

/** A body takes three levels, so this allows control flow 100 deep. */
const MAX_DEPTH = 320;

/** Bytes below this size are copied into their message; larger ones stay parts of their own. */
const COPIED = 1 << 16;

class Reader extends protobuf.Reader {
  messages = 0;
}

type Fields = Record<string, unknown>;
type Row = readonly [id: number, type: keyof ScalarValues | MessageName, rule?: "repeated" | "packed"];

interface Field {
  readonly name: string;
  readonly id: number;
  readonly type: Row[1];
  readonly rule: Row[2];
  /** The wire type of one item. */
  readonly wire: number;
}

const WIRES: Partial<Record<Row[1], number>> = {
  int: VARINT,
  long: VARINT,
  float: FIXED32,
  raw32: FIXED32,
  raw64: FIXED64,
};

const isMessage = (type: string): type is MessageName => type in MESSAGES;

/** Each message's fields, in the order of their numbers. */
const FIELDS = Object.fromEntries(
  Object.entries<Record<string, Row>>(MESSAGES).map(([message, rows]) => {
    const fields = Object.entries(rows)
      .map(([name, [id, type, rule]]): Field => ({ name, id, type, rule, wire: WIRES[type] ?? DELIMITED }))
      .sort((a, b) => a.id - b.id);
    return [message, new Map(fields.map((field) => [field.id, field]))];
  }),
);

function readLong(reader: Reader): Int {
  if (reader.buf[reader.pos] < 128) return reader.uint32();
  const { low, high } = reader.int64();
  const value = high * 2 ** 32 + (low >>> 0);
  return Number.isSafeInteger(value) ? value : (BigInt(high) << 32n) | BigInt(low >>> 0);
}

/** Confines the reader to a length-prefixed stretch. Gives the end to go back to afterwards. */
function enterStretch(reader: Reader): number {
  const outer = reader.len;
  const end = reader.size() + reader.pos;
  if (end > outer) throw new RangeError("a field runs past its message");
  reader.len = end;
  return outer;
}

function readItem(reader: Reader, type: Row[1], earlier: unknown, depth: number): unknown {
  switch (type) {
    case "int":
      return reader.int32();
    case "long":
      return readLong(reader);
    case "float":
      return reader.float();
    case "string":
      return reader.stringVerify();
    case "text":
      return exactText(reader.bytes());
    case "bytes":
    case "raw":
      return reader.bytes();
    default: {
      // A message that is given twice is merged.
      const message = (earlier ?? {}) as Fields;
      const outer = enterStretch(reader);
      readFields(reader, type, message, depth + 1);
      reader.len = outer;
      return message;
    }
  }
}

/** Reads a field's value into its message, and says whether it could. */
function readField(reader: Reader, field: Field, wire: number, message: Fields, depth: number): boolean {
  const { name, type, rule } = field;
  if (!rule) {
    const value = wire === field.wire ? readItem(reader, type, message[name], depth) : undefined;
    if (value !== undefined) message[name] = value;
    return value !== undefined;
  }
  if (wire !== field.wire && wire !== DELIMITED) return false;
  let items = message[name] as unknown[] | undefined;
  if (!items) message[name] = items = [];
  if (wire === field.wire) addItem(reader, type, items, depth);
  else {
    const outer = enterStretch(reader);
    while (reader.pos < reader.len) addItem(reader, type, items, depth);
    reader.len = outer;
  }
  return true;
}

function addItem(reader: Reader, type: Row[1], items: unknown[], depth: number): void {
  checkLimit(items.push(readItem(reader, type, undefined, depth)), MAX_LIST_LENGTH, "a list's length");
}

function readFields(reader: Reader, type: string, message: Fields, depth: number): void {
  if (depth > MAX_DEPTH) throw new InvalidModelError(`it nests deeper than the limit of ${MAX_DEPTH} messages`);
  checkLimit(++reader.messages, MAX_RECORDS, "the number of its messages");
  progress("reading");
  const fields = FIELDS[type];
  let runs: Map<string, Uint8Array[]> | undefined;
  const append = (name: string, bytes: Uint8Array) => {
    runs ??= new Map();
    if (!runs.has(name)) runs.set(name, message[name] ? [message[name] as Uint8Array] : []);
    runs.get(name)?.push(bytes);
  };
  while (reader.pos < reader.len) {
    const start = reader.pos;
    const tag = reader.tag();
    const at = reader.pos;
    const id = tag >>> 3;
    const wire = tag & 7;
    const field = fields.get(id);
    const isRun = field?.type === "raw32" || field?.type === "raw64";
    if (isRun && wire === DELIMITED) append(field.name, reader.bytes());
    else if (isRun && wire === field.wire) append(field.name, reader.raw(at, reader.skipType(wire).pos));
    else if (!field || !readField(reader, field, wire, message, depth)) {
      reader.pos = at;
      append("unread", reader.raw(start, reader.skipType(wire, 0, id).pos));
    }
  }
  if (runs) for (const [name, parts] of runs) message[name] = joinBytes(parts);
}

/** The message's bytes fields are views of `bytes`. */
export function decode<N extends MessageName>(type: N, bytes: Uint8Array): Proto<N> {
  const reader = new Reader(bytes);
  const message = {};
  try {
    readFields(reader, type, message, 0);
  } catch (error) {
    if (error instanceof TgcError) throw error;
    // Only an outermost field can run past the end of the file itself.
    const isCut = error instanceof RangeError && reader.len === bytes.length;
    const fault = isCut
      ? `it is truncated, or damaged: its ${bytes.length} bytes end in the middle of a field`
      : `it is damaged near byte ${reader.pos}${error instanceof TypeError ? ", where a name is not UTF-8" : ""}`;
    throw new InvalidModelError(fault, { cause: error });
  }
  return message;
}

function writeScalar(writer: Writer, type: Row[1], value: unknown): void {
  if (typeof value === "string") writer.string(value);
  else if (type === "float") writer.float(value as number);
  else if (typeof value !== "bigint") writer.int64(value as number);
  else writer.int64({ low: Number(value & 0xffffffffn), high: Number((value >> 32n) & 0xffffffffn), unsigned: false });
}

/** The bytes of a message, with each large weight still unread. */
export function encode<N extends MessageName>(type: N, message: Proto<N>): Part[] {
  const parts: Part[] = [];
  let writer = new protobuf.Writer();
  const writeDelimited = (inner: readonly Part[]) => {
    writer.uint64(lengthOf(inner));
    for (const part of inner) {
      if (part.byteLength < COPIED) writer.raw(part instanceof Weight ? part.read() : part);
      else {
        parts.push(writer.finish(), part);
        writer = new protobuf.Writer();
      }
    }
  };
  // First, so that a field that has since been set overrides what the file had.
  if (message.unread) writer.raw(message.unread);
  for (const { name, id, type: item, rule, wire } of FIELDS[type].values()) {
    const value = (message as Fields)[name];
    if (value === undefined) continue;
    const values = (rule ? value : [value]) as unknown[];
    if (rule === "packed") {
      writer.uint32((id << 3) | DELIMITED).fork();
      for (const one of values) writeScalar(writer, item, one);
      writer.ldelim();
      continue;
    }
    for (const one of values) {
      const inner = isMessage(item) ? encode(item, one as object) : typeof one === "object" ? [one as Part] : undefined;
      writer.uint32((id << 3) | (inner ? DELIMITED : wire));
      if (inner) writeDelimited(inner);
      else writeScalar(writer, item, one);
    }
  }
  parts.push(writer.finish());
  return parts;
}

/** Each message's fields that may hold a tensor. */
const HOLDERS = Object.fromEntries(
  Object.entries(FIELDS).map(([message, fields]) => [
    message,
    [...fields.values()].filter(({ type }) => isMessage(type) && type !== "ValueInfo" && type !== "Entry"),
  ]),
);

/** Every tensor in a message, at any depth. */
export function tensorsIn(type: Row[1], message: object, found: Proto<"Tensor">[] = []): Proto<"Tensor">[] {
  if (type === "Tensor") found.push(message);
  HOLDERS[type].forEach(({ name, type: item, rule }) => {
    const value = (message as Fields)[name];
    if (value === undefined) return;
    if (!rule) tensorsIn(item, value as object, found);
    else for (const inner of value as object[]) tensorsIn(item, inner, found);
  });
  return found;
}
