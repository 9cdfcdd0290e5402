import { expect, test } from "vitest";
import { lint } from "../src/lint/lint.ts";
import { body, graph } from "./lint/graphs.js";
import { READERS, trial } from "./support/fuzz.js";

const RUNS = Number(process.env.FUZZ_RUNS ?? 200);

test.each(Object.keys(READERS))(
  "a damaged %s file is used or refused",
  async (reader) => {
    const outcomes = new Set();
    for (let seed = 1; seed <= RUNS; seed++) outcomes.add(await trial(reader, seed));
    expect(outcomes).toEqual(new Set([true, false]));
  },
  100 * RUNS,
);

test("lint goes on past an If that has no condition", async () => {
  const attributes = { then_branch: body([], ["x"]), else_branch: body([], ["x"]) };
  const findings = await lint(graph([{ op: "If", outputs: ["y"], attributes }]));
  expect(findings.map(({ severity }) => severity)).toContain("error");
});
