import { InferenceSession, Tensor } from "tgc/ort";

const image: Tensor = new Tensor("float32", new Float32Array(64), [1, 8, 8]);
InferenceSession.create("model.onnx")
  .then((session) => session.run({ image }))
  .then(({ probabilities }) => console.log(probabilities.dims.join()));
