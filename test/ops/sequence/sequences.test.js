import { describe, expect, test } from "vitest";
import { Fact } from "../../../src/graph/fact.ts";
import { buildModel, runOp } from "../../support/graphs.js";
import { body, runChecked } from "../control/bodies.js";
import { counting, describeOutputs, inferred, ints, listOf, outputFacts, runAsText } from "../literals.js";

const POSITION = Fact.tensor("int64", []);

/** Runs `build` on the sequence [[0], [0, 1]], and gives its output as JSON. */
function onPair(build) {
  const model = buildModel({ a: ["n"], b: ["m"] }, (g, { a, b }) => build(g, g.op("SequenceConstruct", [a, b]), a));
  return JSON.stringify(listOf(runChecked(model, [counting(1), counting(2)])[0]));
}

describe("editing and reading", () => {
  const seven = (g) => g.op("Constant", [], { value_floats: [7] });

  test.each([
    [(g, list) => g.op("SequenceInsert", [list, seven(g)]), "[[0],[0,1],[7]]"],
    [(g, list) => g.op("SequenceInsert", [list, seven(g), -1]), "[[0],[7],[0,1]]"],
    [(g, list) => g.op("SequenceErase", [list]), "[[0]]"],
    [(g, list) => g.op("SequenceErase", [list, -2]), "[[0,1]]"],
    [(g, list) => g.op("SequenceAt", [list, -1]), "[0,1]"],
    [(g, list) => g.op("SequenceLength", [list]), "2"],
    [(g, list) => g.op("ConcatFromSequence", [list], { axis: -1 }), "[0,0,1]"],
  ])("case %#", (build, expected) => {
    expect(onPair(build)).toBe(expected);
  });

  test.each([
    [(g, list) => g.op("SequenceAt", [list, 2]), "position 2 is out of range for 2 items"],
    [(g, list) => g.op("SequenceInsert", [list, ints([1])]), "holds float32, but the tensor is int64"],
    [(g, list) => g.op("ConcatFromSequence", [list], { axis: 0, new_axis: 1 }), "1 meets 2"],
    [(g) => g.op("SequenceErase", [g.op("SequenceEmpty", [])]), "out of range for 0 items"],
    [(g) => g.op("ConcatFromSequence", [g.op("SequenceEmpty", [])], { axis: 0 }), "the sequence is empty"],
  ])("refuses case %#", (build, message) => {
    expect(() => onPair(build)).toThrow(message);
  });

  test("an item at an unknown position has what all have in common", () => {
    const build = (g, { a, b, at }) => {
      const list = g.op("SequenceConstruct", [a, b]);
      return [g.op("SequenceAt", [list, 1]), g.op("SequenceAt", [list, at])];
    };
    expect(inferred({ a: ["n", 2], b: ["n", 3], at: POSITION }, build)).toEqual(["float32[n, 3]", "float32[n, #]"]);
  });
});

describe("SplitToSequence", () => {
  test.each([
    [undefined, { keepdims: 0 }, "[0,1,2]"],
    [undefined, {}, "[[0],[1],[2]]"],
    [ints(2), {}, "[[0,1],[2]]"],
    [ints(1), { keepdims: 0 }, "[0,1,2]"],
    [ints([0, 3]), { axis: -1 }, "[[],[0,1,2]]"],
  ])("case %#", (split, parameters, expected) => {
    expect(runAsText("SplitToSequence", [counting(3), split], parameters)).toBe(expected);
  });

  test("the last piece of a dynamic axis may be shorter", () => {
    const model = buildModel({ x: ["n", 2] }, (g, { x }) => {
      const [rows, pairs] = [g.op("SplitToSequence", [x]), g.op("SplitToSequence", [x, 2])];
      return [g.op("SequenceAt", [rows, 0]), g.op("SequenceAt", [pairs, 0]), g.op("SequenceAt", [pairs, -1])];
    });
    expect(describeOutputs(model)).toEqual(["float32[1, 2]", "float32[#, 2]", "float32[#, 2]"]);
    expect(runChecked(model, [counting(3, 2)]).map(({ shape }) => shape[0])).toEqual([1, 2, 1]);
  });

  test("refuses a size of 0", () => {
    expect(() => runOp("SplitToSequence", [counting(3), ints(0)])).toThrow("split must be positive");
  });
});

describe("SequenceMap", () => {
  const joining = () => ({ body: body(2, (g, parts) => g.op("Concat", parts, { axis: 0 })) });

  test("takes sequences item by item, and tensors whole", () => {
    expect(onPair((g, list) => g.op("SequenceMap", [list, list], joining()))).toBe("[[0,0],[0,1,0,1]]");
    expect(onPair((g, list, a) => g.op("SequenceMap", [list, a], joining()))).toBe("[[0,0],[0,1,0]]");
  });

  test("gives an empty sequence its type", () => {
    const model = buildModel({}, (g) => {
      return g.op("SequenceMap", [g.op("SequenceEmpty", [])], { body: body(1, (h, x) => h.op("Shape", x)) });
    });
    expect(runChecked(model, [])).toEqual([{ kind: "sequence", dtype: "int64", items: [] }]);
  });

  test("refuses sequences of different lengths", () => {
    const build = (g, list) => g.op("SequenceMap", [list, g.op("SequenceErase", [list])], joining());
    expect(() => onPair(build)).toThrow("differ in length: 2 meets 1");
  });
});

describe("optionals", () => {
  const empty = (g) => g.op("Optional", [], { type: { kind: "tensor", dtype: "float32" } });

  test("a full one gives its value back", () => {
    expect(onPair((g, list) => g.op("OptionalGetElement", [g.op("Optional", [list])]))).toBe("[[0],[0,1]]");
  });

  test("whether there is a value is known to analysis", () => {
    const model = buildModel({ x: [1] }, (g, { x }) =>
      [g.op("Optional", [x]), empty(g), x, undefined].map((input) => g.op("OptionalHasElement", [input])),
    );
    expect(outputFacts(model).flatMap(Fact.valuesOf)).toEqual([1, 0, 1, 0]);
    expect(runChecked(model, [counting(1)]).map(listOf)).toEqual([1, 0, 1, 0]);
  });

  test("an empty one has nothing to get", () => {
    expect(() => onPair((g) => g.op("OptionalGetElement", [empty(g)]))).toThrow("the optional is empty");
  });
});

describe("a sequence too long for its items to have facts in a run", () => {
  /** Runs `build` on the rows of a 40 by 2 matrix. */
  function onRows(build) {
    const model = buildModel({ x: ["n", 2] }, (g, { x }) => build(g, g.op("SplitToSequence", [x]), x));
    return runChecked(model, [counting(40, 2)]);
  }

  test("is edited without changing what it was made from", () => {
    const [longer, shorter, rows] = onRows((g, list, x) => {
      const more = g.op("SequenceInsert", [list, x, 1]);
      return [more, g.op("SequenceErase", [more, 0]), list];
    });
    const firstTwo = ({ items }) => [items.length, ...items.slice(0, 2).map(({ size }) => size)];
    expect([longer, shorter, rows].map(firstTwo)).toEqual([
      [41, 2, 80],
      [40, 80, 2],
      [40, 2, 2],
    ]);
  });

  test("has its positions and shapes checked", () => {
    expect(() => onRows((g, list) => g.op("SequenceAt", [list, 40]))).toThrow("position 40 is out of range for 40");
    const withColumn = (g, list, x) => g.op("SequenceInsert", [list, g.op("Transpose", [x])]);
    const joined = (g, list, x) => g.op("ConcatFromSequence", [withColumn(g, list, x)], { axis: 0 });
    expect(() => onRows(joined)).toThrow("2 meets 40 in part 40");
  });

  test("is mapped whole", () => {
    const negate = body(1, (g, [row]) => [g.op("Neg", [row])]);
    const [{ items }] = onRows((g, list) => g.op("SequenceMap", [list], { body: negate }));
    expect([items.length, listOf(items[39])]).toEqual([40, [[-78, -79]]]);
  });
});
