import * as D from "../../dims/index.ts";

/** Numbers the distinct dims of a list, so that new sizes cost one evaluation for each, however often it is used. */
export class DimTable {
  private readonly indices = new Map<number | string, number>();
  private readonly symbolic: { readonly index: number; readonly dim: D.Dim }[] = [];
  private values?: Float64Array;

  /** The place of a dim's value in the result of `evaluate`, which must not have been called yet. */
  indexOf(dim: D.Dim): number {
    const key = typeof dim === "number" ? dim : D.keyOf(dim);
    const known = this.indices.get(key);
    if (known !== undefined) return known;
    const index = this.indices.size;
    this.indices.set(key, index);
    if (typeof dim !== "number") this.symbolic.push({ index, dim });
    return index;
  }

  /** The next call overwrites the result. */
  evaluate(sizeOf: (dim: D.Dim) => number): Float64Array {
    this.values ??= Float64Array.from(this.indices.keys(), (key) => (typeof key === "number" ? key : 0));
    for (const { index, dim } of this.symbolic) this.values[index] = sizeOf(dim);
    return this.values;
  }
}
