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

const copiedData = (data: common.Tensor.DataType) => (Array.isArray(data) ? [...data] : inThisRealm(data).slice());

/** A tensor on the GPU cannot be copied, so it changes its class instead. */
function adopted(tensor: common.Tensor): common.Tensor {
  const { downloader } = tensor as unknown as { downloader(): Promise<common.Tensor.DataType> };
  Object.assign(tensor, { dims: [...tensor.dims], downloader: () => downloader().then(copiedData, rethrow) });
  return Object.setPrototypeOf(tensor, common.Tensor.prototype);
}

const broughtInside = (tensor: common.Tensor) =>
  tensor.location === "gpu-buffer"
    ? adopted(tensor)
    : new common.Tensor(tensor.type, copiedData(tensor.data), [...tensor.dims]);

/** The exports of `tgc/ort`. */
export function insideSandbox(outside: Outside): object {
  // The device that an earlier test file has set must not serve this one.
  Object.assign(outside.env.webgpu, { device: undefined }, common.env.webgpu);
  Object.assign(common.env, { webgpu: outside.env.webgpu });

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
        tensor instanceof outside.Tensor ? broughtInside(tensor) : tensor,
      ]);
      return Object.fromEntries(entries);
    }
  }

  const ort = { ...common, InferenceSession, listSupportedBackends: () => copied(outside.listSupportedBackends()) };
  offerAsBackend(common, ort);
  // Babel and TypeScript look for this mark when they turn an `import` into a `require`.
  return Object.defineProperty({ ...ort, default: ort }, "__esModule", { value: true });
}
