/**
 * `tgc/ort` for a sandbox that cannot load ES modules, such as Jest's. tgc itself runs outside, with Node's own globals,
 * so fake timers, mocks and jsdom do not touch it. This part runs inside, and gives what crosses over the sandbox's
 * classes, so that `instanceof` and strict comparisons hold there.
 */
import * as common from "onnxruntime-common";
import { inThisRealm } from "../tensor/realm.ts";
import { offerAsBackend } from "./backend.ts";

/** `tgc/ort`, as it is loaded outside the sandbox. */
interface Outside extends Pick<typeof common, "env" | "Tensor"> {
  readonly InferenceSession: {
    new (): common.InferenceSession;
    create(...given: unknown[]): Promise<common.InferenceSession>;
  };
  listSupportedBackends(): { name: string }[];
}

const copied = <Data>(data: Data): Data => JSON.parse(JSON.stringify(data));

function rethrow(error: Error): never {
  if (typeof error !== "object" || (error as unknown) instanceof Error) throw error;
  const { message, name, stack, cause } = error;
  throw Object.assign(new Error(message, { cause }), error, { name, stack });
}

function copiedTensor({ type, data, dims }: common.Tensor): common.Tensor {
  return new common.Tensor(type, Array.isArray(data) ? [...data] : inThisRealm(data).slice(), [...dims]);
}

/** The exports of `tgc/ort`. */
export function insideSandbox(outside: Outside): object {
  class InferenceSession extends outside.InferenceSession {
    static override async create(model: unknown, ...rest: unknown[]): Promise<common.InferenceSession> {
      // Test files have a sandbox each, and share what is outside.
      Object.assign(outside.env, { wasm: common.env.wasm });
      // jsdom has a URL class of its own.
      const source = model instanceof URL ? model.href : model;
      const session = await outside.InferenceSession.create(source, ...rest).catch(rethrow);
      for (const name of ["inputNames", "outputNames", "inputMetadata", "outputMetadata"] as const)
        Object.defineProperty(session, name, { value: copied(session[name]) });
      return Object.setPrototypeOf(session, InferenceSession.prototype);
    }

    override async run(...given: unknown[]): Promise<common.InferenceSession.ReturnType> {
      const results: common.InferenceSession.ReturnType = await Reflect.apply(super.run, this, given).catch(rethrow);
      // A tensor that the caller gave as a fetch is the sandbox's already.
      const entries = Object.entries(results).map(([name, tensor]) => [
        name,
        tensor instanceof outside.Tensor ? copiedTensor(tensor) : tensor,
      ]);
      return Object.fromEntries(entries);
    }
  }

  const ort = { ...common, InferenceSession, listSupportedBackends: () => copied(outside.listSupportedBackends()) };
  offerAsBackend(common, ort);
  // Babel and TypeScript look for this mark when they turn an `import` into a `require`.
  return Object.defineProperty({ ...ort, default: ort }, "__esModule", { value: true });
}
