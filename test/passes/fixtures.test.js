import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { optimize } from "../../passes/optimize.ts";
import { load } from "../../src/formats/load.ts";
import { interpret } from "../../src/interpreter/interpreter.ts";
import { assertClose } from "../support/close.js";
import { FIXTURES, inside, valuesFor } from "../support/fixtures.js";
import { assertFactHolds } from "../support/graphs.js";

function checkResults(model, dataSet, { compare = true }) {
  const results = interpret(model, valuesFor(model.inputs, dataSet, "input_"));
  for (const [index, wanted] of valuesFor(model.outputs, dataSet, "output_").entries()) {
    if (compare) assertClose(results[index], wanted, { rtol: 1e-4, atol: 1e-5 });
    else expect(String(results[index])).toBe(String(wanted));
    assertFactHolds(model.fact(model.outputs[index].outlet), wanted, new Map());
  }
}

const interfaceOf = ({ inputs, outputs }) => [inputs, outputs].map((ports) => ports.map(({ name }) => name));

describe.each(["layout", "traps"])("optimising %s", (group) => {
  const cases = readdirSync(join(FIXTURES, group)).filter((name) =>
    existsSync(join(FIXTURES, group, name, "model.onnx")),
  );

  test.each(cases)("%s", async (name) => {
    const folder = join(FIXTURES, group, name);
    const [expected = {}] = inside(folder, "expect.json").map((path) => JSON.parse(readFileSync(path, "utf8")));
    const source = await load(join(folder, "model.onnx"));
    const { model, report } = optimize(source);

    expect(interfaceOf(model)).toEqual(interfaceOf(source));
    expect([report.refusals, optimize(model).report.patches]).toEqual([[], []]);
    const count = (type) => report.after.get(type) ?? 0;
    for (const [type, most] of Object.entries(expected.max_op_counts ?? {}))
      expect(count(type)).toBeLessThanOrEqual(most);
    for (const [type, least] of Object.entries(expected.min_op_counts ?? {})) {
      expect(count(type)).toBeGreaterThanOrEqual(least);
    }
    if (name === "vendor_op_passthrough") expect(model.opsets).toEqual(source.opsets);
    else for (const dataSet of inside(folder, "test_data_set_")) checkResults(model, dataSet, expected);
  });
});
