/** A model as ONNX bytes, with each weight inside them or in the data file. */

import { declareOutputs } from "../../../passes/declarations.ts";
import { analyseForRewriting } from "../../analysis/index.ts";
import { shapeOperands } from "../../analysis/shape-operands.ts";
import { TgcError, UnsupportedError } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { type BytesOrWeight, lengthOf } from "../bytes.ts";
import { type DataFileWriter, LARGE } from "../data-files.ts";
import { externalFields, inlineFields } from "./contents.ts";
import { exportModel } from "./export.ts";
import type { TensorContents } from "./messages.ts";
import type { FileProperties } from "./notes.ts";
import { encode, tensorsIn } from "./wire.ts";

/** The most bytes that protobuf's readers accept. */
const MAX_MESSAGE = 2 ** 31 - 1;

/** The most bytes of weights that go inside a model. A twentieth is left for the graph itself. */
export const MAX_INSIDE = Math.floor(0.95 * MAX_MESSAGE);

const isLarge = ({ weight }: TensorContents) => weight.byteLength >= LARGE;

/** The most bytes that a weight can take inside the model: a typed integer may be a ten-byte varint. */
const inlineBound = ({ weight, storage }: TensorContents) =>
  storage === "typed" && weight.dtype !== "float32" ? 10 * weight.size : weight.byteLength;

/** ONNX requires a type of each output, which a JSON graph or a model built by hand may leave out. */
function withTypedOutputs(model: Model): Model {
  if (model.outputs.every(({ type }) => type)) return model;
  const copy = model.clone();
  try {
    analyseForRewriting(copy);
  } catch (error) {
    // A faulty model can still be saved, to be looked at or mended.
    if (error instanceof TgcError) return model;
    throw error;
  }
  declareOutputs(copy);
  copy.outputs = copy.outputs.map((port, slot) => ({ ...port, type: model.outputs[slot].type ?? port.type }));
  return copy;
}

/** Without a data file, every weight goes inside. So do the operands that shape inference reads. */
export function encodeModel(model: Model, dataFile?: DataFileWriter): BytesOrWeight[] {
  const proto = exportModel(withTypedOutputs(model));
  const operands = new Set(shapeOperands(model).map(({ tensor }) => tensor.weight));
  const tensors = tensorsIn("Model", proto).flatMap((tensor) =>
    tensor.contents ? [{ tensor, ...tensor.contents }] : [],
  );
  const { hadExternalData = false }: FileProperties = model.properties;
  const belongsOutside = (contents: TensorContents) =>
    contents.storage ? contents.storage === "external" : hadExternalData && isLarge(contents);
  const inside = tensors.reduce((sum, contents) => sum + (belongsOutside(contents) ? 0 : inlineBound(contents)), 0);
  const overflows = inside > MAX_INSIDE;
  for (const { tensor, ...contents } of tensors) {
    const mayLeave = contents.weight.byteLength > 0 && !operands.has(contents.weight);
    const isOutside = mayLeave && (belongsOutside(contents) || (overflows && isLarge(contents)));
    Object.assign(
      tensor,
      dataFile && isOutside ? externalFields(dataFile.add(contents.weight)) : inlineFields(contents),
    );
  }
  const parts = encode("Model", proto);
  if (lengthOf(parts) <= MAX_MESSAGE) return parts;
  throw new UnsupportedError(`the model is over ONNX's limit of 2 GB${dataFile ? "" : ": save it to a file instead"}`);
}
