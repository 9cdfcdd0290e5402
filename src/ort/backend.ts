/** Makes tgc a backend of onnxruntime-common, for libraries that use that package's own `InferenceSession`. */
import type * as Common from "onnxruntime-common";

type Options = Common.InferenceSession.SessionOptions;
type Provider = Common.InferenceSession.ExecutionProviderConfig;

/** One loaded copy of onnxruntime-common. Each has a registry of backends of its own. */
export type CommonCopy = Pick<typeof Common, "env" | "InferenceSession" | "registerBackend" | "Tensor">;

/** The parts of `tgc/ort` that the backend calls. */
interface Runtime {
  readonly InferenceSession: {
    create(model: string | Uint8Array, options?: Options): Promise<Common.InferenceSession>;
  };
  listSupportedBackends(): { name: string }[];
}

const NAME = "tgc";

/** Below that of every backend of onnxruntime. */
const PRIORITY = 0;

/** Marks a copy that has the backend. A second copy of tgc would be refused for registering the same name. */
const HAS_BACKEND = Symbol.for("tgc.ort.backend");

/** A provider in a list that is addressed to tgc, with the provider that the caller asked for. */
interface Redirected {
  readonly name: typeof NAME;
  readonly original?: Provider;
}

const nameOf = (provider: Provider) => (typeof provider === "string" ? provider : provider.name);

function handlerOf(session: Common.InferenceSession): Common.InferenceSessionHandler {
  const { inputNames, outputNames, inputMetadata, outputMetadata } = session;
  return {
    inputNames,
    outputNames,
    inputMetadata,
    outputMetadata,
    run: (feeds, fetches, options) => session.run(feeds, fetches, options),
    dispose: () => session.release(),
    startProfiling: () => session.startProfiling(),
    endProfiling: () => session.endProfiling(),
  };
}

const backendOf = ({ InferenceSession }: Runtime): Common.Backend => ({
  async init() {},
  async createInferenceSessionHandler(model, options = {}) {
    const listed = (options.executionProviders ?? []) as readonly Redirected[];
    const executionProviders = listed.map(({ original = "cpu" }) => original);
    return handlerOf(await InferenceSession.create(model, { ...options, executionProviders }));
  },
});

/** Each of onnxruntime's packages adds its version to the copy that it registers with. */
const hasOnnxruntime = ({ env }: CommonCopy) => Object.keys(env.versions).some((name) => name !== "common");

/**
 * The registry gives a name to the first backend that claims it, whatever the priorities. If tgc claimed "cpu", a real
 * onnxruntime that is loaded later would run on tgc, unnoticed. So tgc registers under its own name, and `create`
 * redirects the providers that tgc has, for as long as no onnxruntime is loaded.
 */
export function offerAsBackend(common: CommonCopy, runtime: Runtime): void {
  const factory = common.InferenceSession;
  if (HAS_BACKEND in factory) return;
  Object.defineProperty(factory, HAS_BACKEND, { value: true });
  common.registerBackend(NAME, backendOf(runtime), PRIORITY);

  const redirected = (argument: unknown) => {
    const providers = (argument as Options | undefined)?.executionProviders;
    if (!Array.isArray(providers) || hasOnnxruntime(common)) return argument;
    const offered = runtime.listSupportedBackends().map(({ name }) => name);
    const executionProviders = providers.map((original: Provider) =>
      offered.includes(nameOf(original)) ? ({ name: NAME, original } satisfies Redirected) : original,
    );
    return { ...(argument as Options), executionProviders };
  };
  const { create } = common.InferenceSession;
  common.InferenceSession.create = (...given: unknown[]) =>
    Reflect.apply(create, common.InferenceSession, given.map(redirected));
}
