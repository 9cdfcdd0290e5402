import type { Proto } from "./messages.ts";

/** The tensors that a graph, or a body at any depth in it, reads or lists as an input or output. */
export function usedNames(graph: Proto<"Graph">): Set<string | undefined> {
  const names = new Set<string | undefined>();
  const graphs = [graph];
  for (const { input = [], output = [], node: nodes = [] } of graphs) {
    for (const { name } of [...input, ...output]) names.add(name);
    for (const node of nodes) {
      for (const name of node.input ?? []) names.add(name);
      for (const { g, graphs: listed = [] } of node.attribute ?? []) {
        for (const body of g ? [g, ...listed] : listed) graphs.push(body);
      }
    }
  }
  return names;
}
