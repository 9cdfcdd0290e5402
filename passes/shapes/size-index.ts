/** An index of the tensors from which sizes can be read. */
import * as D from "../../src/dims/index.ts";
import { dependsOnData, type Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { DType } from "../../src/tensor/dtype.ts";

/** What a small tensor holds. */
export interface SizeContents {
  readonly dims: readonly D.Dim[];
  readonly shape: readonly number[];
  readonly dtype: DType;
}

export const keyOf = ({ dims, shape, dtype }: SizeContents): string =>
  `${dtype}[${shape}] ${dims.map(D.keyOf).join(";")}`;

export const vectorOf = (dims: readonly D.Dim[]): SizeContents => ({ dims, shape: [dims.length], dtype: "int64" });

/** The contents of a tensor that follows from sizes alone, and is no constant. */
export function contentsOf({ values, shape, dtype, constant }: Fact): SizeContents | undefined {
  if (!values || !dtype || !shape || constant || !D.isStatic(shape) || values.some(dependsOnData)) return undefined;
  return { dims: values, shape, dtype };
}

/** A tensor from which some sizes can be read. */
export interface SizeSource {
  readonly outlet: OutletId;
  readonly contents: SizeContents;
  /** Whether the contents are the tensor's shape, and not its elements. */
  readonly isShape: boolean;
}

/** The most sources that are kept for one key, so that each search is short in a graph of any size. */
const SOURCES_PER_DIM = 12;

export class SizeIndex {
  private readonly byKey = new Map<string, SizeSource[]>();
  private readonly byDim = new Map<string, SizeSource[]>();

  /** Indexes a tensor by its elements if they follow from sizes, and otherwise by its shape. Returns true if it was added. */
  add(outlet: OutletId, fact: Fact): boolean {
    const elements = contentsOf(fact);
    const contents = elements ?? (fact.kind === "tensor" && fact.shape ? vectorOf(fact.shape) : undefined);
    if (!contents || D.isStatic(contents.dims) || contents.dims.some(dependsOnData)) return false;
    const source = { outlet, contents, isShape: !elements };
    const insert = (index: Map<string, SizeSource[]>, key: string) => {
      const others = index.get(key) ?? [];
      // The first are nearest to the inputs, and the last are nearest to the reader.
      if (others.length >= SOURCES_PER_DIM) others.splice(SOURCES_PER_DIM / 2, 1);
      index.set(key, [...others, source]);
    };
    const alike = this.holding(contents);
    if (source.isShape && alike.some(({ isShape }) => isShape)) return false;
    insert(this.byKey, keyOf(contents));
    if (contents.dtype !== "int64" || contents.shape.length > 1) return true;
    for (const key of new Set(contents.dims.filter((dim) => typeof dim !== "number").map(D.keyOf))) {
      insert(this.byDim, key);
    }
    return true;
  }

  /** The sources that have exactly these contents. */
  holding(contents: SizeContents): readonly SizeSource[] {
    return this.byKey.get(keyOf(contents)) ?? [];
  }

  /** The int64 scalars and vectors that have this dim among others. */
  including(key: string): readonly SizeSource[] {
    return this.byDim.get(key) ?? [];
  }
}
