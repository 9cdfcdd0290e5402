import { expect, test } from "vitest";
import { listRules, optimize, rule } from "../../src/index.ts";
import { buildModel } from "../support/graphs.js";
import { opCounts } from "../support/rules.js";

const drop = (type, exact) =>
  rule({ name: `drop-${type}`, exact, on: [type], rewrite: (node, patch) => patch.replace(node, node.input()) });
const passes = [drop("Abs", true), drop("Neg", true), drop("Sin", false)];
const source = buildModel({ x: [2] }, (g, { x }) => ["Abs", "Neg", "Sin", "Cos"].reduce((y, op) => g.op(op, [y]), x));

test.each([
  [{}, ["Cos"]],
  [{ skip: ["drop-Abs"] }, ["Abs", "Cos"]],
  [{ only: ["drop-Abs", "drop-Sin"] }, ["Neg", "Cos"]],
  [{ exact: true }, ["Sin", "Cos"]],
  [{ only: [] }, ["Abs", "Neg", "Sin", "Cos"]],
])("%j leaves %j", (options, left) => {
  const { model, report } = optimize(source, { passes, ...options });
  expect(Object.keys(opCounts(model))).toEqual(left);
  expect(report.improved).toBe(left.length < 4);
  expect(listRules({ passes, ...options })).toHaveLength(4 - left.length);
});

test.each([
  [{ skip: ["drop-Ngg"] }, 'did you mean "drop-Neg"'],
  [{ only: ["fold"] }, "--list-rules"],
  [{ only: ["drop-Abs"], skip: ["drop-Abs"] }, "both chosen and skipped"],
  [{ only: ["drop-Sin"], exact: true }, "not among the exact rules"],
])("%j is refused", (options, message) => {
  expect(() => optimize(source, { passes, ...options })).toThrow(message);
});
