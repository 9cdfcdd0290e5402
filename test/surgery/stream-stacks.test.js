import fc from "fast-check";
import { test } from "vitest";
import { expectSameStream, leastChunk, randomStack } from "../support/streams.js";

const cases = fc.record({
  seed: fc.noShrink(fc.noBias(fc.nat())),
  multiple: fc.constantFrom(1, 2, 5),
  length: fc.integer({ min: 1, max: 60 }),
});

test("a random stack of layers streams what it gives for the whole signal", () =>
  fc.assert(
    fc.asyncProperty(cases, async ({ seed, multiple, length }) => {
      const model = randomStack(seed);
      await expectSameStream(model, multiple * leastChunk(model), length);
    }),
  ));
