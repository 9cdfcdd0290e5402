import { copyFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { toViewerPage } from "../../src/viewer/index.ts";
import { fixture, refusal, scratch, tgc, tgcJson } from "../bin/process.js";
import { inspect, jsonModel, named } from "./models.js";

const sourceText = (html) => html.match(/id="tgc-source">(.*?)<\/script>/s)[1];
const recordedIn = (html) => JSON.parse(sourceText(html)).recorded;

/** Every place in which a model can keep a value has one that starts with these digits. */
function secretive(digits) {
  const [float, integer] = [Number(`0.${digits}`), Number(digits)];
  const node = (op, inputs, name, attributes, domain) => ({ name, op, domain, inputs, outputs: [name], attributes });
  const nodes = [
    node("Constant", [], "tensor", { value: { type: "float32[2]", data: [float, float] } }),
    node("Constant", [], "floats", { value_floats: [float, float] }),
    node("Constant", [], "float", { value_float: float }),
    node("Constant", [], "ints", { value_ints: [integer, integer] }),
    node("Sum", ["x", "w", "scalar", "tensor", "floats", "float"], "sum"),
    node("Shape", ["x"], "shape"),
    node("Add", ["shape", "ints"], "values"),
    node("ConstantOfShape", ["shape"], "fill", { value: { type: "float32[1]", data: [float] } }),
    node("Cast", ["large"], "overflow", { to: 10 }),
    node("Reshape", ["sum", "target"], "flat"),
    node("LinearRegressor", ["x"], "line", { coefficients: [float, float], intercepts: [float] }, "ai.onnx.ml"),
    node("Blob", ["x"], "blob", { code: digits.repeat(20), table: Array(40).fill(integer) }, "acme"),
    // The second model reads a weight where the first reads an input.
    node("Mul", ["x", digits.endsWith("1") ? "x" : "w"], "rewired"),
  ];
  return jsonModel(
    {
      inputs: [{ name: "x", type: "float32[n, 2]" }],
      outputs: ["flat", "values", "fill", "overflow", "line", "blob", "rewired"].map((name) => ({ name })),
      initializers: [
        { name: "w", type: "float32[2]", data: [float, float] },
        { name: "scalar", type: "float32[]", data: float },
        { name: "large", type: "float32[1]", data: [integer] },
        { name: "target", type: "int64[1]", data: [-1] },
      ],
      nodes,
    },
    { opsets: { "ai.onnx": 17, "ai.onnx.ml": 3, acme: 1 } },
  );
}

test("a saved page holds no weight, as digits or as bytes", async () => {
  const [first, other] = [secretive("87321"), secretive("87322")];
  const { ask } = await inspect(first, { other });
  for (const question of ["graph", "findings", "optimized", "diff"])
    expect(JSON.stringify(await ask(question))).toContain("8732");

  const html = await toViewerPage(first, { other });
  const recorded = recordedIn(html);
  for (const question of ["graph", "findings", "optimized", "diff"])
    expect(recorded[question]).toHaveProperty("answer");
  expect(sourceText(html).match(/.{0,80}8732.{0,20}/g)).toBeNull();
  expect(Buffer.from(sourceText(html)).includes(Buffer.from(Float32Array.of(0.87321).buffer))).toBe(false);
  // Nothing else in the page depends on the model, so no other encoding can hold a weight.
  const rest = (page) => page.replace(sourceText(page), "").replace(/<title>.*/, "");
  expect(rest(html) === rest(await toViewerPage())).toBe(true);

  const { graph } = recorded.graph.answer.model;
  expect(named(graph, "target").preview).toBe("[-1]");
  expect(named(graph, "overflow").attributes).toEqual([{ name: "to", text: "10 (float16)" }]);
  expect(named(graph, "line").attributes[0].text).toBe("2 floats, not saved");
});

test("text from a model cannot end its element", async () => {
  const name = "</script><!--<script>$&\u2028";
  const html = await toViewerPage(
    jsonModel({
      inputs: [{ name, type: "float32[2]" }],
      outputs: [{ name: "y" }],
      nodes: [{ op: "Relu", inputs: [name], outputs: ["y"] }],
    }),
  );
  expect(named(recordedIn(html).graph.answer.model.graph, name).role).toBe("input");
  expect(html.match(/<\/script|<!--/gi)).toEqual(Array(4).fill("</script"));
  expect(html).toContain("connect-src 'none'");
});

test("the command writes the page of a faulty model, with no path in it, and exits with 2", () => {
  const folder = scratch();
  const [model, output] = [join(folder, "a<b>.onnx"), join(folder, "page.html")];
  copyFileSync(fixture("faulty/external_data_missing.onnx"), model);
  const { status, stdout } = tgc("view", model, "-o", output, "--json");
  expect(status).toBe(2);
  expect(JSON.parse(stdout)).toMatchObject({ output, faults: [{ file: "a<b>.onnx", kind: "data-file" }] });
  const html = readFileSync(output, "utf8");
  expect(html.includes(folder) || html.includes("a<b>")).toBe(false);
  expect(recordedIn(html).graph.answer.model.missingFiles).toEqual(["model.onnx.data"]);
});

test("the command takes the model options, and refuses what makes no sense", () => {
  const [model, output] = [fixture("dense/model.json"), join(scratch(), "page.html")];
  expect(tgcJson("view", model, "--set", "batch=4", "-o", output)).toEqual({ output, faults: [] });
  const { graph } = recordedIn(readFileSync(output, "utf8")).graph.answer.model;
  expect(named(graph, "relu").outputs[0].fact.shape).toEqual([4, 3]);
  expect(refusal("view", model, "-o", "model.onnx")).toContain("in .html");
  expect(refusal("view", model, "--port", "70000")).toContain("from 0 to 65535");
});
