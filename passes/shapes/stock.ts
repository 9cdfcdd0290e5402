/** The tensors from which sizes can be read. */
import * as D from "../../src/dims/index.ts";
import { dependsOnData, type Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { DType } from "../../src/tensor/dtype.ts";

/** What a small tensor holds. */
export interface Contents {
  readonly dims: readonly D.Dim[];
  readonly shape: readonly number[];
  readonly dtype: DType;
}

export const keyOf = ({ dims, shape, dtype }: Contents): string => `${dtype}[${shape}] ${dims.map(D.keyOf).join(";")}`;

export const vectorOf = (dims: readonly D.Dim[]): Contents => ({ dims, shape: [dims.length], dtype: "int64" });

/** The contents of a tensor that follows from sizes alone, and is no constant. */
export function contentsOf({ values, shape, dtype, constant }: Fact): Contents | undefined {
  if (!values || !dtype || !shape || constant || !D.isStatic(shape) || values.some(dependsOnData)) return undefined;
  return { dims: values, shape, dtype };
}

export interface Holder {
  readonly outlet: OutletId;
  readonly contents: Contents;
  /** Whether the contents are the tensor's shape, and not its elements. */
  readonly isMeasured: boolean;
}

/** A limit keeps each search short in a graph of any size. */
const HOLDERS_PER_DIM = 12;

export class Stock {
  private readonly byKey = new Map<string, Holder[]>();
  private readonly byDim = new Map<string, Holder[]>();

  /** Adds a tensor by its elements, if they follow from sizes, and otherwise by its shape. Says if it is news. */
  add(outlet: OutletId, fact: Fact): boolean {
    const elements = contentsOf(fact);
    const contents = elements ?? (fact.kind === "tensor" && fact.shape ? vectorOf(fact.shape) : undefined);
    if (!contents || D.isStatic(contents.dims) || contents.dims.some(dependsOnData)) return false;
    const holder = { outlet, contents, isMeasured: !elements };
    const file = (index: Map<string, Holder[]>, key: string) => {
      const others = index.get(key) ?? [];
      // The first are nearest to the inputs, and the last are nearest to the reader.
      if (others.length >= HOLDERS_PER_DIM) others.splice(HOLDERS_PER_DIM / 2, 1);
      index.set(key, [...others, holder]);
    };
    const alike = this.holding(contents);
    if (holder.isMeasured && alike.some(({ isMeasured }) => isMeasured)) return false;
    file(this.byKey, keyOf(contents));
    if (contents.dtype !== "int64" || contents.shape.length > 1) return true;
    for (const key of new Set(contents.dims.filter((dim) => typeof dim !== "number").map(D.keyOf))) {
      file(this.byDim, key);
    }
    return true;
  }

  /** Those with just these contents. */
  holding(contents: Contents): readonly Holder[] {
    return this.byKey.get(keyOf(contents)) ?? [];
  }

  /** The int64 scalars and vectors that have this dim among others. */
  including(key: string): readonly Holder[] {
    return this.byDim.get(key) ?? [];
  }
}
