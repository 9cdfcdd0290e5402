import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { describe, expect, test } from "vitest";
import { graphsOf, isStructural } from "../../src/graph/op.ts";
import { Fact, load, reduce, runModel, Tensor, toOnnx } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { range } from "../../src/tensor/shape.ts";
import { generator } from "../../src/verify/inputs.ts";
import { runCase } from "../../src/verify/recorded.ts";
import { BIN, fixture, node, saved, scratch } from "../bin/process.js";
import { loadGraph } from "../formats/files.js";
import { loop } from "../support/control.js";
import { buildModel } from "../support/graphs.js";

const opsOf = (model) =>
  [model, ...model.functions.map(({ body }) => body)]
    .flatMap(graphsOf)
    .flatMap(({ nodes }) => nodes.flatMap(({ op }) => (isStructural(op) || op.type === "Constant" ? [] : op.type)));

/** A test that fails where a model has all these ops. */
const having =
  (...types) =>
  ({ model }) =>
    types.every((type) => opsOf(model).includes(type));

const chain = (types) => buildModel({ x: ["n", 2] }, (g, { x }) => types.reduce((y, type) => g.op(type, [y]), x));
const feeds = { x: Tensor.from([1, -2], [1, 2]) };

/** Each node reads one or two of the twenty before it. Those that nothing reads are outputs. */
function tangle(seed, planted, length = 1000) {
  const random = generator(seed);
  return buildModel({ x: [2] }, (g, { x }) => {
    const tensors = [x];
    const read = new Set();
    const pick = () => {
      const tensor = tensors.at(-1 - Math.floor(random() * Math.min(tensors.length, 20)));
      read.add(tensor);
      return tensor;
    };
    for (const at of range(length)) {
      tensors.push(
        planted[at] || random() < 0.3 ? g.op(planted[at] ?? "Sin", [pick()]) : g.op("Sub", [pick(), pick()]),
      );
    }
    return tensors.filter((tensor) => !read.has(tensor));
  });
}

test.each([0, 617])("a fault in node %i of 1,000 takes at most 15 tries", async (at) => {
  const { model, tries, nodes } = await reduce(tangle(at, { [at]: "Erf" }), having("Erf"));
  expect([opsOf(model), nodes]).toEqual([["Erf"], { before: 1000, after: 1 }]);
  expect(tries).toBeLessThanOrEqual(15);
});

test("a fault that needs two nodes far apart takes tens of tries", async () => {
  const { model, tries } = await reduce(tangle(1, { 120: "Erf", 870: "Cos" }), having("Erf", "Cos"));
  expect(opsOf(model).sort()).toEqual(["Cos", "Erf"]);
  expect(tries).toBeLessThan(80);
});

test("cut tensors get their real values, so a fault that depends on them stays", async () => {
  const source = chain(["Abs", "Exp", "Neg", "Sqrt", "Tanh", "Sin"]);
  const bytes = toOnnx(source);
  const makesNaN = ({ model, feeds }) => {
    const hasNaN = (values) => values.some(({ data }) => data.includes(NaN));
    return !hasNaN([...feeds.values()]) && hasNaN(interpret(model, [...feeds.values()]));
  };
  const result = await reduce(source, makesNaN, { feeds });
  expect(opsOf(result.model)).toEqual(["Sqrt"]);
  expect([...[...result.feeds.values()][0].data]).toEqual([1, 2].map((x) => expect.closeTo(-Math.exp(x), 5)));
  expect(result.model.inputs[0].type.shape).toEqual([{ value: "n" }, { value: 2 }]);
  expect(toOnnx(source)).toEqual(bytes);
});

test("what is computed from weights alone becomes a weight, and outputs that are not needed go", async () => {
  const source = buildModel({ x: [4] }, (g, { x }) => {
    const scaled = g.op("Mul", [x, g.op("Exp", [Tensor.zeros([4])])]);
    return [g.op("Erf", [scaled]), scaled];
  });
  const isFaulty = ({ model }) =>
    model.nodes.some((own) => own.op.type === "Erf" && model.node(own.input().node).op.type === "Mul");
  const { model } = await reduce(source, isFaulty);
  expect([opsOf(model), model.inputs.length, model.outputs.map(({ name }) => name)]).toEqual([
    ["Mul", "Erf"],
    1,
    ["y0"],
  ]);
});

test("a fault in a loop's body is taken out of the loop, with the values of the first turn", async () => {
  const source = buildModel({ x: Fact.tensor("float32", [1, 2]) }, (g, { x }) => {
    const trips = g.constant(Tensor.scalar(3n));
    return loop(g, { trips, state: [g.op("Abs", [x])], captures: [x] }, (h, [, go, y], [outer]) => [
      go,
      h.op("Neg", [h.op("Erf", [h.op("Add", [y, outer])])]),
    ]);
  });
  const result = await reduce(source, having("Erf"), { feeds });
  expect([opsOf(result.model), [...[...result.feeds.values()][0].data]]).toEqual([["Erf"], [2, 0]]);
});

test.each([
  ["local_functions_ts17", "MatMul"],
  ["resnet_bn_ts11", "BatchNormalization"],
])("every case that is tried of %s runs as recorded, down to its %s", async (name, type) => {
  const output = join(scratch(), "small");
  const check = async (testCase) => {
    const model = await load(toOnnx(testCase.model));
    const { same } = await runModel(model, { engine: "reference", feeds: testCase.feeds, expect: testCase.outputs });
    expect(same).toBe(true);
    return having(type)(testCase);
  };
  const { model } = await reduce(await load(fixture(`exports/${name}/model.onnx`)), check, { output });
  expect(opsOf(model)).toEqual([type]);
  expect(await runCase(output, { engine: "reference" })).toMatchObject({ status: "passed" });
});

describe("a model that tgc cannot run", () => {
  const types = ["Abs", "Neg", "Mystery", "Sin", "Erf", "Cos"];
  const source = () =>
    loadGraph({
      inputs: [{ name: "t0", type: "float32[2]" }],
      nodes: types.map((op, at) => ({ op, inputs: [`t${at}`], outputs: [`t${at + 1}`] })),
      outputs: ["t6"],
    });

  test("is cut down to the unknown node, which gets real values", async () => {
    const result = await reduce(await source(), having("Mystery"), { feeds: { t0: Tensor.from([1, -2]) } });
    expect([opsOf(result.model), [...result.feeds.get("t2").data], result.outputs]).toEqual([
      ["Mystery"],
      [-1, -2],
      undefined,
    ]);
    expect(result.notes).toEqual([expect.stringContaining("no expected outputs")]);
  });

  test("may also have a node that contradicts its inputs, and a sequence at the cut", async () => {
    const faulty = await loadGraph({
      inputs: [{ name: "x", type: "float32[2, 3]" }],
      nodes: [
        { op: "SequenceConstruct", inputs: ["x", "x"], outputs: ["list"] },
        { op: "ConcatFromSequence", inputs: ["list"], outputs: ["m"], attributes: { axis: 0 } },
        { op: "MatMul", inputs: ["m", "m"], outputs: ["y"] },
      ],
      outputs: ["y"],
    });
    expect(String((await reduce(faulty, having("MatMul"))).feeds.get("m"))).toBe("float32[4, 3]");
    const output = scratch();
    expect((await reduce(faulty, having("ConcatFromSequence"), { output })).feeds.get("list").items).toHaveLength(2);
    expect((await runCase(output, { engine: "reference" })).status).toBe("passed");
  });

  test("is cut behind that node too, with a note that the values are made up", async () => {
    const { model, notes, outputs } = await reduce(await source(), having("Erf"));
    expect([opsOf(model), outputs.size, notes]).toEqual([["Erf"], 1, [expect.stringContaining('"t4" are made up')]]);
  });
});

test("a failure that no part shows leaves the model whole, in few tries", async () => {
  const source = chain(Array(200).fill("Neg"));
  source.addConstant("unused", Tensor.zeros([1]));
  const { nodes, tries, notes } = await reduce(source, ({ model }) => model.findOutlet("unused") !== undefined);
  expect([nodes.after, tries < 30, notes]).toEqual([
    200,
    true,
    [expect.stringContaining("no part of the model fails")],
  ]);
});

test("a signal ends the search, with the smallest case so far", async () => {
  const controller = new AbortController();
  const isFaulty = (testCase) => {
    if (opsOf(testCase.model).length < 8) controller.abort();
    return having("Erf")(testCase);
  };
  const result = await reduce(chain(["Erf", ...Array(7).fill("Neg")]), isFaulty, { signal: controller.signal });
  expect(result).toMatchObject({ interrupted: true, tries: 2, nodes: { after: 4 } });
});

test("the output never replaces the source or another case, and an earlier result leaves no values behind", async () => {
  const path = await saved(chain(["Erf", "Neg"]));
  const into = async (output) => reduce(await load(path), having("Erf"), { output });
  await expect(into(dirname(path))).rejects.toThrow("it is the model that is being reduced");
  await expect(into(join(path, "below"))).rejects.toThrow("cannot");
  const output = scratch();
  mkdirSync(join(output, "test_data_set_0"));
  writeFileSync(join(output, "test_data_set_0/input_1.pb"), "");
  await into(output);
  expect(readdirSync(join(output, "test_data_set_0"))).toEqual(["input_0.pb", "output_0.pb"]);
  mkdirSync(join(output, "test_data_set_1"));
  await expect(into(output)).rejects.toThrow("holds test_data_set_1");
  const { files } = await into(join(output, "small.onnx"));
  expect(files.slice(0, 2)).toEqual([join(output, "small.onnx"), join(output, "small.inputs/input_0.pb")]);
});

describe("with a command", () => {
  /** Its script has `has(op)`, which looks for an op's name in the model's file. */
  const script = (code) => [
    process.execPath,
    "--eval",
    `const fs = require("fs"); const has = (op) => fs.readFileSync(process.argv[1]).includes(op); ${code}`,
  ];
  const unnamed = (...types) =>
    loadGraph({
      inputs: [{ name: "t0", type: "float32[2]" }],
      nodes: types.map((op, at) => ({ op, inputs: [`t${at}`], outputs: [`t${at + 1}`] })),
      outputs: [`t${types.length}`],
    });

  test.each([
    ["does not fail", script(""), {}, "does not fail on the whole model"],
    [
      "fails otherwise",
      script("console.error('Error: oops'); process.exit(1)"),
      { match: "boom" },
      "printed: Error: oops",
    ],
    ["is missing", ["no such program"], {}, "there is no such program; no shell reads the command"],
    ["has a faulty pattern", ["true"], { match: "(" }, "pattern to match cannot be used"],
  ])("one that %s is refused, and nothing is written", async (_, command, options, message) => {
    const folder = scratch();
    await expect(reduce(await unnamed("Erf"), command, { ...options, output: join(folder, "small") })).rejects.toThrow(
      message,
    );
    expect(readdirSync(folder)).toEqual([]);
  });

  test("another exit status is another failure", async () => {
    const { model, failure } = await reduce(await unnamed("Neg", "Erf"), script("process.exit(has('Erf') ? 3 : 1)"));
    expect([opsOf(model), failure.ending]).toEqual([["Erf"], 3]);
  });

  test("a pattern keeps the search from sliding to another failure, and without one a note warns of that", async () => {
    const command = script("console.log(has('Erf') ? 'boom' : 'usage'); process.exit(1)");
    const source = await unnamed("Neg", "Erf");
    expect(opsOf((await reduce(source, command, { match: /boom/g })).model)).toEqual(["Erf"]);
    expect((await reduce(source, command)).notes).toEqual([
      expect.stringContaining('at first the command printed "boom"'),
      expect.stringContaining("on an unrelated model"),
    ]);
  });

  test("with a timeout, hanging is a failure", async () => {
    const result = await reduce(await unnamed("Erf"), script("setInterval(Date, 1000)"), { timeout: 0.01 });
    expect(result.failure.ending).toBe("timeout");
  });

  test("the command line passes paths and words as they are, and writes a case", async () => {
    const [output, temporary] = [scratch(), scratch()];
    const code = `try {} finally {}; const [, , inputs, word] = process.argv;
      process.exit(has("Erf") && fs.existsSync(inputs + "/input_0.pb") && word === "$HOME; *" ? 1 : 0)`;
    const path = await saved(await unnamed("Neg", "Erf", "Abs"));
    const args = [BIN, "reduce", path, "-o", output, "--json", "--", ...script(code), "{}", "{inputs}", "$HOME; *"];
    const { status, stdout, stderr } = node(args, { env: { ...process.env, TMPDIR: temporary } });
    expect([status, stderr, readdirSync(temporary)]).toEqual([0, "", []]);
    expect(JSON.parse(stdout)).toMatchObject({ remaining: [{ op: "Erf" }], inputs: { t1: "float32[2]" } });
    expect((await runCase(output, {})).status).toBe("passed");
  });

  test.skipIf(process.platform === "win32")("Ctrl-C keeps the best so far, and ends the command", async () => {
    const [output, temporary, marker] = [scratch(), scratch(), join(scratch(), "pid")];
    const code = `if (has("Abs")) process.exit(1);
      fs.writeFileSync(${JSON.stringify(marker)}, String(process.pid));
      process.kill(process.ppid, "SIGINT");
      setInterval(Date, 1000)`;
    const path = await saved(await unnamed("Erf", "Abs", "Neg", "Sin"));
    const env = { ...process.env, TMPDIR: temporary };
    const child = spawn(process.execPath, [BIN, "reduce", path, "-o", output, "--", ...script(code)], {
      env,
      stdio: "ignore",
    });
    expect([(await once(child, "exit"))[0], readdirSync(temporary)]).toEqual([130, []]);
    expect(opsOf(await load(join(output, "model.onnx")))).toEqual(["Erf", "Abs"]);
    expect(() => process.kill(Number(readFileSync(marker, "utf8")), 0)).toThrow("ESRCH");
  });
});
