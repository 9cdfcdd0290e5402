import { readdirSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { parsePairs } from "../../bin/name-pairs.ts";
import { exportModel } from "../../src/formats/onnx/export.ts";
import { InputError, load, Model, op, rename, save, Tensor, toOnnx, withWeights } from "../../src/index.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { DIGITS, refusal, scratch, tgcJson } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { fromJson } from "../support/json-models.js";
import { reloaded, run, wave } from "../support/saved-models.js";

const namesOf = (ports) => ports.map(({ name }) => name);
const axesOf = ({ type }) => type.shape.map(({ value }) => value);

describe("rename", () => {
  const branch = (type) => ({ nodes: [{ op: type, inputs: ["a", "inner"], outputs: ["deep"] }], outputs: ["deep"] });
  const sample = () =>
    fromJson({
      opsets: { "": 17 },
      graph: {
        inputs: [
          { name: "a", type: "float32[n, past]" },
          { name: "b", type: "float32[n, ?]" },
          { name: "c", type: "bool[]" },
        ],
        nodes: [
          { op: "Neg", inputs: ["b"], outputs: ["inner"] },
          {
            op: "If",
            inputs: ["c"],
            outputs: ["y"],
            attributes: { then_branch: branch("Sub"), else_branch: branch("Div") },
          },
        ],
        valueInfo: [{ name: "inner", type: "float32[n, unk1]" }],
        outputs: [
          { name: "y", type: "float32[`n rows`, `floor(past/2) + past_n + n`]" },
          { name: "a", type: "float32[n, past]" },
        ],
      },
    });
  const [A, B, C] = [wave(2, 3), Tensor.from([1, 2], [2, 1]), Tensor.scalar(1, "bool")];

  test.each([[{ a: "b", b: "a" }], [{ a: "inner", y: "deep" }], [{ a: "y", y: "a=1", b: "deep" }]])(
    "%j changes no value, and an output that is an input stays one",
    async (names) => {
      const model = await sample();
      const before = toOnnx(model);
      const result = await reloaded(rename(model, names));
      const to = (name) => names[name] ?? name;
      expect([namesOf(result.inputs), namesOf(result.outputs)]).toEqual([["a", "b", "c"].map(to), ["y", "a"].map(to)]);
      const expected = await run(model, { a: A, b: B, c: C });
      const actual = await run(result, { [to("a")]: A, [to("b")]: B, c: C });
      for (const name of ["y", "a"]) assertClose(actual[to(name)], expected[name]);
      expect(result.nodes).toHaveLength(model.nodes.length);
      expect(toOnnx(model)).toEqual(before);
    },
  );

  test("reaches axes in formulas and in value_info, but not in free text", async () => {
    const result = await reloaded(rename(await sample(), { n: "past", past: "my cache", b_1: "unk1" }));
    expect(result.inputs.slice(0, 2).map(axesOf)).toEqual([
      ["past", "my cache"],
      ["past", "unk1"],
    ]);
    expect(axesOf(result.outputs[0])).toEqual(["n rows", "floor(`my cache`/2) + past_n + past"]);
    expect(axesOf(result.outlet(result.findOutlet("inner")).declared)).toEqual(["past", "unk1_1"]);
  });

  test.each([
    [{ a: "b" }, '"a" and "b" would both be named "b"'],
    [{ psat: "p" }, 'no input, output or axis named "psat"; did you mean "past"?'],
    [{ inner: "p" }, "that is an inner tensor"],
    [{ n: "1" }, "use --set"],
    [{ a: "" }, "must be some text"],
  ])("refuses %j", async (names, message) => {
    const model = await sample();
    expect(() => rename(model, names)).toThrow(InputError);
    expect(() => rename(model, names)).toThrow(message);
  });
});

test("a pair splits where the model's names say", () => {
  const syntax = { option: "--rename", form: "OLD=NEW", left: new Set(["a", "a=b", "x,y"]) };
  expect(parsePairs("a=b=c", syntax)).toEqual([["a=b", "c"]]);
  expect(parsePairs("a=c=d", syntax)).toEqual([["a", "c=d"]]);
  expect(parsePairs("a=c,x,y=z,w", syntax)).toEqual([
    ["a", "c"],
    ["x,y", "z,w"],
  ]);
  for (const text of ["a", "a=", "=b"]) expect(() => parsePairs(text, syntax)).toThrow("write OLD=NEW");
});

describe("withWeights", () => {
  test("splits and embeds in place, and loses nothing", async () => {
    const path = join(scratch(), "m.onnx");
    const original = await load(DIGITS);
    expect((await save(withWeights(original, "external"), path)).files).toEqual([path, `${path}.data`]);
    const saved = await save(withWeights(await load(path), "embedded"), path);
    expect([saved.files, saved.unneeded]).toEqual([[path], [`${path}.data`]]);
    expect(toOnnx(await load(path))).toEqual(toOnnx(original));
    expect(exportModel(original).graph.initializer.some(({ contents }) => contents.storage === "external")).toBe(false);
  });

  test("refuses to embed over 2 GB, without reading a weight", () => {
    const model = new Model();
    const huge = Weight.ofRecipe("float32", [2 ** 28], () => expect.unreachable());
    const terms = ["a", "b"].map((name) => model.addConstant(name, huge));
    model.addOutput("y", model.addNode("y", op("Add"), terms).output());
    expect(() => withWeights(model, "embedded")).toThrow("limited to 2 GB");
    expect(() => withWeights(model, "extrenal")).toThrow('did you mean "external"?');
  });
});

test("the command combines its edits, and writes nothing after a refusal", async () => {
  const folder = scratch();
  const path = join(folder, "m.onnx");
  expect(refusal("convert", DIGITS, "-o", path, "--rename", "imgae=x")).toContain('did you mean "image"?');
  expect(readdirSync(folder)).toEqual([]);
  const edits = ["--opset", "11", "--rename", "image=x,probabilities=p", "--weights", "external"];
  expect(tgcJson("convert", DIGITS, "-o", path, ...edits).output.dataFiles).toEqual([`${path}.data`]);
  const [original, result] = [await load(DIGITS), await load(path)];
  expect(result.opsets.get("")).toBe(11);
  const image = wave(2, 8, 8);
  assertClose((await run(result, { x: image })).p, (await run(original, { image })).probabilities);
});
