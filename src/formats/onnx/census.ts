/**
 * Counts what protobuf bytes hold before any of it is built. Two bytes can stand for an object of a hundred, so a small
 * file could fill the heap long before its decoder reached a limit. Counting allocates nothing.
 */
import protobuf from "protobufjs/minimal.js";
import { checkHeap, checkNodeCount } from "../../host/heap.ts";
import { checkLimit, MAX_LIST_LENGTH, MAX_RECORDS } from "../../limits.ts";
import { DELIMITED, FIELDS, FIXED32, type Field, isMessage, MAX_DEPTH, VARINT } from "./fields.ts";
import type { MessageName } from "./messages.ts";

/** Fewer bytes than this cannot fill any heap. */
const SMALL = 1 << 18;

/** The bytes of heap that each thing takes, from decoding to optimising. They are measured, and rounded up. */
const HEAP = {
  message: 350,
  /** A name or a run of bytes, beside its characters. A name in a node's list becomes an edge. */
  text: 300,
  /** A number in a packed list. */
  number: 12,
  /** Each item of the longest list, for the copies that are made of one list at a time. */
  copies: 28,
  /** Any other field, which may be one that tgc does not read. */
  field: 24,
};

/** The messages that take more, as they become graphs, tensors or ports. */
const HEAP_OF_MESSAGE: Partial<Record<Field["type"], number>> = {
  Function: 4000,
  Graph: 3000,
  Tensor: 1200,
  ValueInfo: 1000,
};

class Census {
  messages = 0;
  nodes = 0;
  longestList = 0;
  heap = 0;
  /** For each depth, the length so far of each list in the message that is being counted there, by field number. */
  private readonly lengths: number[][] = [];

  constructor(private readonly reader: protobuf.Reader) {}

  /** Counts a message that ends at `end`. It throws where the bytes are damaged. */
  message(type: MessageName, end: number, depth: number): void {
    const { reader } = this;
    this.messages++;
    this.heap += HEAP_OF_MESSAGE[type] ?? HEAP.message;
    if (type === "Node") this.nodes++;
    if (reader.pos === end || depth > MAX_DEPTH) return;
    this.lengths[depth] ??= [];
    const lengths = this.lengths[depth].fill(0);
    const fields = FIELDS[type];
    while (reader.pos < end && this.messages <= MAX_RECORDS && this.longestList <= MAX_LIST_LENGTH) {
      const tag = reader.tag();
      const field = fields.get(tag >>> 3);
      const items = field && (tag & 7) === DELIMITED ? this.delimited(field, depth) : this.other(tag);
      if (!field?.rule) continue;
      lengths[field.id] = (lengths[field.id] ?? 0) + items;
      this.longestList = Math.max(this.longestList, lengths[field.id]);
    }
  }

  /** Counts a field that has a length, and returns the number of items in it. */
  private delimited({ type, rule, wire }: Field, depth: number): number {
    const { reader } = this;
    const length = reader.size();
    const end = reader.pos + length;
    if (end > reader.len) throw new RangeError("a field runs past the file");
    let items = 1;
    if (isMessage(type)) this.message(type, end, depth + 1);
    else if (rule && wire !== DELIMITED) {
      items = wire === FIXED32 ? length / 4 : this.varintsUpTo(end);
      this.heap += items * HEAP.number;
    } else this.heap += HEAP.text + (type === "string" || type === "text" ? 2 * length : 0);
    reader.pos = end;
    return items;
  }

  private other(tag: number): number {
    if ((tag & 7) === VARINT) this.reader.skip();
    else this.reader.skipType(tag & 7, 0, tag >>> 3);
    this.heap += HEAP.field;
    return 1;
  }

  /** Each varint ends in a byte whose top bit is clear. */
  private varintsUpTo(end: number): number {
    const { buf, pos } = this.reader;
    let count = 0;
    for (let at = pos; at < end; at++) count += 1 - (buf[at] >>> 7);
    return count;
  }
}

/** Throws if decoding the bytes would pass a limit, or fill the heap. */
export function checkSize(type: MessageName, bytes: Uint8Array): void {
  if (bytes.length < SMALL) return;
  const census = new Census(new protobuf.Reader(bytes));
  try {
    census.message(type, bytes.length, 0);
  } catch {
    // The decoder will stop at the same damage, and say what it is. What comes before it must still fit.
  }
  checkLimit(census.messages, MAX_RECORDS, "the number of its messages");
  checkLimit(census.longestList, MAX_LIST_LENGTH, "a list's length");
  checkNodeCount(census.nodes);
  checkHeap(census.heap + census.longestList * HEAP.copies, "its messages and lists");
}
