/** Encoded data with its table of weights, as the bytes of one file. A weight of the model stays where it lies. */
import { decode, encode } from "../../plan/codec.ts";
import type { CreateModel } from "../../plan/graph-data.ts";
import type { DType } from "../../tensor/dtype.ts";
import type { Shape } from "../../tensor/shape.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Stamps, WeightHome } from "./file-set.ts";

/** A weight's bytes are at an offset in a part of its home, or without `name`, after the text. */
type WeightRow =
  | readonly [dtype: DType, shape: Shape, offset: number, name?: string]
  | readonly [dtype: "string", shape: Shape, items: readonly string[]];

/** A section is some text, after its length. */
const section = (text: Uint8Array) => [new Uint8Array(Uint32Array.of(text.length).buffer), text];

const stampSection = (stamps: Stamps) => section(new TextEncoder().encode(JSON.stringify(stamps)));

function readSection(bytes: Uint8Array): { text: string; rest: Uint8Array } {
  const end = 4 + new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  return { text: new TextDecoder().decode(bytes.subarray(4, end)), rest: bytes.subarray(end) };
}

/**
 * A section for the stamps, one with a line for the table and a line for the data, and then the weights that `home`
 * does not have. Undefined if those take more than `maxInlineBytes`.
 */
export function toBytes(
  data: unknown,
  home: WeightHome,
  stamps: Stamps,
  maxInlineBytes = Number.POSITIVE_INFINITY,
): Uint8Array[] | undefined {
  const { text, weights } = encode(data);
  const inline: Weight[] = [];
  let inlineBytes = 0;
  const rows = weights.map((weight): WeightRow => {
    const { dtype, shape, byteLength } = weight;
    const [name, offset] = home.locate(weight) ?? [];
    if (offset !== undefined) return [dtype, shape, offset, name];
    if (dtype === "string") return [dtype, shape, weight.tensor().data as string[]];
    inline.push(weight);
    inlineBytes += byteLength;
    return [dtype, shape, inlineBytes - byteLength];
  });
  if (inlineBytes > maxInlineBytes) return undefined;
  const lines = new TextEncoder().encode(`${JSON.stringify(rows)}\n${text}`);
  return [...stampSection(stamps), ...section(lines), ...inline.map((weight) => weight.read())];
}

/** The same data under other stamps. Undefined if it has those already. */
export function restamped(bytes: Uint8Array, stamps: Stamps): Uint8Array[] | undefined {
  const { text, rest } = readSection(bytes);
  return text === JSON.stringify(stamps) ? undefined : [...stampSection(stamps), rest];
}

/** Only data with graphs in it needs the operators, which take long to load. */
async function modelMaker(text: string): Promise<CreateModel | undefined> {
  if (!text.includes('["graph",[')) return undefined;
  const { AnalysableModel } = await import("../../analysis/index.ts");
  return (options) => new AnalysableModel(options);
}

/** Undefined if the files of `home` are not those that the data was made from. */
export async function fromBytes(bytes: Uint8Array, home: WeightHome): Promise<unknown> {
  const stamps = readSection(bytes);
  if (!(await home.matches(JSON.parse(stamps.text)))) return undefined;
  const { text: lines, rest: inline } = readSection(stamps.rest);
  const [table, text] = lines.split("\n");
  const weights = (JSON.parse(table) as WeightRow[]).map(([dtype, shape, start, name]) => {
    if (typeof start !== "number") return Weight.of(new Tensor(dtype, shape, [...start]));
    if (name !== undefined) return home.weightAt(dtype, shape, name, start);
    return Weight.ofBytes(dtype, shape, (offset, length) => inline.subarray(start + offset, start + offset + length));
  });
  return decode({ text, weights }, await modelMaker(text));
}
