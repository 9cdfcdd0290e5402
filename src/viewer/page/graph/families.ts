/** The families by which ops are coloured. */
import type { NodeData } from "../../protocol.ts";
import { append } from "./model-index.ts";

export interface Family {
  readonly label: string;
  /** The name of its colour in the style sheet. */
  readonly colour: string;
}

/** Each with the families of the protocol that it takes in. Those that say most about a model come first. */
const TABLE: readonly (Family & { readonly members: readonly string[] })[] = [
  { label: "Attention, recurrent", colour: "violet", members: ["attention", "recurrent"] },
  { label: "Convolution, product", colour: "blue", members: ["product", "window", "ml"] },
  { label: "Control flow, function", colour: "pink", members: ["control"] },
  { label: "Normalisation", colour: "green", members: ["normalise"] },
  { label: "Pooling, reduction", colour: "teal", members: ["pool", "reduce", "resample", "detect", "loss", "signal"] },
  { label: "Activation", colour: "orange", members: ["activation"] },
  { label: "Quantisation", colour: "brown", members: ["quantise"] },
  { label: "Elementwise", colour: "yellow", members: ["elementwise", "formula"] },
  { label: "Shape, index, other", colour: "grey", members: [] },
];

export const FAMILIES: readonly Family[] = TABLE;

export function familyOf(node: NodeData): Family {
  const name = node.bodies?.length ? "control" : (node.family ?? "");
  return TABLE.find(({ members }) => members.includes(name)) ?? TABLE[TABLE.length - 1];
}

/** The op types among some nodes, with the most telling first, and within a family the most frequent. */
export function tellingOps(nodes: readonly NodeData[]): string[] {
  const byOp = new Map<string, NodeData[]>();
  for (const node of nodes) append(byOp, node.op, node);
  const rank = ([node]: readonly NodeData[]) => FAMILIES.indexOf(familyOf(node));
  return [...byOp].sort(([, a], [, b]) => rank(a) - rank(b) || b.length - a.length).map(([op]) => op);
}
