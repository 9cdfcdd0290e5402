import { expect, test } from "vitest";
import { closedIn, descendantsOf, membersOf } from "../../src/viewer/page/graph/box.ts";
import { MAX_LEVEL } from "../../src/viewer/page/graph/grouping.ts";
import { isGate, levelOf } from "../../src/viewer/page/graph/levels.ts";
import { Outline } from "../../src/viewer/page/graph/outline.ts";
import { search } from "../../src/viewer/page/graph/search.ts";
import { cutIntoSections } from "../../src/viewer/page/graph/sections.ts";
import { formatAmount, Sizes } from "../../src/viewer/page/sizes.ts";

/** `build` gets `add(name, inputs, fields)`, which gives the new node's tensor, and returns the outputs by name. */
function outlineOf(build) {
  const nodes = [];
  function add(name, inputs = [], { fact = {}, ...fields } = {}) {
    const id = String(nodes.length);
    const outputs = [{ id: `${id}:0`, name: `${name}_out`, fact }];
    nodes.push({
      id,
      name,
      op: "Add",
      role: inputs.length > 0 ? "op" : "input",
      inputs,
      outputs,
      attributes: [],
      ...fields,
    });
    return `${id}:0`;
  }
  const outputs = Object.entries(build(add)).map(([name, tensor]) => ({ name, tensor }));
  return new Outline({ file: "model.onnx", graph: { name: "", nodes, outputs } });
}

const range = (length) => Array.from({ length }, (_, at) => at);
const chain = (add, start, length, name) => range(length).reduce((last, at) => add(name(at), [last]), start);
const titles = (boxes) => boxes.map(({ title }) => title);
const layered = (name, fields = () => ({})) =>
  outlineOf((add) => ({
    y: range(60).reduce(
      (last, at) => add(name(Math.floor(at / 20), at), [last], fields(Math.floor(at / 20))),
      add("x"),
    ),
  }));

test.each([
  ["PyTorch", layered((layer, at) => `/model/layers.${layer}/Add_${at}`)],
  ["TensorFlow", layered((layer, at) => `model/layers.${layer}/add_${at}`)],
  ["dots", layered((layer, at) => `model.layers.${layer}.add_${at}`)],
  [
    "dynamo",
    layered(
      (_, at) => `node_${at}`,
      (layer) => ({ scope: ["model", `model.layers.${layer}`] }),
    ),
  ],
  ["gaps", layered((layer, at) => (at % 4 === 1 ? `Add__${at}` : `model/layers.${layer}/add_${at}`))],
])("scopes become groups: %s", (_, { root }) => {
  expect(titles(root.children)).toEqual(["x", "layers.0", "layers.1", "layers.2", "y"]);
  expect(root.children.map((box) => membersOf(box).length)).toEqual([1, 20, 20, 20, 1]);
});

test("a chain of scopes is one group, and an op's name leaves out its groups", () => {
  const { root } = layered((layer, at) => `/block${layer}/inner/most/Add_${at}`);
  expect(root.children[1].title).toBe("block0/inner/most");
  expect(root.children[1].children[3].shortName).toBe("Add_3");
});

test("a small model is not folded, and its weights lie in their readers", () => {
  const outline = outlineOf((add) => {
    const weight = add("w", [], { role: "weight" });
    return { y: chain(add, add("/a/first", [add("x"), weight]), 9, (at) => `/b/Add_${at}`) };
  });
  expect(outline.root.children.map(({ kind }) => kind)).toEqual(["input", ...Array(10).fill("op"), "output"]);
  expect(outline.boxOf("0").node.name).toBe("/a/first");
});

test("no level of a long graph without names is large, and every op is in one box", () => {
  const { root, boxes } = outlineOf((add) => ({ y: chain(add, add("x"), 3000, (at) => `n${at}`) }));
  const all = descendantsOf(root);
  expect(Math.max(...all.map(({ children }) => children.length))).toBeLessThanOrEqual(MAX_LEVEL);
  expect(all.filter(({ kind }) => kind === "op").map(({ key }) => Number(key) - 1)).toEqual(range(3000));
  expect(boxes.size).toBe(all.length);
});

test("sections end where no residual connection crosses", () => {
  const steps = range(139).map((at) => [at, at + 1]);
  const residuals = range(19).map((block) => [7 * block + 6, 7 * block + 13]);
  const sections = cutIntoSections(range(140), [...steps.filter(([at]) => at % 7 !== 6), ...residuals]);
  expect(sections.flat()).toEqual(range(140));
  expect(sections.length).toBeGreaterThan(3);
  expect(sections.map(([first]) => first % 7)).toEqual(sections.map(() => 0));
});

test("the arithmetic of sizes is folded, but not where it is read from outside", () => {
  const size = { fact: { values: ["n"] } };
  const { root } = outlineOf((add) => {
    const x = add("x");
    const shared = add("shared", [x], size);
    const own = range(4).reduce((last, at) => add(`size${at}`, [last], size), shared);
    return { y: chain(add, add("reader", [x, shared, own]), 50, (at) => `n${at}`) };
  });
  const folded = descendantsOf(root).filter(({ kind }) => kind === "side");
  expect(folded.map(({ children }) => children.map(({ node }) => node.name))).toEqual([
    ["size0", "size1", "size2", "size3"],
  ]);
});

const decoder = () =>
  outlineOf((add) => {
    const mask = add("mask");
    const outputs = {};
    let hidden = add("ids");
    for (const layer of range(30)) {
      const present = add(`/layers.${layer}/Concat`, [hidden, add(`past.${layer}.key`)]);
      hidden = chain(add, add(`/layers.${layer}/masked`, [present, mask]), 3, (at) => `/layers.${layer}/Add_${at}`);
      outputs[`present.${layer}.key`] = present;
    }
    return { ...outputs, logits: hidden };
  });

test("a decoder's caches and mask leave its overview a chain", () => {
  const outline = decoder();
  const layers = range(30).map((layer) => `layers.${layer}`);
  expect(titles(closedIn(outline.root, outline.firstOpen()))).toEqual([
    "mask",
    "ids",
    "past",
    ...layers,
    "present",
    "logits",
  ]);
  const drawn = levelOf(outline.root).edges.filter(({ isHidden }) => !isHidden);
  const others = drawn
    .map(({ from, to }) => `${from.title} ${to.title}`)
    .filter((ends) => !/^layers.* layers/.test(ends));
  expect(drawn.length - others.length).toBe(29);
  expect(others.sort()).toEqual([
    "ids layers.0",
    "layers.29 logits",
    "layers.29 present",
    "mask layers.0",
    "past layers.0",
  ]);
});

test("each link into or out of a group goes on inside it, as a tag where no line leads there", () => {
  const { gates, edges } = levelOf(decoder().root.children.find(({ title }) => title === "layers.7"));
  expect(gates.map(({ kind, far, isTag }) => `${kind} ${far.title}${isTag ? " tag" : ""}`).sort()).toEqual([
    "entry layers.6",
    "entry mask tag",
    "entry past tag",
    "exit layers.8",
    "exit present tag",
  ]);
  const inner = edges.filter(({ from }) => isGate(from)).map(({ from, to }) => `${from.far.title} ${to.shortName}`);
  expect(inner.sort()).toEqual(["layers.6 Concat", "mask masked", "past Concat"]);
});

test("search takes parts of names, tensors and op types, and puts whole names first", () => {
  const outline = outlineOf((add) => ({ result: add("relu", [add("/a/Relu_1", [add("x")], { op: "Softmax" })]) }));
  const names = (query) => search(outline, query).map(({ name }) => name);
  expect(names("RELU")).toEqual(["relu", "/a/Relu_1"]);
  expect(names("1_out")).toEqual(["/a/Relu_1_out"]);
  expect(names("softm a/")).toEqual(["/a/Relu_1"]);
  expect(names("esul")).toEqual(["result"]);
  expect([names(" "), names(".*")]).toEqual([[], []]);
});

test("shapes keep the symbols that are not set, and costs say when they leave something out", () => {
  const symbols = [
    { name: "batch", usual: 2 },
    { name: "n", usual: 10 },
  ];
  const sizes = new Sizes(symbols, new Map([["n", 0]]));
  expect(sizes.fact({ dtype: "int64", shape: ["batch", "n + 1", "batch*n + batch", null, "4//n"] })).toBe(
    "int64[batch, 1, batch, ?, ?]",
  );
  expect(formatAmount(sizes.total([{ value: "1000*batch" }, undefined, { value: 500 }]), "B")).toBe("2.5 kB");
  expect(formatAmount(sizes.total([{ value: 999_900 }, { value: "4//n" }]), "FLOP")).toBe("≥ 1 MFLOP");
});
