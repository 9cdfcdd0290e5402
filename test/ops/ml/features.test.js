import { expect, test } from "vitest";
import { readPb, writePb } from "../../../src/formats/values/pb.ts";
import { typeOfFact } from "../../../src/graph/declared.ts";
import { Fact } from "../../../src/graph/fact.ts";
import { interpret } from "../../../src/interpreter/interpreter.ts";
import { formatValues } from "../../../src/report/values.ts";
import { buildModel, runOp } from "../../support/graphs.js";
import { counting, describeOutputs, ints, listOf, outputFacts, tensor } from "../literals.js";
import { mlOpset, runMl } from "./run.js";

const NAN = Number.NaN;
const words = (text) => tensor([...text]);

test.each(
  [
    ["Scaler", [counting(2, 2)], { offset: [1, 2], scale: [2, 3] }, "[[-2,-3],[2,3]]"],
    ["Scaler", [ints([1, 2])], { scale: [0.5] }, "[0.5,1]"],
    [
      "Imputer",
      [
        tensor([
          [NAN, 0],
          [1, NAN],
        ]),
      ],
      { imputed_value_floats: [7, 8], replaced_value_float: NAN },
      "[[7,0],[1,8]]",
    ],
    ["Imputer", [tensor([0, -1], "int32")], { imputed_value_int64s: [7], replaced_value_int64: -1 }, "[0,7]"],
    [
      "Normalizer",
      [
        tensor([
          [-4, 2],
          [0, 0],
        ]),
      ],
      {},
      "[[-2,1],[0,0]]",
    ],
    ["Normalizer", [ints([-3, 1])], { norm: "L1" }, "[-0.75,0.25]"],
    ["Normalizer", [tensor([[-3, 4]])], { norm: "L2" }, "[[-0.6,0.8]]"],
    ["Binarizer", [ints([-1, 0, 1])], { threshold: -0.5 }, "[0,1,1]"],
    ["ArrayFeatureExtractor", [counting(2, 3), ints([[2], [0]])], {}, "[[2,0],[5,3]]"],
    ["ArrayFeatureExtractor", [words("abc"), ints(1)], {}, '[["b"]]'],
    ["FeatureVectorizer", [counting(2, 2), ints([[7], [8]])], { inputdimensions: [1, 2] }, "[[0,7,0],[2,8,0]]"],
    ["OneHotEncoder", [tensor([2.5, 0, NAN])], { cats_int64s: [0, 2] }, "[[0,1],[1,0],[0,0]]"],
    ["CategoryMapper", [ints([4, 5])], { cats_int64s: [4], cats_strings: ["a"] }, '["a","_Unused"]'],
    ["LabelEncoder", [words("abz")], { classes_strings: ["b", "a"] }, "[1,0,-1]", 1],
    [
      "LabelEncoder",
      [tensor([NAN, 1, 2])],
      { keys_floats: [1, NAN, 1], values_int64s: [4, 5, 6], default_int64: 9 },
      "[5,6,9]",
      2,
    ],
    [
      "LabelEncoder",
      [words("az")],
      { keys_strings: ["a"], values_tensor: tensor([3], "int16"), default_tensor: tensor([8], "int16") },
      "[3,8]",
      4,
    ],
    [
      "LabelEncoder",
      [ints([2n ** 60n, 2n ** 60n + 1n])],
      { keys_int64s: [2n ** 60n + 1n], values_floats: [1] },
      "[0,1]",
    ],
  ].map(([type, inputs, parameters, expected, version]) => ({ type, inputs, parameters, expected, version })),
)("$type gives $expected", ({ type, inputs, parameters, expected, version }) => {
  expect(runMl(type, inputs, parameters, version)).toBe(expected);
});

test.each([
  ["Scaler", [counting(1, 3)], { scale: [1, 2] }, "2 values for 3 features"],
  ["ArrayFeatureExtractor", [counting(1, 3), ints([3])], {}, "index 3 is out of range"],
  ["OneHotEncoder", [words("z")], { cats_strings: ["a"], zeros: 0 }, '"z" is not among its categories'],
  ["LabelEncoder", [words("a")], { keys_int64s: [1], values_int64s: [1] }, "its keys are int64"],
  ["ZipMap", [counting(1, 3)], { classlabels_int64s: [1] }, "1 labels for 3 scores"],
])("%s refuses what does not fit", (type, inputs, parameters, message) => {
  expect(() => runOp(`ai.onnx.ml.${type}`, inputs, parameters, mlOpset())).toThrow(message);
});

test("ZipMap's maps print, and survive a .pb file", () => {
  const zip = (g, { x }) => g.op("ai.onnx.ml.ZipMap", [x], { classlabels_strings: ["no", "yes"] });
  const model = buildModel({ x: ["n", 2] }, zip, mlOpset());
  expect(describeOutputs(model)).toEqual(["sequence(map(string, float32[]))"]);
  const [maps] = interpret(model, [counting(2, 2)]);
  const read = readPb(writePb("y", maps), typeOfFact(outputFacts(model)[0]));
  expect(formatValues(new Map([["y", read]]), { bold: String })).toMatch(/"no": 0, "yes": 1\n.*\n *"no": 2, "yes": 3$/);
});

test.each([
  ["DictVectorizer", [5, 6], { int64_vocabulary: [0, 1, 2] }, [0, 6, 0]],
  ["CastMap", ["5", "6"], { cast_to: "TO_INT64" }, [6, 5]],
  ["CastMap", [5, 6], { map_form: "SPARSE", max_map: 4 }, [0, 6, 0, 5]],
])("%s of a map of %j with %j", (type, values, parameters, expected) => {
  const map = { kind: "map", keys: ints([3, 1]), values: tensor(values) };
  const model = buildModel({ x: Fact.of(map) }, (g, { x }) => g.op(`ai.onnx.ml.${type}`, [x], parameters), mlOpset());
  expect(listOf(interpret(model, [map])[0])).toEqual([expected]);
});
