/** A model's inputs and outputs as its callers see them. */
import * as D from "../dims/index.ts";
import { factOfType } from "../graph/declared.ts";
import type { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";

/** Whether the inputs' sizes alone decide a size. */
export const followsFromInputs = (dim: D.Dim): boolean => D.symbolsOf(dim).every(({ kind }) => kind === "input");

/** What analysis knows of a port. Where it knows nothing, the declaration is all that a caller has. */
export function portFact(model: Model, { outlet, type }: Port): Fact {
  const found = model.fact(outlet);
  const declared = factOfType(type, () => D.fresh("unknown"));
  const claims = declared.shape?.length === found.shape?.length ? declared.shape : undefined;
  const isUnknown = (dim: D.Dim) => D.symbolsOf(dim).some(({ kind }) => kind === "unknown");
  const shape = found.shape?.map((dim, axis) => (isUnknown(dim) ? (claims?.[axis] ?? dim) : dim));
  return {
    ...found,
    kind: found.kind ?? declared.kind,
    dtype: found.dtype ?? declared.dtype,
    shape: shape ?? declared.shape,
  };
}
