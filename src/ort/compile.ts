/** The way from a file to a session that needs the compiler. It is loaded on demand. */
import { setSymbols } from "../analysis/inputs.ts";
import { load, type ModelSource } from "../formats/load.ts";
import { dimName } from "../graph/declared.ts";
import { compile } from "../runtime/compile.ts";
import type { CompileOptions } from "../runtime/options.ts";
import type { Session } from "../runtime/session.ts";

/** As in onnxruntime, a size for a name that no input has is passed over: one list may serve several models. */
export async function compileSource(
  source: ModelSource,
  externalData: ReadonlyMap<string, Uint8Array>,
  sizes: readonly (readonly [name: string, size: number])[],
  options: CompileOptions,
): Promise<Session> {
  const model = await load(source, { externalData });
  const names = new Set(model.inputs.flatMap(({ type }) => type?.shape?.map(dimName) ?? []));
  const fixed = new Map(sizes.filter(([name]) => names.has(name)));
  if (fixed.size > 0) setSymbols(model, fixed);
  return compile(model, options);
}
