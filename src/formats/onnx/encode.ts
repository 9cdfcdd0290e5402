/** A model as ONNX bytes, with each weight inside them or in the data file. */
import { UnsupportedError } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { lengthOf, type Part } from "../bytes.ts";
import { type DataFileWriter, LARGE } from "../data-files.ts";
import { externalFields, inlineFields } from "./contents.ts";
import { exportModel } from "./export.ts";
import type { Contents } from "./messages.ts";
import type { FileProperties } from "./notes.ts";
import { encode, tensorsIn } from "./wire.ts";

/** The most bytes that protobuf's readers accept. */
const MAX_MESSAGE = 2 ** 31 - 1;

const isLarge = ({ weight }: Contents) => weight.byteLength >= LARGE;

/** The most bytes that a weight can take inside the model: a typed integer may be a ten-byte varint. */
const inlineBound = ({ weight, storage }: Contents) =>
  storage === "typed" && weight.dtype !== "float32" ? 10 * weight.size : weight.byteLength;

/** Without a data file, every weight goes inside. */
export function encodeModel(model: Model, dataFile?: DataFileWriter): Part[] {
  const proto = exportModel(model);
  const tensors = tensorsIn("Model", proto).flatMap((tensor) =>
    tensor.contents ? [{ tensor, ...tensor.contents }] : [],
  );
  const { hadExternalData = false }: FileProperties = model.properties;
  const belongsOutside = (contents: Contents) =>
    contents.storage ? contents.storage === "external" : hadExternalData && isLarge(contents);
  const inside = tensors.reduce((sum, contents) => sum + (belongsOutside(contents) ? 0 : inlineBound(contents)), 0);
  // A twentieth is left for the graph itself.
  const overflows = inside > 0.95 * MAX_MESSAGE;
  for (const { tensor, ...contents } of tensors) {
    const isOutside = contents.weight.byteLength > 0 && (belongsOutside(contents) || (overflows && isLarge(contents)));
    Object.assign(
      tensor,
      dataFile && isOutside ? externalFields(dataFile.add(contents.weight)) : inlineFields(contents),
    );
  }
  const parts = encode("Model", proto);
  if (lengthOf(parts) <= MAX_MESSAGE) return parts;
  throw new UnsupportedError(`the model is over ONNX's limit of 2 GB${dataFile ? "" : ": save it to a file instead"}`);
}
