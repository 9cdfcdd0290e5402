import fc from "fast-check";
import { expect, test } from "vitest";
import { TgcError } from "../../src/errors.ts";
import { compile } from "../../src/runtime/compile.ts";
import { assertClose } from "../support/close.js";
import { programs, roundingOf } from "../support/programs.js";

test("wasm equals the reference on random graphs, and refuses the sizes that it refuses", async () => {
  let compared = 0;
  await fc.assert(
    fc.asyncProperty(programs(), async ({ model, feeds }) => {
      const [wasm, reference] = [await compile(model), await compile(model, { engine: "reference" })];
      for (const feed of [...feeds, feeds[0]]) {
        const expected = await reference.run(feed).catch((error) => error);
        if (expected instanceof Error) {
          expect(expected).toBeInstanceOf(TgcError);
          await expect(wasm.run(feed)).rejects.toBeInstanceOf(TgcError);
          continue;
        }
        const actual = await wasm.run(feed);
        for (const name of wasm.outputNames) assertClose(actual[name], expected[name], roundingOf(expected[name]));
        compared++;
      }
      wasm.release();
    }),
  );
  expect(compared).toBeGreaterThan(200);
});
