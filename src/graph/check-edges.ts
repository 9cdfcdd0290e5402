import type { Model } from "./model.ts";
import { bodiesOf, captureSlot, isStructural } from "./op.ts";

/** A failure here is a bug in whatever edited the graph, so it is a plain Error. */
export function checkEdges(model: Model, captureCount = Number.POSITIVE_INFINITY): void {
  const { nodes } = model;
  // Each successor is matched to an input that points back, and none twice. With equal counts, that is a bijection.
  const firstInlet = new Int32Array(model.nextId);
  let inlets = 0;
  for (const node of nodes) {
    firstInlet[node.id] = inlets;
    inlets += node.inputs.length + node.captures.length;
  }
  const listed = new Uint8Array(inlets);
  for (const node of nodes) {
    for (let slot = 0; slot < node.outputs.length; slot++) {
      const { id, successors } = node.outputs[slot];
      for (let place = 0; place < successors.length; place++) {
        const inlet = successors[place];
        const reader = model.node(inlet.node);
        if ((inlet.captured ? reader.captures : reader.inputs)[inlet.slot] !== id) {
          throw new Error(`broken edge: ${node} lists ${inlet} of ${reader} as a successor, but that does not read it`);
        }
        const index = firstInlet[reader.id] + inlet.slot + (inlet.captured ? reader.inputs.length : 0);
        if (listed[index]++) throw new Error(`broken edge: ${node} lists ${inlet} of ${reader} twice`);
      }
    }
  }
  for (const node of nodes) {
    const { id, op, inputs, captures } = node;
    for (let index = 0; index < inputs.length + captures.length; index++) {
      const source = index < inputs.length ? inputs[index] : captures[index - inputs.length];
      if (source && !listed[firstInlet[id] + index]) {
        throw new Error(`broken edge: ${node} reads ${source}, which does not list it as a successor`);
      }
    }
    if ((captureSlot(op) ?? -1) >= captureCount) throw new Error(`broken edge: ${node} captures nothing`);
    for (const body of bodiesOf(op)) checkEdges(body, captures.length);
  }
  for (const { outlet } of model.outputs) model.outlet(outlet);
  for (const { name, outlet } of model.inputs) {
    if (!isStructural(model.node(outlet.node).op, "Input")) throw new Error(`broken edge: ${name} is not at an input`);
  }
}
