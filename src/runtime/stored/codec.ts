/** Plain data with dims, outlets, regions, kernels and weights in it, to bytes and back. */
import { host } from "#host";
import * as D from "../../dims/index.ts";
import { OutletId } from "../../graph/ids.ts";
import { type FileRanges, rangesOf } from "../../host/host.ts";
import type { Region } from "../../backends/cpu/contract.ts";
import type { DType } from "../../tensor/dtype.ts";
import { Weight } from "../../tensor/weight.ts";

/** Weights that lie in no file, as folded ones do, are stored with the data. More than this is not worth storing. */
const MAX_INLINE_BYTES = 2 ** 25;

/** A weight's bytes are at an offset in a file, or without `path`, after the JSON. */
type WeightEntry = readonly [dtype: DType, shape: readonly number[], offset: number, path?: string];

/** What occurs many times is written once, in a table. The data has an object of one key in its place. */
interface Tables {
  readonly dims: string[];
  readonly regions: (readonly [bytes: D.Dim, constant: boolean])[];
  readonly weights: WeightEntry[];
}

type Reference = { readonly [Tag in "$dim" | "$region" | "$weight"]?: number } & {
  readonly $outlet?: [number, number];
};

const isRegion = (value: object): value is Region => "bytes" in value && "constant" in value;

/** Undefined if too much of the weights would have to be copied. Every symbol comes back as an input's. */
export function encode(data: unknown): Uint8Array[] | undefined {
  const tables: Tables = { dims: [], regions: [], weights: [] };
  const indices = new Map<unknown, number>();
  const inline: Weight[] = [];
  let inlineBytes = 0;
  const indexOf = (key: unknown, add: () => number) =>
    indices.get(key) ?? (indices.set(key, add() - 1).get(key) as number);
  const entryOf = (weight: Weight): WeightEntry => {
    const { dtype, shape, place, byteLength } = weight;
    if (place) return [dtype, shape, place.offset, place.path];
    inline.push(weight);
    inlineBytes += byteLength;
    return [dtype, shape, inlineBytes - byteLength];
  };
  const replace = (_key: string, value: unknown): unknown => {
    if (typeof value !== "object" || value === null) return value;
    if (value instanceof OutletId) return { $outlet: [value.node, value.slot] };
    if (value instanceof D.Expression) return { $dim: indexOf(value.key, () => tables.dims.push(D.format(value))) };
    if (value instanceof Weight) return { $weight: indexOf(value, () => tables.weights.push(entryOf(value))) };
    if (!isRegion(value)) return value;
    return { $region: indexOf(value, () => tables.regions.push([value.bytes, value.constant])) };
  };
  // In this order, each part adds only to the tables that are written after it.
  const texts = [data, tables.regions, tables.weights, tables.dims].map((part) => JSON.stringify(part, replace));
  if (inlineBytes > MAX_INLINE_BYTES) return undefined;
  const text = new TextEncoder().encode(texts.join("\n"));
  return [new Uint8Array(Uint32Array.of(text.length).buffer), text, ...inline.map((weight) => weight.read())];
}

export async function decode(bytes: Uint8Array): Promise<unknown> {
  const end = 4 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const [data, regionRows, weightRows, dimRows] = new TextDecoder()
    .decode(bytes.subarray(4, end))
    .split("\n")
    .map((line) => JSON.parse(line)) as [unknown, Tables["regions"], Tables["weights"], Tables["dims"]];
  const paths = [...new Set(weightRows.flatMap(([, , , path]) => path ?? []))];
  const files = new Map(await Promise.all(paths.map(async (path) => [path, await host.openFile(path)] as const)));
  const weights = weightRows.map(([dtype, shape, start, path]) => {
    const file = path === undefined ? rangesOf(bytes.subarray(end)) : (files.get(path) as FileRanges);
    const place = path === undefined ? undefined : { path, offset: start, file };
    return Weight.ofBytes(dtype, shape, (offset, length, spare) => file.read(start + offset, length, spare), place);
  });
  const dims = dimRows.map((text) => D.parse(text));
  const regions: Region[] = [];
  const revive = (value: unknown): unknown => {
    if (typeof value !== "object" || value === null) return value ?? undefined;
    if (Array.isArray(value)) return value.map(revive);
    const { $dim, $region, $weight, $outlet } = value as Reference;
    if ($outlet) return OutletId.of(...$outlet);
    if ($dim !== undefined) return dims[$dim];
    if ($region !== undefined) return regions[$region];
    if ($weight !== undefined) return weights[$weight];
    const fields = value as Record<string, unknown>;
    for (const key in fields) fields[key] = revive(fields[key]);
    return fields;
  };
  for (const [size, constant] of regionRows) regions.push({ bytes: revive(size) as D.Dim, constant });
  return revive(data);
}
