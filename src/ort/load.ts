/** The session options that need the model's graph. It is loaded on demand. */
import { host } from "#host";
import { setSymbols } from "../analysis/inputs.ts";
import { loadWith, type ModelSource } from "../formats/load.ts";
import { dimName } from "../graph/declared.ts";
import type { Model } from "../graph/model.ts";
import { modelIn } from "../runtime/prepared/manifest.ts";

/** What the session options ask to have done to a model before it is compiled. */
export interface Preparation {
  readonly externalData: ReadonlyMap<string, Uint8Array>;
  readonly dataFolder?: string;
  /** As in onnxruntime, a size for a name that no input has is passed over: one list may serve several models. */
  readonly sizes: readonly (readonly [name: string, size: number])[];
  /** Where to write the model, and whether to optimise it first. */
  readonly copy?: { readonly path: string; readonly isOptimised: boolean };
}

export async function loadSource(
  source: ModelSource,
  { externalData, dataFolder, sizes, copy }: Preparation,
): Promise<Model> {
  const inFolder = typeof source === "string" || source instanceof URL ? modelIn(host.resolve(source)) : undefined;
  const model = await loadWith(inFolder ?? source, { externalData, dataFolder, skims: !copy });
  const names = new Set(model.inputs.flatMap(({ type }) => type?.shape?.map(dimName) ?? []));
  const fixed = new Map(sizes.filter(([name]) => names.has(name)));
  if (fixed.size > 0) setSymbols(model, fixed);
  if (copy) {
    const [{ optimize }, { save }] = await Promise.all([
      import("../../passes/optimize.ts"),
      import("../formats/save.ts"),
    ]);
    await save(copy.isOptimised ? optimize(model).model : model, copy.path);
  }
  return model;
}
