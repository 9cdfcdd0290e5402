/** `tgc/ort`: onnxruntime's JavaScript API, on tgc's engines. It has no top-level await, so `require` can load it. */

export { env, Tensor } from "onnxruntime-common";
export { InferenceSession } from "./session.ts";
