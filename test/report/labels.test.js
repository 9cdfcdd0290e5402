import { expect, test } from "vitest";
import { abbreviateNames, abbreviateSizes } from "../../src/report/labels.ts";

const shortNames = (names, limit) => names.map(abbreviateNames(names, limit).short);

test("the prefix that most names share is dropped, at the end of a scope", () => {
  const names = ["/model/layers.0/Add", "/model/layers.1/Add", "/model/layers.10/Add", "Cast_3"];
  expect(shortNames(names)).toEqual(["~/layers.0/Add", "~/layers.1/Add", "~/layers.10/Add", "Cast_3"]);
  expect(abbreviateNames(names).legend).toEqual([["~", "/model"]]);
  expect(shortNames(["encoder.a", "encoder.b"])).toEqual(["~.a", "~.b"]);
  for (const few of [[], [""], ["/model/Add"], ["/0/a", "/0/b"]]) expect(shortNames(few)).toEqual(few);
});

test("a long name keeps its last scope, its numbers, and what tells it from another", () => {
  expect(shortNames(["/encoder/layer.3/attention/output/Add"], 24)).toEqual(["/…/layer.3/…/output/Add"]);
  expect(shortNames(["first/of_the_many/scopes/Add", "second/of_the_many/scopes/Add"], 14)).toEqual([
    "first/…/Add",
    "second/…/Add",
  ]);
});

test("names that differ have labels that differ", () => {
  const words = ["a", "attention", "layer.1", "x".repeat(30), `${"x".repeat(15)}y${"x".repeat(15)}`, "…", "~", ""];
  const names = words.flatMap((a) => words.flatMap((b) => words.map((c) => `${a}/${b}/${c}`)));
  for (const limit of [6, 20, 44]) expect(new Set(shortNames(names, limit)).size).toBe(names.length);
});

test("long symbols and expressions go to the legend, and numbers stay", () => {
  const sizes = ["batch", "SL", "sequence_length", "past_sequence_length + 1", "`p2o.DynamicDimension.12`"];
  const all = [...sizes, "(sequence_length + 1)//2 + batch", "-9223372036854775807"];
  const { short, legend } = abbreviateSizes(all);
  expect(all.map(short)).toEqual(["batch", "SL", "SL_2", "PSL + 1", "PDD12", "E1", "-9223372036854775807"]);
  expect(legend).toEqual([
    ["SL_2", "sequence_length"],
    ["PSL", "past_sequence_length"],
    ["PDD12", "`p2o.DynamicDimension.12`"],
    ["E1", "(SL_2 + 1)//2 + batch"],
  ]);
});
