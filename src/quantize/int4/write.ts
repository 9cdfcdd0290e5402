/** Writes a copy of a model in which some uses of matrices read their rounded forms. */
import { Analysis, type Builder } from "../../analysis/index.ts";
import { present } from "../../errors.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import { NameBook } from "../../graph/naming.ts";
import { graphsOf, isOp } from "../../graph/op.ts";
import type { Site } from "../form.ts";
import { Scopes } from "../scopes.ts";
import { copyWithSites } from "../sites.ts";
import { readNode } from "../weights.ts";
import type { Packing, Spelling } from "./spellings.ts";
import type { Use } from "./uses.ts";

/** A rounded matrix, and the uses that are to read it, each with the factor by which its result is to be multiplied. */
export interface Replacement {
  readonly packing: Packing;
  readonly ratios: ReadonlyMap<Use, number>;
}

const SUFFIXES = ["_int4", "_scales", "_zero_points"];

export function writeModel(original: Model, replacements: readonly Replacement[], spelling: Spelling): Model {
  const { model, find } = copyWithSites(original);
  if (replacements.length === 0) return model;
  for (const graph of graphsOf(model)) for (const [domain, opset] of spelling.imports) graph.opsets.set(domain, opset);
  const scopes = new Scopes(model);
  const names = new NameBook(model);
  const analysis = new Analysis([], { triesCases: false });

  for (const { packing, ratios } of replacements) {
    const uses = [...ratios.keys()];
    const [first] = uses;
    const home = uses.every(({ graph }) => graph === first.graph) ? find(first).graph : model;
    const stem = first.source.outputs[0].name ?? first.node.label;
    const stored = spelling
      .weights(packing)
      .map((weight, index) => home.addConstant(names.derive(stem, SUFFIXES[index]), weight));
    for (const [use, ratio] of ratios) {
      const site = find(use);
      const { graph, node } = site;
      const parts = stored.map((outlet) => scopes.bringInto(graph, { graph: home, outlet }));
      const place = graph === model ? "main" : graph === home ? "body" : "capturing-body";
      const g = analysis.builder(graph, () => node.label);
      const result =
        use.kind === "lookup"
          ? times(g, spelling.lookUp(g, node.input(1), parts, packing), ratio)
          : product(g, site, (x) => times(g, spelling.multiply(g, x, parts, packing, place), ratio));
      g.replace(node, result).apply(names);
    }
  }
  return model;
}

const times = (g: Builder, x: OutletId, factor: number) => (factor === 1 ? x : g.op("Mul", [x, factor]));

/** What a MatMul or Gemm gives, in terms of the product by its matrix. The matrix of a Gemm includes its alpha. */
function product(g: Builder, site: Site, multiply: (x: OutletId) => OutletId): OutletId {
  const { node } = site;
  if (isOp(node.op, "MatMul")) return multiply(node.input());
  const op = present(readNode(site));
  const sums = multiply(op.flag("transA") ? g.op("Transpose", [node.input()], { perm: [1, 0] }) : node.input());
  const beta = op.float("beta");
  return op.has(2) && beta !== 0 ? g.op("Add", [sums, times(g, node.input(2), beta)]) : sums;
}
