/** The sizes that a model's symbols have until the user sets them. */
import * as D from "../../dims/index.ts";
import type { Model, Port } from "../../graph/model.ts";
import { isFloat } from "../../tensor/dtype.ts";
import { chooseSizes, maskLinks, type SizeAssignment, type SizeCondition } from "../../verify/sizes.ts";

/** A symbol that does not count samples gets the first of these that the model allows. */
const USUAL_SIZES = [128, 32, 8];

/**
 * A generator's mask covers its cache and its new tokens together, though no node may require it. The length of the cache
 * that the model gives, such as `past + sequence`, tells what that sum is.
 */
function cacheLink(model: Model): SizeCondition | undefined {
  const factOf = ({ outlet }: Port) => model.fact(outlet);
  const symbolsIn = (dim: D.Dim) =>
    D.symbolsOf(dim).flatMap(({ kind, name }) => (kind === "input" ? [D.symbol(name)] : []));
  const total = model.outputs
    .flatMap((port) => factOf(port).shape ?? [])
    .find((dim) => symbolsIn(dim).length === 2 && D.equals(dim, D.sum(symbolsIn(dim))));
  if (total === undefined) return undefined;
  const mask = model.inputs
    .map(factOf)
    .flatMap(({ dtype, shape }) => (dtype && !isFloat(dtype) && shape?.length === 2 ? [shape[1]] : []))
    .find((length) => D.asSymbol(length) && !symbolsIn(total).some((part) => D.equals(part, length)));
  return mask === undefined ? undefined : { relation: "equal", left: mask, right: total };
}

/** A size for each symbol, by key, at which the model can run if there is such. Those that are `known` stay. */
export function usualSizes(model: Model, known: SizeAssignment = new Map()): SizeAssignment {
  const [link = cacheLink(model)] = maskLinks(model, known);
  let sizes = known;
  for (const usual of USUAL_SIZES) {
    sizes = chooseSizes(model, known, (_, isBatch) => (isBatch ? 1 : usual), link && [link]);
    // Where a size is too large, the search falls back on the smallest.
    if (![...sizes].some(([key, size]) => !known.has(key) && size > 1 && size < usual)) break;
  }
  return sizes;
}
