/** A library that knows nothing of tgc. It takes its session from one package, and its tensor from the other. */
const { InferenceSession } = require("onnxruntime-node");

Promise.all([InferenceSession.create("model.onnx"), import("onnxruntime-web/wasm")])
  .then(([session, { Tensor }]) => session.run({ image: new Tensor("float32", new Float32Array(64), [1, 8, 8]) }))
  .then((outputs) => console.log(outputs.probabilities.dims.join()));
