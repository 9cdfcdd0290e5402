/** Protobuf bytes to and from messages, driven by the table. No code is generated, which keeps start-up short. */

import protobuf, { type Reader, type Writer } from "protobufjs/minimal.js";
import { InvalidModelError, TgcError } from "../../errors.ts";
import type { Int } from "../../graph/op.ts";
import { progress } from "../../progress.ts";
import { Weight } from "../../tensor/weight.ts";
import { type BytesOrWeight, exactText, lengthOf } from "../bytes.ts";
import { checkSize } from "./census.ts";
import { DELIMITED, FIELDS, type Field, isMessage, MAX_DEPTH } from "./fields.ts";
import type { MessageName, Proto } from "./messages.ts";

/** Bytes below this size are copied into their message; larger ones stay parts of their own. */
const COPIED = 1 << 16;

type DecodedFields = Record<string, unknown>;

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

function readItem(reader: Reader, type: Field["type"], earlier: unknown, depth: number): unknown {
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
      const message = (earlier ?? {}) as DecodedFields;
      const outer = enterStretch(reader);
      readFields(reader, type, message, depth + 1);
      reader.len = outer;
      return message;
    }
  }
}

/** Reads a field's value into its message, and says whether it could. */
function readField(reader: Reader, field: Field, wire: number, message: DecodedFields, depth: number): boolean {
  const { name, type, rule } = field;
  if (!rule) {
    const value = wire === field.wire ? readItem(reader, type, message[name], depth) : undefined;
    if (value !== undefined) message[name] = value;
    return value !== undefined;
  }
  if (wire !== field.wire && wire !== DELIMITED) return false;
  let items = message[name] as unknown[] | undefined;
  if (!items) message[name] = items = [];
  if (wire === field.wire) items.push(readItem(reader, type, undefined, depth));
  else {
    const outer = enterStretch(reader);
    while (reader.pos < reader.len) items.push(readItem(reader, type, undefined, depth));
    reader.len = outer;
  }
  return true;
}

/** The bytes of some stretches of a file, one after another. `bounds` has the start and the end of each. */
function joinStretches(bytes: Uint8Array, bounds: readonly number[], earlier?: Uint8Array): Uint8Array {
  if (bounds.length === 2 && !earlier) return bytes.subarray(bounds[0], bounds[1]);
  let offset = earlier?.length ?? 0;
  const joined = new Uint8Array(bounds.reduce((sum, bound, index) => sum + (index % 2 ? bound : -bound), offset));
  if (earlier) joined.set(earlier);
  for (let index = 0; index < bounds.length; index += 2) {
    joined.set(bytes.subarray(bounds[index], bounds[index + 1]), offset);
    offset += bounds[index + 1] - bounds[index];
  }
  return joined;
}

function readFields(reader: Reader, type: string, message: DecodedFields, depth: number): void {
  if (depth > MAX_DEPTH) throw new InvalidModelError(`it nests deeper than the limit of ${MAX_DEPTH} messages`);
  progress("reading");
  const fields = FIELDS[type];
  let runs: Map<string, number[]> | undefined;
  /**
   * Records the bytes from `start` to the reader's position, as two offsets. A view for each would take fifty times the
   * memory.
   */
  const append = (name: string, start: number) => {
    runs ??= new Map();
    const bounds = runs.get(name) ?? [];
    if (bounds.length === 0) runs.set(name, bounds);
    if (bounds.at(-1) === start) bounds[bounds.length - 1] = reader.pos;
    else bounds.push(start, reader.pos);
  };
  while (reader.pos < reader.len) {
    const start = reader.pos;
    const tag = reader.tag();
    const at = reader.pos;
    const id = tag >>> 3;
    const wire = tag & 7;
    const field = fields.get(id);
    const isRun = field?.type === "raw32" || field?.type === "raw64";
    if (isRun && wire === DELIMITED) {
      const { length } = reader.bytes();
      append(field.name, reader.pos - length);
    } else if (isRun && wire === field.wire) {
      reader.skipType(wire);
      append(field.name, at);
    } else if (!field || !readField(reader, field, wire, message, depth)) {
      reader.pos = at;
      reader.skipType(wire, 0, id);
      append("unread", start);
    }
  }
  if (!runs) return;
  for (const [name, bounds] of runs) {
    message[name] = joinStretches(reader.buf, bounds, message[name] as Uint8Array | undefined);
  }
}

/** The message's bytes fields are views of `bytes`. */
export function decode<N extends MessageName>(type: N, bytes: Uint8Array): Proto<N> {
  checkSize(type, bytes);
  const reader = new protobuf.Reader(bytes);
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

function writeScalar(writer: Writer, type: Field["type"], value: unknown): void {
  if (typeof value === "string") writer.string(value);
  else if (type === "float") writer.float(value as number);
  else if (typeof value !== "bigint") writer.int64(value as number);
  else writer.int64({ low: Number(value & 0xffffffffn), high: Number((value >> 32n) & 0xffffffffn), unsigned: false });
}

/** The bytes of a message, with each large weight still unread. */
export function encode<N extends MessageName>(type: N, message: Proto<N>): BytesOrWeight[] {
  const parts: BytesOrWeight[] = [];
  let writer = new protobuf.Writer();
  const writeDelimited = (inner: readonly BytesOrWeight[]) => {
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
    const value = (message as DecodedFields)[name];
    if (value === undefined) continue;
    const values = (rule ? value : [value]) as unknown[];
    if (rule === "packed") {
      writer.uint32((id << 3) | DELIMITED).fork();
      for (const one of values) writeScalar(writer, item, one);
      writer.ldelim();
      continue;
    }
    for (const one of values) {
      const inner = isMessage(item)
        ? encode(item, one as object)
        : typeof one === "object"
          ? [one as BytesOrWeight]
          : undefined;
      writer.uint32((id << 3) | (inner ? DELIMITED : wire));
      if (inner) writeDelimited(inner);
      else writeScalar(writer, item, one);
    }
  }
  parts.push(writer.finish());
  return parts;
}

/** Each message's fields that may hold a tensor. */
const TENSOR_FIELDS = Object.fromEntries(
  Object.entries(FIELDS).map(([message, fields]) => [
    message,
    [...fields.values()].filter(({ type }) => isMessage(type) && type !== "ValueInfo" && type !== "Entry"),
  ]),
);

/** Every tensor in a message, at any depth. */
export function tensorsIn(type: Field["type"], message: object, found: Proto<"Tensor">[] = []): Proto<"Tensor">[] {
  if (type === "Tensor") found.push(message);
  TENSOR_FIELDS[type].forEach(({ name, type: item, rule }) => {
    const value = (message as DecodedFields)[name];
    if (value === undefined) return;
    if (!rule) tensorsIn(item, value as object, found);
    else for (const inner of value as object[]) tensorsIn(item, inner, found);
  });
  return found;
}
