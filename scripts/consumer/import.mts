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

// The type of `data` follows the element type, wherever that is known.
Tensor.from([1, 2]).data satisfies Float32Array;
Tensor.from([1n, 2n]).data satisfies BigInt64Array;
Tensor.from(new Int16Array(2)).reshape([1, 2]).data satisfies Int16Array;
Tensor.from([1, 0], [2], "bool").data satisfies Uint8Array;
Tensor.scalar("a").data satisfies string[];
Tensor.zeros([2], "float16").data satisfies Float32Array;
probabilities.cast("float64").data satisfies Float64Array;
(await session.run<Tensor<"float32">>({ image: Tensor.zeros([1, 8, 8]) })).probabilities.data satisfies Float32Array;
// @ts-expect-error A result may have any element type.
probabilities.data satisfies Float32Array;
// @ts-expect-error An empty array gives float32.
Tensor.from([] as bigint[]).data satisfies BigInt64Array;

// Tensors of known and of unknown type still mix, as where a result is fed back.
let state = Tensor.zeros([1, 10]);
state = probabilities;
const mixed: Tensor[] = [state, Tensor.scalar(1n)];
mixed.push(probabilities);
