/** `tgc/ort`: onnxruntime's JavaScript API, on tgc's engines. It has no top-level await, so `require` can load it. */
import * as common from "onnxruntime-common";
import { offerAsBackend } from "./backend.ts";
import { joinCommonJsBuild } from "./commonjs-build.ts";
import { offerDevice } from "./gpu.ts";
import { listSupportedBackends } from "./options.ts";
import { InferenceSession } from "./session.ts";

export * from "onnxruntime-common";
export { InferenceSession, listSupportedBackends };

const ort: Omit<typeof common, "InferenceSession"> & {
  InferenceSession: typeof InferenceSession;
  listSupportedBackends: typeof listSupportedBackends;
} = { ...common, InferenceSession, listSupportedBackends };

offerDevice();
offerAsBackend(common, ort);
joinCommonJsBuild((build) => offerAsBackend(build, ort));

export default ort;
