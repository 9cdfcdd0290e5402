import * as D from "../dims/index.ts";
import { dimName, factOfType } from "../graph/declared.ts";
import type { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";

/** The facts of a model's inputs: as set, else as declared, with a symbol of its own for each nameless axis. */
export function inputFacts(model: Model): Fact[] {
  const taken = new Set(model.inputs.flatMap(({ type }) => type?.shape?.map(dimName) ?? []));
  return model.inputs.map(({ name: input, outlet, type }) => {
    const fact = factOfType(type, (name, axis) => {
      let unique = `${input}_${axis}`;
      while (name === undefined && taken.has(unique)) unique += "_";
      taken.add(name ?? unique);
      return D.symbol(name ?? unique);
    });
    const fallback = storedValue(model.node(outlet.node).op)?.weight;
    return model.outlet(outlet).given ?? (fact.kind || !fallback ? fact : { kind: "tensor", dtype: fallback.dtype });
  });
}
