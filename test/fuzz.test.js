import { expect, test } from "vitest";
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
