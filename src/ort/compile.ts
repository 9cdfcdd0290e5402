/** The way from a file to a session that needs the compiler. It is loaded on demand. */
import { setSymbols } from "../analysis/inputs.ts";
import { loadWith, type ModelSource } from "../formats/load.ts";
import { dimName } from "../graph/declared.ts";
import { compile } from "../runtime/compile.ts";
import type { CompileOptions } from "../runtime/options.ts";
import type { Session } from "../runtime/session.ts";

/** What the session options ask to have done to a model before it is compiled. */
export interface Preparation {
  readonly externalData: ReadonlyMap<string, Uint8Array>;
  readonly dataFolder?: string;
  /** As in onnxruntime, a size for a name that no input has is passed over: one list may serve several models. */
  readonly sizes: readonly (readonly [name: string, size: number])[];
  /** Where to write the model, and whether to optimise it first. */
  readonly copy?: { readonly path: string; readonly isOptimised: boolean };
}

export async function compileSource(
  source: ModelSource,
  { externalData, dataFolder, sizes, copy }: Preparation,
  options: CompileOptions,
): Promise<Session> {
  const model = await loadWith(source, { externalData, dataFolder, skims: !copy });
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
  return compile(model, options);
}
