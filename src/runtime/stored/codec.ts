/** Encoded data with its table of weights, as the bytes of one file. A weight that lies in a file stays there. */
import { host } from "#host";
import { type FileRanges, rangesOf } from "../../host/host.ts";
import { decode, encode } from "../../plan/codec.ts";
import type { DType } from "../../tensor/dtype.ts";
import { Weight } from "../../tensor/weight.ts";

/** Weights that lie in no file, as folded ones do, are stored with the data. More than this is not worth storing. */
const MAX_INLINE_BYTES = 2 ** 25;

/** A weight's bytes are at an offset in a file, or without `path`, after the text. */
type WeightRow = readonly [dtype: DType, shape: readonly number[], offset: number, path?: string];

/** The length of the text, a line for the data and one for the weights, and the inline weights. Undefined if those are too many. */
export function toBytes(data: unknown): Uint8Array[] | undefined {
  const { text, weights } = encode(data);
  let inlineBytes = 0;
  const rows = weights.map(({ dtype, shape, place, byteLength }): WeightRow => {
    if (place) return [dtype, shape, place.offset, place.path];
    inlineBytes += byteLength;
    return [dtype, shape, inlineBytes - byteLength];
  });
  if (inlineBytes > MAX_INLINE_BYTES) return undefined;
  const lines = new TextEncoder().encode(`${text}\n${JSON.stringify(rows)}`);
  const inline = weights.filter(({ place }) => !place).map((weight) => weight.read());
  return [new Uint8Array(Uint32Array.of(lines.length).buffer), lines, ...inline];
}

export async function fromBytes(bytes: Uint8Array): Promise<unknown> {
  const end = 4 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const [text, table] = new TextDecoder().decode(bytes.subarray(4, end)).split("\n");
  const rows = JSON.parse(table) as WeightRow[];
  const paths = [...new Set(rows.flatMap(([, , , path]) => path ?? []))];
  const files = new Map(await Promise.all(paths.map(async (path) => [path, await host.openFile(path)] as const)));
  const weights = rows.map(([dtype, shape, start, path]) => {
    const file = path === undefined ? rangesOf(bytes.subarray(end)) : (files.get(path) as FileRanges);
    const place = path === undefined ? undefined : { path, offset: start, file };
    return Weight.ofBytes(dtype, shape, (offset, length, spare) => file.read(start + offset, length, spare), place);
  });
  return decode({ text, weights });
}
