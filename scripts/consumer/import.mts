import { compile, load, type Model, optimize, Tensor } from "tgc";
import ort, { type InferenceSession } from "tgc/ort";

const options: InferenceSession.SessionOptions = { freeDimensionOverrides: { batch: 1 } };
const dropIn: InferenceSession = await ort.InferenceSession.create("model.onnx", options);
// @ts-expect-error The declarations are real ones, so this does not compile.
dropIn.inputNames satisfies number;

const model: Model = optimize(await load("model.onnx")).model;
const session = await compile(model);
const { probabilities } = await session.run({ image: Tensor.zeros([1, 8, 8]) });
console.log(probabilities.shape.join());
