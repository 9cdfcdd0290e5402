import { expect, test } from "vitest";
import { InvalidModelError } from "../../src/errors.ts";
import { buildModel } from "../support/graphs.js";

test.each([["Max"], ["Sum"], ["Concat", { axis: 0 }]])("%s without inputs is invalid", (type, attributes) => {
  const build = () => buildModel({}, (g) => g.op(type, [], attributes));
  expect(build).toThrow(InvalidModelError);
  expect(build).toThrow(/required input .* is missing/);
});
