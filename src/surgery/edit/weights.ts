/** Chooses where a model's weights are saved: inside its file, or in a data file beside it. */
import { InputError, quote, UnsupportedError } from "../../errors.ts";
import { LARGE } from "../../formats/data-files.ts";
import { MAX_INSIDE } from "../../formats/onnx/encode.ts";
import type { FileProperties, FileTensor } from "../../formats/onnx/notes.ts";
import { type Model, requireModel } from "../../graph/model.ts";
import { type Attribute, allGraphs } from "../../graph/op.ts";
import { choices } from "../../suggest.ts";
import { deepCopy } from "./names.ts";

export const WEIGHT_PLACES = ["external", "embedded"] as const;

export type WeightPlace = (typeof WEIGHT_PLACES)[number];

/** Passes each stored tensor through `change`, and of a sparse tensor, its two parts. */
function changeTensors(model: Model, change: (tensor: FileTensor, isPartOfSparse: boolean) => FileTensor): void {
  const inTensor = (tensor: FileTensor): FileTensor => {
    if (!tensor.sparse) return change(tensor, false);
    const { values, indices } = tensor.sparse;
    return { ...tensor, sparse: { values: change(values, true), indices: change(indices, true) } };
  };
  const inAttribute = (attribute: Attribute): Attribute => {
    const { kind } = attribute;
    if (kind === "tensor" || kind === "sparse_tensor") return { ...attribute, value: inTensor(attribute.value) };
    if (kind === "tensors" || kind === "sparse_tensors") return { ...attribute, value: attribute.value.map(inTensor) };
    return attribute;
  };
  for (const node of allGraphs(model).flatMap(({ nodes }) => nodes)) {
    const attributes = [...node.op.attributes].map(([name, attribute]) => [name, inAttribute(attribute)] as const);
    node.op = { ...node.op, attributes: new Map(attributes) };
  }
  model.functions = model.functions.map((local) => ({
    ...local,
    attributes: new Map([...local.attributes].map(([name, fallback]) => [name, fallback && inAttribute(fallback)])),
  }));
}

const asRawBytes = (tensor: FileTensor): FileTensor => ({ ...tensor, storage: undefined, inline: true });

function embed(model: Model): void {
  let bytes = 0;
  changeTensors(model, (tensor) => {
    bytes += tensor.weight.byteLength;
    return tensor.storage === "external" ? asRawBytes(tensor) : tensor;
  });
  if (bytes > MAX_INSIDE) {
    throw new UnsupportedError(
      `the weights take ${bytes} bytes, but an ONNX file is limited to 2 GB and has room for ${MAX_INSIDE}; keep them external, or quantise the model`,
    );
  }
  // In a typed field, a byte can take ten.
  if (10 * bytes > MAX_INSIDE)
    changeTensors(model, (tensor) => (tensor.weight.byteLength > 0 ? asRawBytes(tensor) : tensor));
}

/** ONNX's checker reads the indices of a sparse tensor, and cannot read a data file. */
function split(model: Model): void {
  changeTensors(model, (tensor, isPartOfSparse) =>
    !isPartOfSparse && tensor.weight.byteLength >= LARGE ? { ...tensor, storage: "external", inline: false } : tensor,
  );
}

/** A copy of a model that `save` writes as one file, or with its weights of 1 KiB or more in a data file. */
export function withWeights(model: Model, place: WeightPlace): Model {
  const copy = deepCopy(requireModel(model));
  if (!WEIGHT_PLACES.includes(place)) {
    throw new InputError(`weights cannot be ${quote(String(place))}${choices(String(place), WEIGHT_PLACES)}`);
  }
  if (place === "external") split(copy);
  else embed(copy);
  const properties: FileProperties = { ...copy.properties, hadExternalData: place === "external" };
  return Object.assign(copy, { properties });
}
