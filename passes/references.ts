/** Keeps a file's quantisation annotations and training steps true while its graph is rewritten. */
import { quote } from "../src/errors.ts";
import type { Annotation } from "../src/graph/declared.ts";
import { Fact } from "../src/graph/fact.ts";
import type { OutletId } from "../src/graph/ids.ts";
import type { Model } from "../src/graph/model.ts";
import { graphsOf, initializerOp, inputOp, isStructural, storedValue } from "../src/graph/op.ts";
import { makeOp } from "../src/ops/spell.ts";

/** Ends what a `hold` function began, and gives what the user should know. */
type Release = () => string[];

/** A graph's tensors, by their own and their public names. */
function tensorsOf(graph: Model): Map<string, OutletId> {
  const outlets = graph.nodes.flatMap(({ outputs }) => outputs);
  return new Map([
    ...outlets.flatMap(({ name, id }) => (name === undefined ? [] : [[name, id] as const])),
    ...[...graph.inputs, ...graph.outputs].map(({ name, outlet }) => [name, outlet] as const),
  ]);
}

const annotatedGraphs = (model: Model) => graphsOf(model).filter(({ notes }) => notes?.annotations);

/** No node reads an annotation's scale and zero point, so they are put back for each annotated tensor that survives. */
export function holdAnnotations(model: Model): Release {
  const held = new Map<Annotation, Map<string, ReturnType<typeof storedValue>>>();
  for (const graph of annotatedGraphs(model)) {
    const tensors = tensorsOf(graph);
    const stored = (name: string) => {
      const outlet = tensors.get(name);
      return outlet && storedValue(graph.node(outlet.node).op);
    };
    for (const annotation of graph.notes?.annotations ?? []) {
      if (!tensors.has(annotation.tensor)) continue;
      held.set(annotation, new Map(annotation.parameters.map((name) => [name, stored(name)])));
    }
  }
  return () => {
    const lost = new Set(held.keys());
    for (const graph of annotatedGraphs(model)) {
      const tensors = tensorsOf(graph);
      for (const annotation of graph.notes?.annotations ?? []) {
        if (!tensors.has(annotation.tensor)) continue;
        lost.delete(annotation);
        for (const [name, value] of held.get(annotation) ?? []) {
          if (value && !tensors.has(name)) tensors.set(name, graph.addNode(name, initializerOp(value)).output());
        }
      }
    }
    const [first] = lost;
    if (!first) return [];
    const subject = lost.size === 1 ? "the tensor" : `${lost.size} tensors, such as`;
    return [
      `quantization_annotation loses its entry for ${subject} ${quote(first.tensor)}, which the model no longer has`,
    ];
  };
}

/**
 * Training reads some tensors and assigns some weights. Until the release, the former are outputs and the latter inputs,
 * so no rule removes the one or folds the other.
 */
export function holdTraining(model: Model): Release {
  const { training } = model.properties.notes ?? {};
  if (!training) return () => [];
  const tensors = tensorsOf(model);
  const names = [...new Set([...training.reads, ...training.assigns])];
  if (!names.every((name) => tensors.has(name)))
    return () => ["training_info is left out: it names tensors that are gone"];
  const inputCount = model.inputs.length;
  const outputCount = model.outputs.length;
  const assigned = new Set(training.assigns);
  const wanted = new Set(names);
  for (const [name, outlet] of tensors) {
    if (!wanted.has(name)) continue;
    model.addOutput(name, outlet);
    const node = model.node(outlet.node);
    const stored = isStructural(node.op, "Initializer") && assigned.has(name) && storedValue(node.op);
    if (!stored) continue;
    node.op = inputOp(stored);
    node.outputs[0].given = Fact.tensor(stored.weight.dtype, stored.weight.shape);
    model.inputs = [...model.inputs, { name, outlet }];
  }
  return () => {
    for (const { outlet } of model.inputs.slice(inputCount)) {
      const node = model.node(outlet.node);
      const stored = storedValue(node.op);
      if (stored) node.op = initializerOp(stored);
      node.outputs[0].given = undefined;
    }
    model.inputs = model.inputs.slice(0, inputCount);
    const read = model.outputs.slice(outputCount);
    model.outputs = model.outputs.slice(0, outputCount);
    const publicNames = new Set([...model.inputs, ...model.outputs].map(({ name }) => name));
    const identity = makeOp("Identity", {}, model.opsets.get(""));
    for (const { name, outlet } of read) {
      const keepsName = model.outlet(outlet).name === name && !model.isOutput(outlet);
      if (!keepsName && !publicNames.has(name)) model.addNode(name, identity, [outlet]);
    }
    return ["the tensors that training_info reads or assigns were neither folded nor fused"];
  };
}
