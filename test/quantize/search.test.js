import { expect, test } from "vitest";
import { chooseKept, rankByHarm } from "../../src/quantize/search.ts";
import { range } from "../../src/tensor/shape.ts";

/** Searches layers whose errors add up, and whose own losses give no hint. */
async function search(errors, allowed) {
  let trials = 0;
  const trial = async (lowered) => {
    trials++;
    return [...lowered].reduce((sum, layer) => sum + errors[layer], 0);
  };
  const ranked = await rankByHarm(range(errors.length), () => 1, trial, allowed);
  const kept = await chooseKept(ranked, async (lowered) => (await trial(lowered)) <= allowed);
  return { kept: kept.sort((a, b) => a - b), trials };
}

test.each([8, 100, 4096])(
  "three harmful layers among %i are found in a few trials for each doubling",
  async (count) => {
    const harmful = [1, count >> 1, count - 1];
    const errors = range(count).map((layer) => (harmful.includes(layer) ? 0.2 : 0.004 / count));
    const { kept, trials } = await search(errors, 0.01);
    expect(kept).toEqual(harmful);
    expect(trials).toBeLessThanOrEqual(10 * Math.log2(count));
  },
);

test("where every layer does some harm, just enough of them are kept", async () => {
  const { kept, trials } = await search(new Array(1000).fill(1), 700);
  expect(kept).toHaveLength(300);
  expect(trials).toBeLessThanOrEqual(100);
});

test("every layer is kept if no one of them passes alone", async () => {
  expect((await search([1], 0.5)).kept).toEqual([0]);
  expect((await search([1, 1, 1], 0.5)).kept).toEqual([0, 1, 2]);
});

test("a layer that was ranked too high is given back", async () => {
  expect(await chooseKept(["a", "b", "c", "d"], async (lowered) => !lowered.has("c"))).toEqual(["c"]);
});
