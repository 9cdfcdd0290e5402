/** Posts data that holds graphs, dims and weights to another thread. A weight in a file is read there, from that file. */
import { host } from "#host";
import { InputError, quote } from "../../errors.ts";
import { type FileRanges, keepAll, rangesOf } from "../../host/host.ts";
import { decode, encode } from "../../plan/codec.ts";
import type { CreateModel } from "../../plan/graph-data.ts";
import type { DType } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { Packer } from "./values.ts";

interface PostedWeight {
  readonly dtype: DType;
  readonly shape: Shape;
  readonly contents: { readonly path: string; readonly offset: number } | { readonly bytes: ArrayBuffer } | string[];
}

export interface PostedData {
  readonly text: string;
  readonly weights: readonly PostedWeight[];
}

export interface PackedData {
  readonly posted: PostedData;
  readonly transfer: ArrayBuffer[];
  /** Call it once the other thread has unpacked the data. It throws if that may have opened another version of a file. */
  confirmFiles(): Promise<void>;
}

/** The host gives the same object for as long as a file is unchanged. A browser's would fetch the file again. */
const isStillAt = async (path: string, file: FileRanges) =>
  host.identityOf(path) !== undefined && (await host.openFile(path)) === file;

/** With `byPath`, a weight that lies in a file is posted as its place there. */
export async function packData(data: unknown, { byPath }: { readonly byPath: boolean }): Promise<PackedData> {
  const { text, weights } = encode(data);
  const files = new Map<string, FileRanges | undefined>();
  const packer = new Packer("copies");
  async function contentsOf(weight: Weight): Promise<PostedWeight["contents"]> {
    if (weight.dtype === "string") return weight.tensor().data as string[];
    const { path, offset = 0, file } = weight.place ?? {};
    if (byPath && file && path !== undefined) {
      if (!files.has(path)) files.set(path, (await isStillAt(path, file)) ? file : undefined);
      if (files.get(path) === file) return { path, offset };
    }
    await host.yieldIfDue();
    return { bytes: packer.buffer(weight.read()) };
  }
  const rows: PostedWeight[] = [];
  for (const weight of weights)
    rows.push({ dtype: weight.dtype, shape: weight.shape, contents: await contentsOf(weight) });
  async function confirmFiles(): Promise<void> {
    for (const [path, file] of files) {
      if (!file || (await isStillAt(path, file))) continue;
      throw new InputError(`${quote(path)} has changed since the model was loaded: load it again`);
    }
  }
  return { posted: { text, weights: rows }, transfer: packer.transfer, confirmFiles };
}

/** The files that its weights lie in are kept as they are now, until this thread ends. */
export async function unpackData({ text, weights }: PostedData, createModel?: CreateModel): Promise<unknown> {
  const paths = new Set(weights.flatMap(({ contents }) => ("path" in contents ? [contents.path] : [])));
  const files = new Map<string, FileRanges>();
  for (const path of paths) files.set(path, await host.openFile(path));
  keepAll(files.values());
  function weightOf({ dtype, shape, contents }: PostedWeight): Weight {
    if (Array.isArray(contents)) return Weight.of(new Tensor(dtype, shape, contents));
    if ("bytes" in contents) {
      return Weight.ofBytes(dtype, shape, rangesOf(new Uint8Array(contents.bytes)).read);
    }
    const file = files.get(contents.path) as FileRanges;
    const read = (offset: number, length: number, spare?: Uint8Array) =>
      file.read(contents.offset + offset, length, spare);
    return Weight.ofBytes(dtype, shape, read, { ...contents, file });
  }
  return decode({ text, weights: weights.map(weightOf) }, createModel);
}
