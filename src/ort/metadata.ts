import type { InferenceSession, Tensor } from "onnxruntime-common";
import type { SessionPort } from "../runtime/feeds.ts";

/** As in onnxruntime, a dynamic axis without a name is "", and a tensor of unknown rank has no axes. */
export function metadataOf({ name, fact, declaredShape }: SessionPort): InferenceSession.ValueMetadata {
  if (fact.kind !== "tensor") return { name, isTensor: false };
  return { name, isTensor: true, type: fact.dtype as Tensor.Type, shape: [...(declaredShape ?? [])] };
}
