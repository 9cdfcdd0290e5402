/** The JSON graph format: another spelling of ONNX's messages, so that both share one importer and one exporter. */
import type { Model } from "../../graph/model.ts";
import { type BytesOrWeight, fromUtf8, toUtf8 } from "../bytes.ts";
import type { DataFileWriter } from "../data-files.ts";
import { exportModel } from "../onnx/export.ts";
import type { Proto } from "../onnx/messages.ts";
import { AttributeCodec } from "./attributes.ts";
import { adapted, type Codec, type Deferred, either, listOf, mapOf, named, record } from "./codec.ts";
import { printJson } from "./print.ts";
import { count, long, NOTES, text } from "./scalars.ts";
import { sparseTensor, tensor, type } from "./tensors.ts";
import { parseVersioned, printSchema, versionOf } from "./versioned.ts";

const TITLE = "tgc graph";
const VERSION = 1;
const DEFAULT_IR_VERSION = 10;

const names = listOf(text);

const value = named("value", () =>
  either<Proto<"ValueInfo">>(
    adapted(
      text,
      (name): Proto<"ValueInfo"> => ({ name }),
      ({ name = "" }) => name,
    ),
    record<Proto<"ValueInfo">>({ name: ["name", text, "required"], type: ["type", type], ...NOTES }),
    {
      read: (at) => typeof at.value === "string",
      write: (info) => (info.type ?? info.docString ?? info.metadataProps ?? info.unread) === undefined,
    },
  ),
);

const graph: Codec<Proto<"Graph">> = named("graph", () => {
  const fields = record<Proto<"Graph">>({
    name: ["name", text],
    ...NOTES,
    input: ["inputs", listOf(value)],
    output: ["outputs", listOf(value), "required"],
    initializer: ["initializers", listOf(tensor)],
    sparseInitializer: ["sparseInitializers", listOf(sparseTensor)],
    node: ["nodes", listOf(node)],
    valueInfo: ["valueInfo", listOf(value)],
  });
  return adapted(
    fields,
    (proto): Proto<"Graph"> => ({ name: "main", ...proto }),
    (proto) => proto,
  );
});

const attributes = new AttributeCodec(graph);

const node = named("node", () =>
  adapted(
    record<Proto<"Node"> & { given?: Deferred }>({
      name: ["name", text],
      opType: ["op", text, "required"],
      domain: ["domain", text],
      overload: ["overload", text],
      input: ["inputs", names],
      output: ["outputs", names, "required"],
      given: ["attributes", attributes.field],
      ...NOTES,
    }),
    ({ given, ...proto }): Proto<"Node"> => ({ ...proto, attribute: attributes.read(given, proto) }),
    (proto, dataFile) => ({ ...proto, given: attributes.write(proto.attribute, proto, dataFile) }),
  ),
);

/** ONNX can write the standard domain as "", or leave it out. The second is spelled "ai.onnx" here. */
const opsets = named("opsets", () =>
  adapted(
    mapOf(count),
    (pairs, at): readonly Proto<"OperatorSet">[] => {
      if (pairs.filter(([key]) => key === "" || key === "ai.onnx").length > 1)
        at.fail('"" and "ai.onnx" are one domain');
      return pairs.map(([key, version]) => ({ domain: key === "ai.onnx" ? undefined : key, version }));
    },
    (imports) => imports.map(({ domain = "ai.onnx", version }) => [domain, Number(version)] as const),
  ),
);

const localFunction = named("function", () =>
  adapted(
    record<Proto<"Function"> & { defaults?: Deferred }>({
      name: ["name", text, "required"],
      domain: ["domain", text],
      overload: ["overload", text],
      ...NOTES,
      opsetImport: ["opsets", opsets],
      input: ["inputs", names],
      output: ["outputs", names, "required"],
      attribute: ["attributes", names],
      defaults: ["defaults", attributes.field],
      node: ["nodes", listOf(node)],
      valueInfo: ["valueInfo", listOf(value)],
    }),
    ({ defaults, ...proto }): Proto<"Function"> => ({ ...proto, attributeProto: attributes.read(defaults, {}) }),
    (proto, dataFile) => ({ ...proto, defaults: attributes.write(proto.attributeProto, {}, dataFile) }),
  ),
);

const document = record<Proto<"Model"> & { schema?: string; version?: number }>({
  schema: ["$schema", text],
  version: ["version", versionOf(VERSION), "required"],
  irVersion: ["irVersion", count],
  opsetImport: ["opsets", opsets, "required"],
  producerName: ["producerName", text],
  producerVersion: ["producerVersion", text],
  domain: ["domain", text],
  modelVersion: ["modelVersion", long],
  ...NOTES,
  graph: ["graph", graph, "required"],
  functions: ["functions", listOf(localFunction)],
});

/** No ONNX model starts as JSON does, or as a comment. */
export const isJson = (bytes: Uint8Array): boolean => /^\s*([{[]|\/[/*])/.test(fromUtf8(bytes.subarray(0, 4096)));

export function decodeJson(bytes: Uint8Array): Proto<"Model"> {
  const root = parseVersioned(bytes, TITLE, VERSION);
  const { schema: _, ...proto } = document.read(root);
  return { irVersion: DEFAULT_IR_VERSION, ...proto };
}

export function encodeJson(model: Model, dataFile: DataFileWriter): BytesOrWeight[] {
  return [toUtf8(`${printJson(document.write({ version: VERSION, ...exportModel(model) }, dataFile))}\n`)];
}

/** The text of schema/graph.schema.json. */
export const graphSchema = (): string => printSchema(document, TITLE);
