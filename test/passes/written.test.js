/** What an optimised file says beside its computation: names, declarations, annotations, and where its tensors lie. */
import { describe, expect, test } from "vitest";
import { Fact, lint, load, optimize, save, toOnnx } from "../../src/index.ts";
import { bytesOf, onnx, onnxOf, readBack, scratch } from "../formats/files.js";
import { body, found, graph, n, value, weight } from "../lint/graphs.js";
import { assertSameResults, feedsFor, opCounts } from "../support/rules.js";

const named = (name, ...node) => ({ ...n(...node), name });
const ints = (name, data) => weight(name, `int64[${data.length}]`, data);
const floats = (name, ...shape) => {
  const length = shape.reduce((a, b) => a * b, 1);
  return weight(
    name,
    `float32[${shape}]`,
    Array.from({ length }, (_, i) => 1 + i / 8),
  );
};
const optimised = async (source, options) => optimize(await load(source), options).model;
const written = async (source, options) => readBack(toOnnx(await optimised(source, options))).graph;
const listing = ({ node }) => node.map(({ name, opType, input, output }) => `${name}: ${output} = ${opType}(${input})`);
const shapeOf = ({ type }) => type.tensorType.shape?.dim?.map((dim) => dim.dimParam ?? Number(dim.dimValue));
const shapes = (infos = []) => Object.fromEntries(infos.map((info) => [info.name, shapeOf(info)]));
const attributeOf = (node, name) => node.attribute.find((attribute) => attribute.name === name);

describe("names", () => {
  test("a fused node has the name of its product, and the tensor that of the sum", async () => {
    const nodes = [named("fc", "MatMul", "x w", "p"), named("bias", "Add", "p b", "s"), named("act", "Sin", "s", "y")];
    const result = await written(graph(nodes, { initializers: [floats("w", 2, 3), floats("b", 3)] }));
    expect(listing(result)).toEqual(["fc: s = Gemm(x,w,b)", "act: y = Sin(s)"]);
  });

  test("a weight with other values does not pass for the old one", async () => {
    const nodes = [named("fc", "MatMul", "x w", "p"), named("scale", "Mul", "p b", "y")];
    const result = await written(graph(nodes, { initializers: [floats("w", 2, 3), floats("b", 3)] }));
    expect(listing(result)).toEqual(["fc: y = MatMul(x,w_1)"]);
  });

  test("a node that is staged anew on other operands keeps its name", async () => {
    const nodes = [
      named("flat", "Reshape", "x rows", "a"),
      named("qkv", "MatMul", "a w", "p"),
      named("back", "Reshape", "p heads", "y"),
    ];
    const initializers = [ints("rows", [6, 4]), floats("w", 4, 5), ints("heads", [2, 3, 5])];
    const result = await written(graph(nodes, { inputs: [value("x", "float32[2, 3, 4]")], initializers }));
    expect(listing(result)).toEqual(["qkv: y = MatMul(x,w)"]);
  });

  test("the nodes of an inlined branch keep theirs", async () => {
    const branch = (op) => body([named("first", op, "x", "t"), named("second", "Cos", "t", "u")], ["u"]);
    const nodes = [named("if", "If", "c", "y", { then_branch: branch("Sin"), else_branch: branch("Tan") })];
    const result = await written(graph(nodes, { initializers: [weight("c", "bool[]", [true])] }));
    expect(listing(result)).toEqual(["first: t = Sin(x)", "second: y = Cos(t)"]);
  });

  test("new names neither grow from patch to patch nor take one of the model's", async () => {
    const wrap = {
      name: "wrap",
      exact: true,
      on: ["Abs"],
      rewrite: (node, patch) =>
        patch.replace(node, patch.op("Neg", [patch.op("Abs", [patch.op("Neg", [node.input()])])])),
    };
    const source = graph([named("a", "Abs", "x", "t"), named("a_Neg", "Sin", "t", "y")]);
    const { node } = await written(source, { passes: [wrap], maxPatches: 20 });
    expect(node.filter(({ opType }) => opType !== "Neg").map(({ name }) => name)).toEqual(["a", "a_Neg"]);
    expect(new Set(node.map(({ name }) => name)).size).toBe(42);
    for (const { name, output } of node) expect(`${name} ${output}`).toMatch(/^a(_Neg(_\d+)?)? (t|y|a_output(_\d+)?)$/);
  });
});

describe("declarations", () => {
  test("inner tensors are declared, in bodies too", async () => {
    const branch = (op) => body([n(op, "twice", `${op}1`), n("Cos", `${op}1`, `${op}2`)], [`${op}2`]);
    const nodes = [
      n("Concat", "x x", "twice", { axis: 0 }),
      n("If", "c", "y", { then_branch: branch("Sin"), else_branch: body([n("Tan", "twice", "e")], ["e"]) }),
    ];
    const result = await written(graph(nodes, { inputs: [value("x", "float32[batch, 2]"), value("c", "bool[]")] }));
    expect(shapes(result.valueInfo)).toEqual({ twice: ["2*batch", 2] });
    expect(shapes(attributeOf(result.node[1], "then_branch").g.valueInfo)).toEqual({ Sin1: ["2*batch", 2] });
  });

  test("axes that only share a name get names of their own, unless they are tied", async () => {
    const nodes = [n("Sin", "a", "s"), n("Cos", "b", "c"), n("Concat", "s c", "y", { axis: 0 })];
    const source = graph(nodes, { inputs: [value("a", "float32[n]"), value("b", "float32[n]")] });
    const result = await written(source);
    expect(shapes([...result.input, ...result.valueInfo])).toEqual({ a: ["n"], b: ["n"], s: ["a_0"], c: ["b_0"] });
    expect(shapes((await written(source, { tieAxes: true })).valueInfo)).toEqual({ s: ["n"], c: ["n"] });
  });

  test("a size that data decides, or whose formula is long, has no name", async () => {
    const long = "a_name_that_is_long_enough_for_it";
    const nodes = [n("Concat", "a b", "j", { axis: 0 }), n("NonZero", "j", "at"), n("Neg", "at", "y")];
    const inputs = [value("a", `float32[${long}1]`), value("b", `float32[${long}2]`)];
    expect(shapes((await written(graph(nodes, { inputs }))).valueInfo)).toEqual({ j: [NaN], at: [1, NaN] });
  });

  test("an output keeps the names of its axes, until sizes are set", async () => {
    const source = graph([n("Sin", "x", "y")], { outputs: [value("y", "float32[rows, columns]")] });
    expect(shapes((await written(source)).output)).toEqual({ y: ["rows", "columns"] });
    const model = await load(source);
    model.setFact(model.inputs[0].outlet, Fact.tensor("float32", [3, 2]));
    expect(shapes(readBack(toOnnx(optimize(model).model)).graph.output)).toEqual({ y: [3, 2] });
  });

  test("an output without a type gets one when the model is saved as ONNX", async () => {
    const { output } = readBack(toOnnx(await load(graph([n("Sin", "x", "y")])))).graph;
    expect([output[0].type.tensorType.elemType, shapeOf(output[0])]).toEqual([1, ["batch", 2]]);
  });

  test("only types are declared where ONNX would infer another shape", async () => {
    // ONNX multiplies 10 by the stored 0.7 in float64, and gets 6.
    const nodes = [n("Resize", "x  scales", "r"), n("Sin", "r", "y")];
    const parts = (scale) => ({
      inputs: [value("x", "float32[1, 10]")],
      initializers: [weight("scales", "float32[2]", [1, scale])],
    });
    expect(shapes((await written(graph(nodes, parts(0.7)))).valueInfo)).toEqual({ r: undefined });
    expect(shapes((await written(graph(nodes, parts(0.75)))).valueInfo)).toEqual({ r: [1, 7] });
  });
});

describe("what ONNX's shape inference would misread is respelled", () => {
  async function respelled(node, shape, ...initializers) {
    const source = (await load(graph([node], { inputs: [value("x", `float32[${shape}]`)], initializers }))).analyse();
    const { model } = optimize(source, { only: ["spell-plainly"] });
    assertSameResults(model, source, feedsFor(source));
    const result = readBack(toOnnx(model)).graph;
    expect(shapeOf(result.output[0])).toEqual(model.fact(model.outputs[0].outlet).shape);
    return { model, node: result.node[0] };
  }
  const attributes = (node) => Object.fromEntries(node.attribute.map(({ name, ints, i }) => [name, `${ints ?? i}`]));

  test("a backward Slice to the greatest integer", async () => {
    const operands = [ints("s", [3]), ints("e", ["9223372036854775807"]), ints("a", [0]), ints("t", [-1])];
    const { model } = await respelled(n("Slice", "x s e a t", "y"), [4], ...operands);
    const ends = model.node(model.outputs[0].outlet.node).input(2);
    expect([...model.fact(ends).constant.tensor().data]).toEqual([-(2n ** 63n)]);
  });

  test("a Squeeze of no axes", async () => {
    expect((await respelled(n("Squeeze", "x a", "y"), [1, 3], ints("a", []))).node.input).toEqual(["x"]);
  });

  test("an STFT that is one-sided by default", async () => {
    const operands = [weight("step", "int64[]", [2]), floats("window", 4)];
    const { node } = await respelled(n("STFT", "x step window", "y"), [1, 8, 1], ...operands);
    expect(attributes(node)).toEqual({ onesided: "1" });
  });

  test.each(["MaxPool", "AveragePool"])("a %s whose last window would start in the padding", async (type) => {
    const window = { kernel_shape: [2, 2], strides: [3, 3], ceil_mode: 1 };
    const { node } = await respelled(n(type, "x", "y", window), [1, 1, 9, 7]);
    expect(attributes(node)).toEqual({ kernel_shape: "2,2", strides: "3,3", pads: "0,0,0,1" });
  });

  test("a ConvTranspose with SAME and output_padding", async () => {
    const window = { strides: [2], auto_pad: "SAME_UPPER", output_padding: [1] };
    const { node } = await respelled(n("ConvTranspose", "x w", "y", window), [1, 1, 7], floats("w", 1, 1, 4));
    expect(attributes(node)).toEqual({ strides: "2", output_padding: "1", pads: "1,2" });
  });
});

describe("operands of shape inference", () => {
  const outside = (tensor) => ({ ...tensor, storage: "external" });
  const initializers = [outside(ints("to", [-1])), outside(floats("w", 2))];
  const scaled = n("Mul", "x w", "m");
  const flatten = (output) => body([n("Reshape", "m to", output)], [output]);
  const local = { name: "F", domain: "local", inputs: ["a", "s"], outputs: ["b"], opsets: { "ai.onnx": 17 } };
  const sources = {
    node: graph([scaled, n("Identity", "to", "same"), n("Reshape", "m same", "y")], { initializers }),
    body: graph([scaled, n("If", "c", "y", { then_branch: flatten("t"), else_branch: flatten("e") })], {
      inputs: [value("x", "float32[batch, 2]"), value("c", "bool[]")],
      initializers,
    }),
    function: graph([scaled, n("F", "m to", "y", {}, { domain: "local" })], {
      initializers,
      opsets: { local: 1 },
      functions: [{ ...local, nodes: [n("Reshape", "a s", "b")] }],
    }),
  };

  test.each(Object.keys(sources))("one that a %s reads is found by lint, and saved inside the model", async (place) => {
    expect(await found(sources[place])).toEqual([expect.stringMatching(/^external-shape /)]);
    const path = scratch()("model.onnx");
    await save(await load(sources[place]), path);
    const stored = readBack(bytesOf(path)).graph.initializer.filter(({ externalData }) => externalData);
    expect(stored.map(({ name }) => name)).toEqual(["w"]);
    expect(await found(path)).toEqual([]);
  });
});

describe("annotations and training steps", () => {
  const tensorType = { elemType: 1, shape: { dim: [{ dimValue: 2 }] } };
  const port = (name) => ({ name, type: { tensorType } });
  const node = (opType, input, output) => ({ opType, input: input.split(" "), output: [output] });
  const stored = (name) => ({ name, dataType: 1, dims: [2], floatData: [1, 2] });
  const fileOf = (parts, rest) => onnxOf({ name: "g", input: [port("x")], output: [port("y")], ...parts }, rest);

  test("an annotation stays with its tensor and its scale, or goes with them", async () => {
    const annotate = (tensorName) => ({
      tensorName,
      quantParameterTensorNames: [{ key: "SCALE_TENSOR", value: `${tensorName}_scale` }],
    });
    const source = fileOf({
      node: [node("Sin", "x", "kept"), node("Neg", "kept", "gone"), node("Neg", "gone", "t"), node("Cos", "t", "y")],
      initializer: [stored("kept_scale"), stored("gone_scale")],
      quantizationAnnotation: [annotate("kept"), annotate("gone")],
    });
    const { model, report } = optimize(await load(source));
    const result = readBack(toOnnx(model)).graph;
    expect(result.quantizationAnnotation).toEqual([annotate("kept")]);
    expect(result.initializer.map(({ name }) => name)).toEqual(["kept_scale"]);
    expect(report.notes).toEqual([expect.stringContaining('"gone"')]);
  });

  const trainable = () => {
    const nodes = [
      node("Neg", "w", "n"),
      node("Mul", "x n", "p"),
      node("Identity", "p", "seen"),
      node("Sin", "seen", "y"),
    ];
    const step = onnx.GraphProto.encode({ node: [node("Add", "w seen", "next")], output: [port("next")] }).finish();
    const binding = onnx.StringStringEntryProto.encode({ key: "w", value: "next" }).finish();
    const training = [0x12, step.length, ...step, 0x22, binding.length, ...binding];
    const field = Buffer.from([0xa2, 0x01, training.length, ...training]);
    return { field, source: Buffer.concat([fileOf({ node: nodes, initializer: [stored("w")] }), field]) };
  };

  test("what a training step reads stays, and what it assigns is not folded", async () => {
    const { field, source } = trainable();
    const bytes = Buffer.from(toOnnx(await optimised(source)));
    const result = readBack(bytes).graph;
    expect(bytes.includes(field)).toBe(true);
    expect([result.input, result.output, result.initializer].map((list) => list.map(({ name }) => name))).toEqual([
      ["x"],
      ["y"],
      ["w"],
    ]);
    expect(result.node.map(({ opType, output }) => `${output} ${opType}`)).toEqual(
      expect.arrayContaining(["n Neg", "seen Identity"]),
    );
  });

  test("a training step goes with a cut that removes what it reads", async () => {
    const { field, source } = trainable();
    const model = await load(source);
    model.setOutputNames(["n"]);
    expect(Buffer.from(toOnnx(model.compact())).includes(field)).toBe(false);
  });
});

describe("keepQuantization", () => {
  const initializers = [weight("s", "float32[]", [0.5]), weight("z", "int8[]", [0]), floats("w", 2, 2)];
  const pair = (from, to) => [n("QuantizeLinear", `${from} s z`, `${to}_q`), n("DequantizeLinear", `${to}_q s z`, to)];
  const flip = (from, to) => n("Transpose", from, to);
  const cases = {
    "merge equal pairs": [...pair("x", "a"), ...pair("x", "b"), n("Sub", "a b", "y")],
    "fold a weight's": [...pair("w", "a"), n("MatMul", "x a", "y")],
    "skip a second pair": [...pair("x", "a"), ...pair("a", "y")],
    "move a Transpose through them": [flip("x", "t"), ...pair("t", "a"), flip("a", "y")],
  };
  const structure = (result) =>
    result.node.map(({ opType, input, output }) => `${output} = ${opType}(${input})`).sort();

  test.each(Object.keys(cases))("does not %s", async (name) => {
    const source = graph(cases[name], { initializers });
    const original = structure(readBack(toOnnx(await load(source))).graph);
    expect(structure(await written(source, { keepQuantization: true }))).toEqual(original);
    expect(structure(await written(source))).not.toEqual(original);
  });

  test("guards the readers in a body of a pair outside it", async () => {
    const choose = (output, nodes, result) =>
      n("If", "c", output, {
        then_branch: body(nodes, [result]),
        else_branch: body([n("Cos", "x", `${output}_else`)], [`${output}_else`]),
      });
    const inner = choose("i", [flip("a", "t"), flip("t", "u"), n("Sin", "u", "v")], "v");
    const inputs = [value("x", "float32[2, 2]"), value("c", "bool[]")];
    const source = graph([...pair("x", "a"), choose("y", [inner], "i")], { inputs, initializers });
    const hasTranspose = async (options) => JSON.stringify(await written(source, options)).includes("Transpose");
    expect(await hasTranspose({ keepQuantization: true })).toBe(true);
    expect(await hasTranspose({})).toBe(false);
  });

  test("leaves the rest of the model to the rules", async () => {
    const nodes = [flip("x", "t"), flip("t", "u"), ...pair("u", "a"), n("Identity", "a", "b"), n("Sin", "b", "y")];
    const model = await optimised(graph(nodes, { initializers }), { keepQuantization: true });
    expect(opCounts(model)).toEqual({ QuantizeLinear: 1, DequantizeLinear: 1, Sin: 1 });
  });
});

test("FLOPs are counted at sizes at which the model runs", async () => {
  const source = graph([n("MaxPool", "x", "p", { kernel_shape: [4], strides: [4] }), n("Conv", "p w", "y")], {
    inputs: [value("x", "float32[1, 2, T]")],
    initializers: [floats("w", 5, 2, 1)],
  });
  const [{ message }] = (await lint(source, { config: { version: 1, policy: { maxFlops: 1 } } })).filter(
    ({ rule }) => rule === "max-flops",
  );
  expect(message).toContain("a run takes at least 28 FLOP");
});
