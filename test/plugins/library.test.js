/** Plugins stay for the life of a process, so each test gives its operators and rules names of their own. */
import { join } from "node:path";
import { describe, expect, test, vi } from "vitest";
import * as acme from "../../examples/plugin/acme.mjs";
import * as tgc from "../../src/index.ts";
import { InferenceSession, Tensor as OrtTensor } from "../../src/ort/index.ts";
import { ROOT } from "../bin/process.js";
import { assertClose } from "../support/close.js";
import { hasCompiler } from "../support/native.js";

vi.mock("tgc", () => import("../../src/index.ts"));

const { addPlugin, atNode, compile, D, F, Fact, fusion, lint, load, Model, op, optimize, P, PluginError, Tensor } = tgc;

const EXAMPLE = join(ROOT, "examples/plugin/model.json");
const UNARY = [[1, "X:T", "Y:T", {}, { T: "float32" }]];
const X = Tensor.from([1, -2, 3, -4, 5, -6], [2, 3]);

let count = 0;

/** x → each of the ops in turn → y. */
function chain(...ops) {
  const domains = ops.map(({ domain, version }) => [domain, version]);
  const model = new Model({ opsets: [["", 21], ...domains] });
  const x = model.addInput("x", Fact.tensor("float32", ["n", 3]));
  const y = ops.reduce((value, next, index) => model.addNode(`n${index}`, next, [value]).output(), x);
  model.addOutput("y", y);
  return model;
}

/** Adds an operator with this meaning, and gives a model that uses it. */
function modelWith(meaning, type = `Op${++count}`) {
  addPlugin({ name: "mine", operators: [{ domain: "org.test", type, signatures: UNARY, ...meaning }] });
  return chain(op(`org.test.${type}`, {}, 1));
}

async function run(model, engine = "wasm", x = X) {
  const session = await compile(model, { engine, threads: 1 });
  try {
    return Object.values(await session.run({ [session.inputNames[0]]: x }))[0];
  } finally {
    session.release();
  }
}

const typesIn = (model) => model.nodes.map(({ op }) => tgc.opName(op)).filter((name) => name !== "Input");

addPlugin(acme);

describe("the example", () => {
  const values = [3, 1, 4, 1, 5, 9, 2, 6];
  const snake = (x) => x + Math.sin(2 * x) ** 2 / 2;
  const expected = Tensor.from([snake(3), snake(4)], [1, 2]);

  test.each(["reference", "wasm", ...(hasCompiler ? ["native"] : [])])("runs on the %s engine", async (engine) => {
    assertClose(await run(await load(EXAMPLE), engine, Tensor.from(values, [1, 8])), expected, { atol: 1e-5 });
  });

  test("runs in tgc/ort", async () => {
    const session = await InferenceSession.create(EXAMPLE);
    const { smooth } = await session.run({ signal: new OrtTensor("float32", Float32Array.from(values), [1, 8]) });
    assertClose(Tensor.from(smooth.data, smooth.dims), expected, { atol: 1e-5 });
    await session.release();
  });

  test("has symbolic facts, and a requirement that a run checks", async () => {
    const model = (await load(EXAMPLE)).analyse();
    expect(Fact.format(model.fact(model.outputs[0].outlet))).toBe("float32[batch, time - 6]");
    await expect(run(model)).rejects.toThrow("the last axis needs 7 values, but has 3");
  });

  test("its rule fires, and can be skipped by name", async () => {
    const model = await load(EXAMPLE);
    expect(optimize(model).report.patches.map(({ rule }) => rule)).toEqual(["skip-narrow-median"]);
    expect(optimize(model, { skip: ["skip-narrow-median"] }).report.patches).toEqual([]);
  });

  test("its lint rule is set and ignored as tgc's own are", async () => {
    const own = async (config) => (await lint(EXAMPLE, { config })).filter(({ rule }) => rule === "acme/wide-median");
    expect(await own({})).toMatchObject([{ severity: "warning", node: "median" }]);
    expect(await own({ rules: { "acme/wide-median": "error" } })).toMatchObject([{ severity: "error" }]);
    expect(await own({ ignore: [{ rules: ["acme/wide-median"] }] })).toEqual([]);
    await expect(own({ rules: { "other/rule": "error" } })).rejects.toThrow(/unknown rule "other\/rule".*--plugin/);
  });

  test("may be added again", () => {
    addPlugin(acme.default);
    expect(tgc.listRules().filter(({ name }) => name === "skip-narrow-median")).toHaveLength(1);
  });
});

describe.each(["reference", "wasm"])("on the %s engine", (engine) => {
  test.each([
    ["compose", (_, g, x) => [g.op("Neg", [g.op("Cast", [g.op("Abs", [x])], { to: "float32" })])], "-1,-2,-3,-4,-5,-6"],
    ["formula", (_, x) => x, "1,-2,3,-4,5,-6"],
    ["formula", (_, x) => F.constant(7, x.dtype), "7,7,7,7,7,7"],
    ["formula", (_, x) => F.select(F.lt(x, 0), F.floor(F.div(x, 4)), F.round(F.div(x, 2))), "0,-1,2,-1,2,-2"],
    ["view", (_, x) => [D.permuteLayout(x, [1, 0])], "1,-4,-2,5,3,-6"],
    ["reshape", (node) => [D.product(node.shape(0))], "1,-2,3,-4,5,-6"],
  ])("an operator is given by %s", async (form, code, expected) => {
    expect((await run(modelWith({ [form]: code }), engine)).data.join()).toBe(expected);
  });

  test("a size may depend on data", async () => {
    const model = modelWith({
      infer: () => [[D.fresh("data")]],
      evaluate: (node) => [Tensor.from(node.tensor(0).data.filter((x) => x > 0))],
    });
    expect((await run(model, engine)).data.join()).toBe("1,3,5");
  });
});

test("an operator is not taken for the standard one of its type", async () => {
  const types = ["Identity", "Relu", "Neg", "Transpose", "Softmax"];
  for (const type of types) modelWith({ formula: (_, x) => F.add(x, 1) }, type);
  const model = chain(...[...types, ...types].map((type) => op(`org.test.${type}`, {}, 1)));
  expect((await run(optimize(model).model)).data.join()).toBe("11,8,13,6,15,4");
});

test("a formula has a gradient", async () => {
  const { model } = tgc.grad(modelWith({ formula: (_, x) => F.mul(x, x) }), { wrt: ["x"] });
  const session = await compile(model, { engine: "reference" });
  const feeds = session.inputNames.map((name) => [name, name === "x" ? X : Tensor.from(Array(6).fill(1), [2, 3])]);
  expect(
    Object.values(await session.run(new Map(feeds)))
      .at(-1)
      .data.join(),
  ).toBe("2,-4,6,-8,10,-12");
});

test("a rule brings in its plugin's operator, whose domain is imported only then", async () => {
  const tanhExp = { domain: "org.fused", type: "TanhExp", signatures: UNARY, formula: (_, x) => F.tanh(F.exp(x)) };
  const fuse = fusion({
    name: "fuse-tanh-exp",
    on: ["Tanh"],
    pattern: P.op("Tanh", P.op("Exp", P.named("x"))),
    build: (match, patch) => patch.op("org.fused.TanhExp", [match.value("x")]),
  });
  addPlugin({ operators: [tanhExp], rules: [fuse] });
  const { model, verification } = await tgc.optimizeAndVerify(chain(op("Exp", {}, 21), op("Tanh", {}, 21)));
  expect(verification.same).toBe(true);
  const saved = await load(tgc.toOnnx(model));
  expect([typesIn(saved), [...saved.opsets.keys()]]).toEqual([["org.fused.TanhExp"], ["", "org.fused"]]);
  expect([...optimize(chain(op("Tanh", {}, 21))).model.opsets.keys()]).toEqual([""]);
});

describe("a plugin is refused", () => {
  const operator = { domain: "org.bad", type: "A", signatures: UNARY, formula: (_, x) => x };
  const rewrite = { name: "r", exact: true, on: ["Abs"], rewrite() {} };
  const lintRule = { id: "l", severity: "note", description: "d", fix: "f", check: () => [] };
  const withOperator = (more) => ({ operators: [{ ...operator, ...more }] });
  const signed = (...row) => withOperator({ signatures: [row] });

  test.each([
    [{}, "it adds nothing"],
    [{ operator: [] }, 'unknown field "operator"; did you mean "operators"?'],
    [{ rules: rewrite }, "the field rules must be a list, but is an object"],
    [{ operators: [undefined] }, "operator number 1: it must be an object, but is undefined"],
    [withOperator({ type: undefined }), "the field type is missing"],
    [withOperator({ domain: undefined, type: "org.bad.A" }), "give the domain apart"],
    [withOperator({ domain: undefined, type: "Input" }), "use a domain of your own"],
    [withOperator({ formula: undefined, infer() {} }), "or else both infer and evaluate"],
    [withOperator({ evalute() {} }), 'operator "org.bad.A": unknown field "evalute"; did you mean "evaluate"?'],
    [withOperator({ formula: "x + 1" }), "the field formula must be a function"],
    [withOperator({ signatures: undefined }), "it needs signatures"],
    [withOperator({ signatures: UNARY[0] }), "signatures must be a list of [opset,"],
    [withOperator({ signatures: [UNARY[0], UNARY[0]] }), "rise from 1"],
    [signed(1, "X", "Y:T", {}, { T: "float32" }), '"X" must be a name and a type'],
    [signed(1, "X:T", "Y:U", {}, { T: "float32" }), 'Y has the types "U"'],
    [signed(1, "X:T", "Y:T", {}, { T: "float32,int64" }), "a space between them"],
    [signed(1, "X:T* Z:T", "Y:T", {}, { T: "float32" }), "must come last"],
    [signed(1, "X:T", "Y:T Z:T", {}, { T: "float32" }), "a formula gives one output"],
    [signed(1, "X:T", "Y:T", { a: "flaot" }, { T: "float32" }), 'did you mean "float"?'],
    [signed(1, "X:T", "Y:T", { a: ["int", 0.5] }, { T: "float32" }), "must be of type int, but is 0.5"],
    [withOperator({ domain: undefined, type: "Relu" }), 'tgc already has the operator "Relu"'],
    [withOperator({ domain: "com.acme", type: "Snake" }), 'plugin "acme" already has the operator "com.acme.Snake"'],
    [{ operators: [operator, operator] }, 'two operators named "org.bad.A"'],
    [{ rules: [{ ...rewrite, exact: undefined }] }, 'rule "r": the field exact is missing'],
    [{ rules: [{ ...rewrite, on: "Abs" }] }, "on must be a list"],
    [{ rules: [{ ...rewrite, on: ["Rleu"] }] }, 'did you mean "Relu"?'],
    [{ rules: [{ ...rewrite, name: "merge-transposes" }] }, 'tgc already has the rule "merge-transposes"'],
    [{ lintRules: [{ ...lintRule, severity: "warn" }] }, 'severity cannot be "warn"'],
    [{ operators: [operator], lintRules: [{ ...lintRule, id: "cycle" }] }, 'tgc already has the lint rule "cycle"'],
  ])("by name, and leaves nothing behind: %#", (plugin, message) => {
    const add = () => addPlugin({ name: "bad", ...plugin });
    expect(add).toThrow(PluginError);
    expect(add).toThrow(/^plugin "bad"[,:]/);
    expect(add).toThrow(message);
    expect(() => op("org.bad.A", {}, 1)).toThrow("there is no operator");
  });
});

describe("a mistake in a plugin's code names the plugin", () => {
  const same = (node) => [node.shape(0)];
  const copy = (node) => [node.tensor(0)];
  const boom = () => {
    throw new Error("boom");
  };

  test.each([
    [{ infer: boom, evaluate: copy }, /in infer: boom\n {2}thrown in .*library\.test\.js:\d+/],
    [{ infer: same, evaluate: async () => boom() }, "in evaluate: it returned a promise"],
    [{ infer: (node) => node.shape(0), evaluate: copy }, "a shape for each output, but entry 0 is"],
    [{ infer: (node) => [[node.shape(0)[0] * 2]], evaluate: copy }, "NaN is not a size"],
    [{ infer: same, evaluate: (node) => node.tensor(0) }, "a list with a Tensor for each output"],
    [{ infer: same, evaluate: (node) => [node.tensor(0).data] }, "entry 0 is an instance of Float32Array"],
    [{ infer: same, evaluate: () => [Tensor.zeros([3, 2])] }, "is float32[3, 2], but was inferred to be float32[2, 3]"],
    [{ infer: same, evaluate: () => [Tensor.zeros([2, 3], "int32")] }, "output 0 is int32[2, 3]"],
    [{ infer: same, evaluate: (node) => [node.result([1])] }, "holds 6 values, but 1 were given"],
    [{ infer: same, evaluate: () => [new OrtTensor("float32", [1], [1])] }, "a Tensor of another library"],
    [{ formula: (_, x) => x * 2 }, "NaN is not a formula"],
    [{ formula: (_, x) => F.add(x) }, "undefined is not a formula"],
    [{ formula: (_, x) => F.lt(x, 0) }, "the formula gives bool, but the output is float32"],
    [{ formula: (_, x) => F.mul(x, F.lt(x, 0)) }, "F.mul is given float32 and bool"],
    [{ compose: (_, g, x) => [g.op("Rleu", [x])] }, 'did you mean "Relu"?'],
    [{ compose: (_, g, x) => g.op("Relu", [x]) }, "it must return a list"],
    [{ compose: (_, g, x) => [g.op("Less", [x, 0])] }, "output 0 is bool, but the signature makes it float32"],
  ])("and the node: %#", async (meaning, message) => {
    const error = await run(modelWith(meaning)).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(PluginError);
    // A formula is built during lowering, which does not locate errors.
    if (!meaning.formula) expect(error.message).toContain('node "n0"');
    expect(error.message).toMatch(/plugin "mine", operator "org\.test\.Op\d+"/);
    expect(error.message).toMatch(message);
  });

  test("and passes neither for a verdict nor for a finding", async () => {
    const model = modelWith({ infer: same, evaluate: boom });
    await expect(tgc.verify(model, model)).rejects.toThrow(PluginError);
    await expect(lint(modelWith({ infer: boom, evaluate: copy }))).rejects.toThrow(PluginError);
  });

  test("but op.fail blames the model", async () => {
    await expect(run(modelWith({ formula: (node) => node.fail("no") }))).rejects.toThrow(tgc.InvalidModelError);
  });

  test.each([
    ["Sinh", boom, "boom"],
    ["Cosh", (node) => node.input(), "it must return a patch"],
  ])("in a rule on %s", (type, rewrite, message) => {
    addPlugin({ name: "mine", rules: [{ name: type, exact: true, on: [type], rewrite }] });
    const place = `plugin "mine", rule "${type}", at node "n0" (${type})`;
    expect(() => optimize(chain(op(type, {}, 21)))).toThrow(`${place}: ${message}`);
  });

  test.each([
    [
      "up",
      function* (node) {
        yield atNode(node, "fine");
        boom();
      },
      "boom",
    ],
    ["strings", () => ["bad"], 'but one is "bad"'],
    ["nothing", () => undefined, "but returned undefined"],
  ])("in a lint rule that gives %s", async (id, check, message) => {
    const only = ({ model, nodes }) => (model.name === id ? check(nodes[0]) : []);
    addPlugin({ name: "mine", lintRules: [{ id, severity: "note", description: "d", fix: "f", check: only }] });
    const linting = lint(Object.assign(chain(op("Abs", {}, 21)), { name: id }));
    await expect(linting).rejects.toThrow(`plugin "mine", lint rule "${id}": `);
    await expect(linting).rejects.toThrow(message);
  });
});
