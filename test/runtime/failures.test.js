/** A run that fails leaves its session as it was. Each read, allocation and build is made to fail in turn. */
import { describe, expect, test, vi } from "vitest";
import { InputError } from "../../src/errors.ts";
import { compileParts } from "../../src/runtime/compile.ts";
import { Session } from "../../src/runtime/session.ts";
import { tensorToBytes } from "../../src/tensor/bytes.ts";
import { Weight } from "../../src/tensor/weight.ts";
import { branching, feedsFor } from "../support/branches.js";
import { ENGINES } from "../support/native.js";

const RUNS = [feedsFor(true), feedsFor(false), feedsFor(true, 50)];

/** Runs all of `RUNS` in a new session, in which operation number `failing` throws. A run that fails is repeated. */
async function resultsWith(engine, byData, failing) {
  let count;
  const fallible =
    (work) =>
    (...args) => {
      if (count !== undefined && count++ === failing) throw new InputError("injected");
      return work(...args);
    };
  const weightOf = (tensor) =>
    Weight.ofBytes(
      tensor.dtype,
      tensor.shape,
      fallible((offset, length) => tensorToBytes(tensor).subarray(offset, offset + length)),
    );
  const parts = compileParts(branching({ byData, weightOf }), { engine, threads: 1 });
  const session = new Session(parts.ports, parts.runnable);
  if (parts.engine) {
    const { device, generator } = parts.engine.backend;
    for (const [object, method] of [
      [device, "reserve"],
      [device, "load"],
      [generator.schedule, "allocate"],
    ]) {
      const original = object[method].bind(object);
      vi.spyOn(object, method).mockImplementation(fallible(original));
    }
  }
  count = 0;
  const results = [];
  for (const feeds of RUNS) {
    const { y0 } = await session.run(feeds).catch((error) => {
      expect(error.message).toContain("injected");
      return session.run(feeds);
    });
    results.push(y0.data.join());
  }
  session.release();
  return { results, count };
}

describe.each(ENGINES)("on the %s engine", (engine) => {
  test.each([false, true])("no failure changes a later result (a branch by data: %s)", async (byData) => {
    const { results, count } = await resultsWith(engine, byData, -1);
    expect(count).toBeGreaterThan(1);
    for (let failing = 0; failing < count; failing++) {
      const after = await resultsWith(engine, byData, failing);
      expect(
        after.results.map((result, run) => result === results[run]),
        `operation ${failing}`,
      ).not.toContain(false);
    }
  });
});
