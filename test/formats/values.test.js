import fs from "node:fs";
import fc from "fast-check";
import { expect, test } from "vitest";
import { InputError, TgcError } from "../../src/errors.ts";
import { load } from "../../src/formats/load.ts";
import { readInputs } from "../../src/formats/values/inputs.ts";
import { readNpy, writeNpy } from "../../src/formats/values/npy.ts";
import { readNpz, writeNpz } from "../../src/formats/values/npz.ts";
import { writeOutputs } from "../../src/formats/values/outputs.ts";
import { nameInPb, readPb, writePb } from "../../src/formats/values/pb.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { tensors } from "../support/tensors.js";
import { bytesOf, fixture, hex, loadGraph, onnx, scratch } from "./files.js";

const plain = ({ dtype, shape, data }) => ({ dtype, shape, data: [...data] });
const ARRAYS = Object.entries(JSON.parse(fs.readFileSync(fixture("arrays/index.json"))));
const readArray = async (name) => readInputs(await load(fixture("arrays/model.onnx")), [fixture(`arrays/${name}`)]);

test.each(ARRAYS.filter(([, { y }]) => y?.values.length))(
  "%s gives the same input",
  async (name, { needs_cast_from }) => {
    const { feeds, notes } = await readArray(name);
    // The model computes 2x + 1.
    expect(plain(feeds.get("x"))).toEqual({ dtype: "float32", shape: [2, 3], data: [1, -2, 3, 40, 0, -600] });
    const casts = notes.filter((note) => note.includes("cast"));
    expect(casts).toEqual(needs_cast_from ? [`input "x" was cast from ${needs_cast_from} to float32`] : []);
  },
);

test.each(ARRAYS.filter(([, entry]) => entry.refusal && entry.must_mention !== "shape"))(
  "%s is refused",
  (name, entry) => expect(readArray(name)).rejects.toThrow(entry.must_mention),
);

test("npy is written as NumPy writes it", () => {
  const bytes = bytesOf(fixture("arrays/c_order.npy"));
  expect(hex(writeNpy(readNpy(bytes)))).toBe(hex(bytes));
});

test("tensors round-trip through npy, npz and pb", async () => {
  const dtypes = fc.constantFrom("float16", "float32", "float64", "int8", "uint16", "int32", "int64", "uint64", "bool");
  const strings = fc.array(fc.string({ unit: "grapheme" }).filter((text) => !text.endsWith("\0")));
  const any = fc.oneof(
    dtypes.chain((dtype) => tensors({ dtype })),
    strings.map((items) => Tensor.from(items, undefined, "string")),
  );
  await fc.assert(
    fc.asyncProperty(any, async (tensor) => {
      const archive = await readNpz(await writeNpz(new Map([["__proto__", tensor]])));
      const copies = [readNpy(writeNpy(tensor)), archive.get("__proto__")(), readPb(writePb("t", tensor))];
      for (const copy of copies) expect(plain(copy)).toEqual(plain(tensor));
    }),
  );
});

test.each(["inputs_and_outputs.npz", "compressed.npz"])("no flipped bit in %s changes an array", async (name) => {
  const original = bytesOf(fixture(`arrays/${name}`));
  const read = async (bytes) => {
    const array = (await readNpz(bytes)).get("x");
    // A bit of the array's name may have flipped, and the command then says that there is no such array.
    if (!array) throw new InputError("there is no array x");
    return plain(array());
  };
  const expected = await read(original);
  for (let at = 0; at < original.length; at++) {
    const damaged = Uint8Array.from(original, (byte, i) => (i === at ? byte ^ 4 : byte));
    const outcome = await read(damaged).catch((error) => error);
    if (!(outcome instanceof TgcError)) expect(outcome, `byte ${at}`).toEqual(expected);
  }
});

test("a damaged array is named, and spares the others in its archive", async () => {
  const [a, b] = [Tensor.from([1.5]), Tensor.from([2.5])];
  const bytes = await writeNpz(new Map(Object.entries({ a, b })));
  bytes[Buffer.from(bytes).indexOf(writeNpy(b)) + writeNpy(b).length - 1] ^= 1;
  const archive = await readNpz(bytes);
  expect(plain(archive.get("a")())).toEqual(plain(a));
  expect(archive.get("b")).toThrow(/array "b".*damaged/);
});

test("a type that NumPy lacks is widened", () => {
  expect(plain(readNpy(writeNpy(Tensor.from([1.5], [1], "bfloat16"))))).toEqual(plain(Tensor.from([1.5])));
});

test("sequences, optionals and maps round-trip as their type says", () => {
  const element = { kind: "tensor", dtype: "int64" };
  const sequence = { kind: "sequence", dtype: "int64", items: [Tensor.from([1n, 2n]), Tensor.scalar(3n)] };
  const map = { kind: "map", keys: Tensor.from(["a", "b"]), values: Tensor.from([0.5, 2]) };
  const cases = [
    [sequence, { kind: "sequence", element }],
    [
      { ...sequence, items: [] },
      { kind: "sequence", element },
    ],
    [{ kind: "optional" }, { kind: "optional", element }],
    [
      { kind: "optional", value: sequence },
      { kind: "optional", element: { kind: "sequence", element } },
    ],
    [{ ...map, keys: Tensor.from([-1n, 2n ** 60n]) }, { kind: "map" }],
    [
      { kind: "sequence", items: [map] },
      { kind: "sequence", element: { kind: "map" } },
    ],
  ];
  for (const [value, type] of cases) {
    const bytes = writePb("name", value, type);
    expect([nameInPb(bytes), readPb(bytes, type)]).toEqual(["name", value]);
  }
});

async function feed(tensor, dtype) {
  const path = scratch()("a.npy");
  fs.writeFileSync(path, writeNpy(tensor));
  const { feeds } = await readInputs(await loadGraph({ inputs: [{ name: "x", type: dtype }] }), [path]);
  return feeds.get("x").get();
}

test.each([
  [0.1, "float64", "float32", Math.fround(0.1)],
  [Number.NaN, "float64", "float16", Number.NaN],
  [-3, "float64", "int64", -3n],
  [1, "int64", "bool", 1],
])("%s as %s is cast to %s", async (value, from, to, result) =>
  expect(await feed(Tensor.scalar(value, from), to)).toBe(result),
);

test.each([
  [0.5, "float32", "int32"],
  [Number.NaN, "float32", "int64"],
  [1e6, "float32", "float16"],
  [2 ** 31, "int64", "int32"],
  [-1, "int8", "uint64"],
  [2, "uint8", "bool"],
  [2 ** 24 + 1, "int32", "float32"],
  [2n ** 53n + 1n, "int64", "float64"],
])("%s as %s is not cast to %s", (value, from, to) =>
  expect(feed(Tensor.scalar(value, from), to)).rejects.toThrow(`cannot hold ${value}`),
);

test("values find their inputs by name, else by position", async () => {
  const at = scratch();
  const model = await loadGraph({
    inputs: ["k", "a", "b=c"],
    initializers: [{ name: "k", type: "float32[]", data: 0 }],
  });
  const [one, two] = [Tensor.scalar(1), Tensor.scalar(2)];
  fs.mkdirSync(at("set"));
  const files = {
    "one.npy": writeNpy(one),
    "a.npy": writeNpy(two),
    "both.npz": await writeNpz(
      new Map([
        ["arr_1", two],
        ["arr_0", one],
      ]),
    ),
    "set/input_0.pb": writePb("", one),
    "set/input_1.pb": writePb("k", two),
  };
  for (const [name, bytes] of Object.entries(files)) fs.writeFileSync(at(name), bytes);
  const read = async (...specs) => {
    const { feeds } = await readInputs(model, specs);
    return Object.fromEntries([...feeds].map(([name, value]) => [name, value.get()]));
  };
  expect(await read(at("one.npy"), at("a.npy"))).toEqual({ a: 2, "b=c": 1 });
  expect(await read(`b=c=${at("a.npy")}`, at("one.npy"))).toEqual({ a: 1, "b=c": 2 });
  expect(await read(at("both.npz"))).toEqual({ a: 1, "b=c": 2 });
  expect(await read(at("set"))).toEqual({ a: 1, k: 2 });
  await expect(read(`z=${at("a.npy")}`)).rejects.toThrow('no input "z"');
  await expect(read(at("a.npy"), at("a.npy"))).rejects.toThrow("given twice");
  await expect(read(at("both.npz"), at("one.npy"))).rejects.toThrow("no input is left");
  await expect(read(at())).rejects.toThrow("has no input_0.pb");
});

test("outputs are written in the model's order, or under their names", async () => {
  const at = scratch();
  const model = await loadGraph({ inputs: ["a", "b"], outputs: ["b", "a"] });
  const outputs = new Map([
    ["a", Tensor.from([1n])],
    ["b", Tensor.from([2, 3])],
  ]);
  await writeOutputs(`${at("new/out")}/`, model, outputs);
  const first = onnx.TensorProto.decode(bytesOf(at("new/out/output_0.pb")));
  expect([first.name, first.dataType, first.dims.map(Number), hex(first.rawData)]).toEqual([
    "b",
    1,
    [2],
    "0000004000004040",
  ]);
  await writeOutputs(at("y.npz"), model, outputs);
  expect((await readNpz(bytesOf(at("y.npz")))).get("a")().get()).toBe(1n);
  await expect(writeOutputs(at("y.npy"), model, outputs)).rejects.toThrow("has 2 outputs");
  await expect(writeOutputs(at("y.csv"), model, outputs)).rejects.toThrow("cannot tell what format");
});
