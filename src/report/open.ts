/** The tensors whose type or shape is open, by the node at which each became so. */
import type { Opening } from "../analysis/open.ts";
import { printable } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import { opName } from "../graph/op.ts";
import { factData } from "./facts.ts";
import { plural, type Style, table } from "./text.ts";

export const openingData = ({ node, reason, outlets }: Opening): object => ({
  node: node.label,
  op: opName(node.op),
  reason,
  tensors: outlets.map(({ name, fact }) => ({ name, ...factData(fact) })),
});

export function formatOpenings(openings: readonly Opening[], style: Style): string {
  const lines = openings.flatMap(({ node, reason, outlets }) => [
    `  ${node} leaves ${plural(outlets.length, "tensor")} open: ${printable(reason)}`,
    ...table(outlets.map(({ name = "", fact }) => [printable(name), Fact.format(fact)])).map((row) => `    ${row}`),
  ]);
  return [style.bold("Unknown"), ...(lines.length > 0 ? lines : ["  Every type and shape is known."])].join("\n");
}
