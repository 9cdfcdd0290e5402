import { describe, expect, test } from "vitest";
import { Fact } from "../../src/graph/fact.ts";
import { InletId, OutletId } from "../../src/graph/ids.ts";
import { bodiesOf } from "../../src/graph/op.ts";
import { load, Model, toOnnx } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { makeOp } from "../../src/ops/spell.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { CONDITION, localOp, put, putIf, rawModel } from "../support/nesting.js";

/** y0 = neg(x) + abs(neg(x)), beside a dead Relu. */
const diamond = () =>
  rawModel({ x: ["n", 3] }, (m, x) => {
    put(m, "dead", "Relu", x);
    const neg = put(m, "neg", "Neg", x);
    return put(m, "sum", "Add", neg, put(m, "abs", "Abs", neg));
  });

const names = (items) => items.map(({ name }) => name);
const readers = (model, name) =>
  model
    .outlet(model.findOutlet(name))
    .successors.map(({ node, slot }) => `${model.node(node).name}/${slot}`)
    .sort();

describe("edges", () => {
  test("a new node is a successor of what it reads", () => {
    expect(readers(diamond(), "neg")).toEqual(["abs/0", "sum/0"]);
  });

  test("rewiring an inlet unhooks the old edge", () => {
    const model = diamond();
    model.addEdge(model.findOutlet("x"), InletId.of(model.findNode("sum").id, 0));
    expect(readers(model, "neg")).toEqual(["abs/0"]);
    expect(readers(model, "x")).toEqual(["dead/0", "neg/0", "sum/0"]);
    model.checkEdges();
  });

  test("a slot cannot be skipped, but can be marked as omitted", () => {
    const model = diamond();
    const x = model.findOutlet("x");
    const clip = model.addNode("clip", makeOp("Clip"), [x]);
    expect(() => model.addEdge(x, InletId.of(clip.id, 2))).toThrow(/slot 2 of node "clip".* before slot 1/);
    model.addEdge(undefined, InletId.of(clip.id, 1));
    model.addEdge(x, InletId.of(clip.id, 2));
    expect(clip.inputs).toEqual([x, undefined, x]);
    model.checkEdges();
  });

  test("an edge from nowhere is refused, and changes nothing", () => {
    const model = diamond();
    const sum = model.findNode("sum");
    expect(() => model.addEdge(OutletId.of(99), InletId.of(sum.id))).toThrow("no node 99");
    expect(() => model.addEdge(OutletId.of(0, 1), InletId.of(sum.id))).toThrow("no output 1");
    expect(readers(model, "neg")).toEqual(["abs/0", "sum/0"]);
  });

  test("clearing a node's inputs unhooks them all", () => {
    const model = diamond();
    model.clearInputs(model.findNode("sum"));
    expect(model.findNode("sum").inputs).toEqual([]);
    expect([readers(model, "neg"), readers(model, "abs")]).toEqual([["abs/0"], []]);
  });

  test("a node that is read cannot be removed", () => {
    const model = diamond();
    expect(() => model.removeNode(model.findNode("abs"))).toThrow("still read");
    model.removeNode(model.findNode("dead"));
    expect(model.findNode("dead")).toBeUndefined();
  });
});

describe("the edge check", () => {
  const successors = (model) => model.findNode("abs").outputs[0].successors;
  test.each([
    ["a missing successor", (m) => successors(m).pop(), /"sum".* does not list it/],
    ["a successor listed twice", (m) => successors(m).push(successors(m)[0]), /twice/],
    ["a successor that reads another", (m) => successors(m).push(InletId.of(1)), /does not read it/],
    ["an input changed on one side", (m) => m.findNode("sum").inputs.reverse(), /does not read it/],
    ["an input port at another node", (m) => Object.assign(m.inputs[0], { outlet: OutletId.of(2) }), /not at an input/],
  ])("catches %s", (_, damage, message) => {
    const model = diamond();
    damage(model);
    expect(() => model.checkEdges()).toThrow(message);
  });

  test("catches a body that captures more than its node gives", () => {
    const same = (_, x) => x;
    const model = rawModel({ c: CONDITION, x: [2] }, (m, c, x) => putIf(m, c, [x], same, same));
    model.setCaptures(model.findNode("if"), []);
    expect(() => model.checkEdges()).toThrow("captures nothing");
  });
});

describe("cutting", () => {
  test("outputs and inputs are chosen by name", () => {
    const model = diamond().analyse();
    model.setOutputNames(["abs"]);
    model.setInputNames(["neg"]);
    model.compact().analyse();
    expect([names(model.inputs), names(model.outputs), names(model.nodes)]).toEqual([["neg"], ["abs"], ["neg", "abs"]]);
    expect(Fact.format(model.fact(model.outputs[0].outlet))).toBe("float32[n, 3]");
    expect([...interpret(model, [Tensor.from([-1, 2, -3], [1, 3])])[0].data]).toEqual([1, 2, 3]);
  });

  test("a cut that leaves an input needed, or an unknown name, is refused", () => {
    expect(() => diamond().setInputNames(["abs"])).toThrow('still need the input "x"');
    expect(() => diamond().setOutputNames(["nothing"])).toThrow('no tensor or node named "nothing"');
  });
});

describe("facts", () => {
  test("nodes are analysed one by one, or all at once", () => {
    const model = diamond();
    const unknown = () => model.unknownOutlets().map((outlet) => model.outlet(outlet).name);
    expect([model.analyseNode("neg"), model.analyseNode("neg")]).toEqual([true, false]);
    expect(unknown()).toEqual(["dead", "abs", "sum"]);
    model.analyse();
    expect(unknown()).toEqual([]);
    expect(() => model.analyseNode("nothing")).toThrow('no node "nothing"');
  });

  test("an input's fact can be set", () => {
    const model = diamond().analyse();
    model.setFact(model.findOutlet("x"), Fact.tensor("int32", [5]));
    expect(Fact.format(model.analyse().fact(model.findOutlet("y0")))).toBe("int32[5]");
  });
});

describe("order", () => {
  test("has what the outputs need, each after what it reads", () => {
    const model = diamond();
    model.addEdge(put(model, "late", "Relu", model.findOutlet("x")), InletId.of(model.findNode("neg").id));
    expect(names(model.order())).toEqual(["x", "late", "neg", "abs", "sum"]);
  });

  test("names a cycle", () => {
    const model = diamond();
    model.addEdge(model.findOutlet("abs"), InletId.of(model.findNode("neg").id));
    expect(() => model.order()).toThrow('cycle: "neg" needs "abs" needs "neg"');
  });

  test("does not recurse along a long chain", () => {
    const neg = makeOp("Neg");
    const model = rawModel({ x: [1] }, (m, x) => Array.from({ length: 30_000 }).reduce((y) => put(m, "", neg, y), x));
    expect(model.compact().order()).toHaveLength(30_001);
  });
});

test("nodes compute the same only with one deterministic op, attributes and inputs", () => {
  const model = diamond();
  const [x, neg] = ["x", "neg"].map((name) => model.findOutlet(name));
  const node = (op, ...inputs) => model.addNode("", op, inputs);
  const leaky = (alpha, input) => node(makeOp("LeakyRelu", { alpha }), input);
  expect(model.computeSame(leaky(0.5, x), leaky(0.5, x))).toBe(true);
  expect(model.computeSame(leaky(0.5, x), leaky(0.25, x))).toBe(false);
  expect(model.computeSame(leaky(0, x), leaky(-0, x))).toBe(false);
  expect(model.computeSame(leaky(0.5, x), leaky(0.5, neg))).toBe(false);
  expect(model.computeSame(node(makeOp("Sub"), x, neg), node(makeOp("Sub"), neg, x))).toBe(false);
  expect(model.computeSame(node(localOp("Mystery"), x), node(localOp("Mystery"), x))).toBe(false);
});

describe("compacting", () => {
  test("drops dead nodes, keeps unread inputs, and closes the gaps", () => {
    const model = diamond();
    model.addInput("unread");
    model.compact().checkEdges();
    expect(model.nodes.map(({ id, name }) => `${id} ${name}`)).toEqual(["0 x", "1 unread", "2 neg", "3 abs", "4 sum"]);
  });

  test("drops what only a dead node of a body captured", () => {
    const first = (_, x) => x;
    const model = rawModel({ c: CONDITION, x: [2] }, (m, c, x) =>
      putIf(m, c, [x, put(m, "n", "Neg", x)], first, first),
    );
    expect(names(model.compact().nodes)).toEqual(["c", "x", "if"]);
  });
});

test("a clone shares no graph with its source", () => {
  const neg = (body, x) => put(body, "neg", "Neg", x);
  const model = rawModel({ c: CONDITION, x: [2] }, (m, c, x) => putIf(m, c, [x], neg, neg));
  const [original, copy] = [model, model.clone()].map((graph) => bodiesOf(graph.findNode("if").op)[0]);
  copy.clearInputs(copy.findNode("neg"));
  expect(original.findNode("neg").inputs).toHaveLength(1);
});

test("a loaded model, a copy and a body are all of the library's class, and can be analysed", async () => {
  const neg = (body, x) => put(body, "neg", "Neg", x);
  const loaded = await load(toOnnx(rawModel({ c: CONDITION, x: [2] }, (m, c, x) => putIf(m, c, [x], neg, neg))));
  const copy = loaded.clone().compact();
  for (const model of [loaded, copy, ...bodiesOf(copy.findNode("if").op)]) {
    expect(model).toBeInstanceOf(Model);
    expect(model.analyse().analyseNode(model.nodes.at(-1))).toBe(false);
  }
  expect(Fact.format(copy.fact(copy.outputs[0].outlet))).toBe("float32[2]");
});
