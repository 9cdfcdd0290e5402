import fs from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { load } from "../../src/formats/load.ts";
import { toOnnx } from "../../src/formats/save.ts";
import { byteLengthOf, DTYPES } from "../../src/tensor/dtype.ts";
import { sizeOf } from "../../src/tensor/shape.ts";
import { shapes } from "../support/tensors.js";
import { bytesOf, fixture, hex, onnx, onnxOf, readBack, scratch, throughJson, utf8, valuesOf } from "./files.js";

const MODELS = fs
  .readdirSync(fixture(""), { recursive: true })
  .filter((path) => path.endsWith("model.onnx") && !path.includes("external_data"));

test.each(MODELS)("%s keeps every byte, directly and through JSON", async (path) => {
  const model = await load(fixture(path));
  model.checkEdges();
  const original = hex(bytesOf(fixture(path)));
  expect(hex(toOnnx(model)) === original).toBe(true);
  expect(hex(toOnnx(await throughJson(model))) === original).toBe(true);
});

async function expectKept(bytes, at) {
  const model = await load(bytes);
  expect(readBack(toOnnx(model))).toEqual(readBack(bytes));
  expect(hex(toOnnx(await throughJson(model, at)))).toBe(hex(toOnnx(model)));
}

test("any bits of any element type survive", async () => {
  const at = scratch();
  const dtypes = Object.keys(DTYPES).filter((dtype) => dtype !== "string");
  const tensors = fc.tuple(fc.constantFrom(...dtypes), shapes({ maxRank: 2 })).chain(([dtype, dims]) => {
    const length = byteLengthOf(dtype, sizeOf(dims));
    const rawData = fc.uint8Array({ minLength: length, maxLength: length });
    return fc.record({ dims: fc.constant(dims), dataType: fc.constant(DTYPES[dtype].code), rawData });
  });
  await fc.assert(
    fc.asyncProperty(tensors, (tensor) => expectKept(onnxOf({ initializer: [{ name: "w", ...tensor }] }), at)),
  );
});

test("any attribute, name and axis name survives", async () => {
  const at = scratch();
  const text = fc.oneof(
    fc.string({ unit: "grapheme", minLength: 1 }),
    fc.constantFrom("__proto__", "1", "a`b", "?", "\ufeff"),
  );
  const long = fc.bigInt({ min: -(2n ** 63n), max: 2n ** 63n - 1n }).map(String);
  const attributes = fc.oneof(
    fc.float().map((f) => ({ type: 1, f })),
    long.map((i) => ({ type: 2, i })),
    fc.uint8Array().map((s) => ({ type: 3, s })),
    fc.array(fc.float()).map((floats) => ({ type: 6, floats })),
    fc.array(long).map((ints) => ({ type: 7, ints })),
    fc.array(fc.oneof(text.map(utf8), fc.uint8Array())).map((strings) => ({ type: 8, strings })),
  );
  await fc.assert(
    fc.asyncProperty(text, attributes, fc.constantFrom("Unheard", "Transpose"), (name, attribute, opType) => {
      const type = { tensorType: { elemType: 1, shape: { dim: [{ dimParam: name }, {}, { dimValue: -1 }] } } };
      const attributeList = [name, "perm"].map((key) => ({ name: key, ...attribute }));
      const node = [{ name, opType, output: [name], attribute: attributeList }];
      return expectKept(
        onnxOf({ node, output: [{ name, type }] }, { metadataProps: [{ key: name, value: name }] }),
        at,
      );
    }),
  );
});

test("typed fields give their values, and stay typed", async () => {
  const cases = [
    [{ dataType: 3, int32Data: [-128, 127] }, [-128, 127]],
    [{ dataType: 10, int32Data: [0x3c00, 0x8000] }, [1, -0]],
    [{ dataType: 22, int32Data: [0x7f] }, [-1, 7]],
    [{ dataType: 7, int64Data: ["9007199254740993", "-1"] }, [9007199254740993n, -1n]],
    [{ dataType: 12, uint64Data: [4294967295, 0] }, [4294967295, 0]],
    [{ dataType: 13, uint64Data: ["18446744073709551615", 0] }, [2n ** 64n - 1n, 0n]],
    [{ dataType: 1, floatData: [Number.NaN, Number.NEGATIVE_INFINITY] }, [Number.NaN, Number.NEGATIVE_INFINITY]],
    [{ dataType: 11, doubleData: [0.1, -0] }, [0.1, -0]],
    [{ dataType: 8, stringData: [utf8("é"), Uint8Array.of(0xff)] }, ["é", "\ufffd"]],
  ];
  for (const [tensor, values] of cases) {
    const bytes = onnxOf({ initializer: [{ name: "w", dims: [2], ...tensor }] });
    expect(valuesOf(await load(bytes), "w")).toEqual(values);
    await expectKept(bytes);
  }
});

test("functions, defaults of inputs, denotations and stray declarations survive", async () => {
  const type = { denotation: "IMAGE", tensorType: { elemType: 1, shape: { dim: [{ dimValue: 1, denotation: "N" }] } } };
  const leaky = {
    opType: "LeakyRelu",
    input: ["a"],
    output: ["b"],
    attribute: [{ name: "alpha", type: 1, refAttrName: "k" }],
  };
  const functions = [
    {
      name: "F",
      domain: "local",
      input: ["a"],
      output: ["b"],
      attribute: ["k"],
      node: [leaky],
      opsetImport: [{ domain: "", version: 16 }],
    },
  ];
  const graph = {
    docString: "about",
    input: [{ name: "x", type, docString: "" }],
    initializer: [{ name: "x", dims: [1], dataType: 1, floatData: [2] }],
    node: [{ opType: "F", domain: "local", input: ["x"], output: ["y"] }],
    output: [{ name: "y", type: { sequenceType: { elemType: { mapType: { keyType: 7, valueType: type } } } } }],
    valueInfo: [
      { name: "gone", type },
      { name: "y", type: { tensorType: { elemType: 99 } } },
    ],
    quantizationAnnotation: [{ tensorName: "x" }],
  };
  const metadataProps = [
    { key: "k", value: "1" },
    { key: "k", value: "2" },
  ];
  const bytes = onnxOf(graph, { functions, metadataProps, modelVersion: "9007199254740993" });
  await expectKept(bytes);
  expect((await load(bytes)).functions[0].body.nodes[1].op.version).toBe(16);
});

test("unknown fields survive in every message that can carry notes", async () => {
  const {
    ModelProto,
    GraphProto,
    NodeProto,
    AttributeProto,
    TensorProto,
    ValueInfoProto,
    TypeProto,
    TensorShapeProto,
  } = onnx;
  const types = [ModelProto, GraphProto, NodeProto, AttributeProto, TensorProto, ValueInfoProto, TypeProto];
  types.push(TypeProto.Tensor, TensorShapeProto, TensorShapeProto.Dimension, onnx.StringStringEntryProto);
  const encoders = types.map(({ encode }) => encode);
  for (const [i, type] of types.entries()) {
    type.encode = (message, writer) =>
      encoders[i](message, writer)
        .uint32((900 << 3) | 2)
        .string(`future-${i}.`);
  }
  const graph = {
    input: [{ name: "x", type: { tensorType: { elemType: 1, shape: { dim: [{ dimValue: 1 }] } } } }],
    initializer: [{ name: "w", dataType: 1, floatData: [1] }],
    node: [{ opType: "Elu", input: ["x"], output: ["y"], attribute: [{ name: "alpha", type: 1, f: 2 }] }],
  };
  const bytes = onnxOf(graph, { metadataProps: [{ key: "k", value: "v" }] });
  for (const [i, type] of types.entries()) type.encode = encoders[i];
  const saved = Buffer.from(toOnnx(await throughJson(await load(bytes))));
  expect(types.filter((_, i) => !saved.includes(`future-${i}.`))).toEqual([]);
  expect(readBack(saved)).toEqual(readBack(bytes));
});
