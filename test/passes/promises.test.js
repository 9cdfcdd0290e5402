/** What `optimize` promises of any model, whichever rules there are. */
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import onnxProto from "onnx-proto";
import { expect, test } from "vitest";
import { toOnnx } from "../../src/formats/save.ts";
import { load, optimize, TgcError } from "../../src/index.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { assertClose } from "../support/close.js";
import { programs, roundingOf } from "../support/programs.js";

const FIXTURES = join(import.meta.dirname, "../../fixtures");
const MODELS = readdirSync(FIXTURES, { recursive: true }).filter((path) => path.endsWith("model.onnx"));

/** Of an output, only the named axes: a stale size is put right. */
function outline(bytes) {
  const { graph, irVersion, opsetImport, metadataProps, docString, producerName, domain, modelVersion } =
    onnxProto.onnx.ModelProto.decode(bytes).toJSON();
  const weights = new Set(Number(irVersion) < 4 ? graph.initializer?.map(({ name }) => name) : []);
  const axisNames = ({ type }) => type.tensorType?.shape?.dim?.flatMap(({ dimParam }) => dimParam ?? []);
  return {
    header: [irVersion, metadataProps, docString, producerName, domain, modelVersion, graph.name, graph.docString],
    opset: opsetImport.find(({ domain }) => !domain)?.version,
    inputs: graph.input?.filter(({ name }) => !weights.has(name)),
    outputs: graph.output.map(({ name }) => name),
    axes: graph.output.map(axisNames),
  };
}

test.each(MODELS)("%s keeps its outline, gives the same bytes twice, and is then done", async (name) => {
  const path = join(FIXTURES, name);
  const source = await load(path);
  const [bytes, again] = [source, source].map((model) => toOnnx(optimize(model).model));
  expect(Buffer.compare(bytes, again)).toBe(0);
  const { axes, ...kept } = outline(readFileSync(path));
  const { axes: newAxes, ...found } = outline(bytes);
  expect(found).toEqual(kept);
  expect(newAxes).toEqual(axes.map((names) => names && expect.arrayContaining(names)));
  expect(optimize(await load(bytes)).report.improved).toBe(false);
});

test("metadata stays", async () => {
  const { ModelProto } = onnxProto.onnx;
  const proto = ModelProto.decode(readFileSync(join(FIXTURES, "digits/model.onnx")));
  const notes = { docString: "reads digits", metadataProps: [{ key: "labels", value: "0-9" }], modelVersion: 7 };
  const bytes = ModelProto.encode(Object.assign(proto, notes)).finish();
  const saved = ModelProto.decode(toOnnx(optimize(await load(bytes)).model));
  expect(ModelProto.toObject(saved, { longs: Number })).toMatchObject(notes);
});

test("random programs give the same results, at sizes from 0", async () => {
  const seen = { patches: 0, empty: 0, single: 0 };
  const property = fc.asyncProperty(programs(), async ({ model: source, feeds }) => {
    const { model, report } = optimize(source);
    const saved = (await load(toOnnx(model))).analyse();
    expect(report.refusals).toEqual([]);
    seen.patches += report.patches.length;
    for (const { x, z } of feeds) {
      let expected;
      try {
        expected = interpret(source, [x, z]);
      } catch (error) {
        if (error instanceof TgcError) continue;
        throw error;
      }
      seen.empty += x.size === 0;
      seen.single += x.shape[0] === 1;
      for (const [slot, result] of interpret(saved, [x, z]).entries()) {
        assertClose(result, expected[slot], roundingOf(expected[slot]));
      }
    }
  });
  await fc.assert(property, { numRuns: 300 });
  expect(Math.min(...Object.values(seen))).toBeGreaterThan(20);
}, 60000);
