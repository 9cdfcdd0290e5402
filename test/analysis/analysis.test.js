import { describe, expect, test } from "vitest";
import { setSymbols } from "../../src/analysis/index.ts";
import { InputError, InvalidModelError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import { bodiesOf } from "../../src/graph/op.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { buildModel } from "../support/graphs.js";
import { CONDITION, localFunction, localOp, put, putIf, rawModel } from "../support/nesting.js";

const factAt = (model, name) => Fact.format(model.fact(model.findOutlet(name)));
const declared = (...dims) => ({ type: { kind: "tensor", dtype: "float32", shape: dims.map((value) => ({ value })) } });

test("sizes are followed through Shape, Gather and Concat into a Reshape", () => {
  const model = buildModel({ x: ["batch", "seq", 6] }, (g, { x }) => {
    const lead = g.op("Gather", [g.op("Shape", [x]), [0, 1]]);
    return g.op("Reshape", [x, g.op("Concat", [lead, [2, -1]], { axis: 0 })]);
  });
  expect(factAt(model.analyse(), "y0")).toBe("float32[batch, seq, 2, 3]");
});

describe("a contradiction", () => {
  test("names the node and both sides", () => {
    const model = rawModel({ left: ["n", 3], right: [4] }, (m, a, b) => put(m, "sum", "Add", a, b));
    expect(() => model.analyse()).toThrow(InvalidModelError);
    expect(() => model.analyse()).toThrow(
      /node "sum" \(Add\).*3 meets 4\n.*left: float32\[n, 3\].*right: float32\[4\]/,
    );
  });

  test("with a stated fact names both", () => {
    const model = rawModel({ x: [3] }, (m, x) => put(m, "neg", "Neg", x));
    model.setFact(model.findOutlet("neg"), Fact.tensor("float32", [4]));
    expect(() => model.analyse()).toThrow('node "neg" (Neg): its output is float32[3], but has to be float32[4]');
  });

  test("in one branch only rules that branch out", () => {
    const [add, first] = [(body, a, b) => put(body, "sum", "Add", a, b), (_, a) => a];
    const model = rawModel({ c: CONDITION, a: [3], b: [4] }, (m, c, a, b) => putIf(m, c, [a, b], add, first));
    expect(factAt(model.analyse(), "y0")).toBe("float32[3]");
    expect(bodiesOf(model.findNode("if").op)[0].contradiction).toMatch("3 meets 4");
  });
});

describe("an opaque op", () => {
  const build = () => rawModel({ x: ["n", 3] }, (m, x) => put(m, "neg", "Neg", put(m, "odd", localOp("Mystery"), x)));

  test("leaves its outlets and those after it unknown", () => {
    const model = build().analyse();
    expect(model.unknownOutlets().map((outlet) => model.outlet(outlet).name)).toEqual(["odd", "neg"]);
    expect(model.findNode("odd").unsupported).toMatch("does not know");
  });

  test("is the only place where a stored shape is believed", () => {
    const model = build();
    model.outlet(model.findOutlet("odd")).declared = declared("n", 7, "other");
    model.outlet(model.findOutlet("neg")).declared = declared(1, 1);
    expect(factAt(model.analyse(), "neg")).toBe("float32[n, 7, ?]");
  });
});

describe("a function", () => {
  const calling = (functions, ...ops) =>
    rawModel({ x: ["n", 3, 4] }, (m, x) => ops.map((op) => put(m, "call", op, x)), { functions });

  test("has the facts of each call's own attributes", () => {
    const attributes = new Map([["axis", { kind: "reference", value: { name: "at" } }]]);
    const flat = localFunction("Flat", (m, p) => put(m, "flat", { ...makeOp("Flatten", {}, 21), attributes }, p), {
      attributes: { at: { kind: "int", value: 2 } },
    });
    const model = calling([flat], localOp("Flat"), localOp("Flat", { at: { kind: "int", value: 1 } })).analyse();
    expect([factAt(model, "y0"), factAt(model, "y1")]).toEqual(["float32[3*n, 4]", "float32[n, 12]"]);
  });

  test("that contradicts its inputs names the inner node and the call", () => {
    const bad = localFunction("Bad", (m, p) => put(m, "flip", makeOp("Transpose", { perm: [1, 0] }, 21), p));
    expect(() => calling([bad], localOp("Bad")).analyse()).toThrow(/node "flip".*inside node "call"/s);
  });

  test("may not be recursive", () => {
    const functions = ["AB", "BA"].map(([name, next]) => localFunction(name, (m, p) => put(m, "", localOp(next), p)));
    expect(() => calling(functions, localOp("A")).analyse()).toThrow('"A" calls "B" calls "A"');
  });
});

describe("setting symbols", () => {
  function build() {
    const model = rawModel({ x: undefined, y: ["batch", 1] }, (m, x, y) => put(m, "sum", "Add", x, y));
    model.inputs = [{ ...model.inputs[0], ...declared("batch", -1) }, model.inputs[1]];
    model.outputs = [{ ...model.outputs[0], ...declared("batch", "width") }];
    return model;
  }
  const axes = (ports) => ports.map(({ type }) => type.shape.map(({ value }) => value));

  test("fixes facts and declared types, and leaves other axes as they were written", () => {
    const model = build();
    setSymbols(model, new Map([["batch", 0]]));
    expect(axes([...model.inputs, ...model.outputs]).join(" ")).toBe("0,-1 0,1 0,width");
    expect(factAt(model.analyse(), "y0")).toBe("float32[0, x_1]");
  });

  test("reaches a nameless axis by the name that analysis gives it", () => {
    const model = build();
    setSymbols(model, new Map([["x_1", 5]]));
    expect(factAt(model.analyse(), "y0")).toBe("float32[batch, 5]");
  });

  test("refuses an unknown symbol, and a size that is none", () => {
    expect(() => setSymbols(build(), new Map([["Batch", 1]]))).toThrow('no symbol "Batch"; they have "batch", "x_1"');
    for (const size of [-1, 1.5]) expect(() => setSymbols(build(), new Map([["batch", size]]))).toThrow(InputError);
  });
});
