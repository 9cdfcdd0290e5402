/** The session options that choose how tgc runs a model. */
import { env, type InferenceSession } from "onnxruntime-common";
import { quote, UnsupportedError } from "../errors.ts";
import type { CompileOptions } from "../runtime/options.ts";

type Options = InferenceSession.SessionOptions;
type Engine = CompileOptions["engine"];

const PROVIDERS = ["cpu", "wasm", "native"];

/** The native engine needs the user's C compiler, so it does not count as bundled. */
export const listSupportedBackends = (): { name: string; bundled: boolean }[] =>
  PROVIDERS.map((name) => ({ name, bundled: name !== "native" }));

/** The engine of the first provider that tgc has. "cpu" leaves the choice to whoever starts the program. */
function engineOf({ executionProviders }: Options): Engine {
  const names = (executionProviders ?? []).map((provider) => (typeof provider === "string" ? provider : provider.name));
  const name = names.length === 0 ? "cpu" : names.find((name) => PROVIDERS.includes(name));
  if (name) return (name === "cpu" ? globalThis.process?.env?.TGC_ENGINE || undefined : name) as Engine;
  const [asked, offered] = [names, PROVIDERS].map((list) => list.map(quote).join(" or "));
  throw new UnsupportedError(`tgc has no execution provider ${asked}: use ${offered}`);
}

export const compileOptionsOf = (options: Options): CompileOptions => ({
  engine: engineOf(options),
  // 0 asks for the default.
  threads: options.intraOpNumThreads || env.wasm.numThreads || undefined,
});
