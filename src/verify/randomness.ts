/** Which outputs depend on random ops. */
import { calledFunction } from "../analysis/functions.ts";
import { Fact } from "../graph/fact.ts";
import type { LocalFunction, Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp } from "../graph/op.ts";
import { definitionOf } from "../ops/registry.ts";
import type { Depth } from "./compare.ts";

function isRandom(graph: Model, node: Node, functions: readonly LocalFunction[]): boolean {
  if (isOp(node.op, "Dropout")) {
    const training = node.inputs[2];
    return training !== undefined && Fact.valuesOf(graph.fact(training))?.[0] !== 0;
  }
  const called = calledFunction(functions, node.op);
  const bodies = called ? [called.body] : bodiesOf(node.op);
  return (
    definitionOf(node.op)?.random === true ||
    bodies.some((body) => body.order().some((inner) => isRandom(body, inner, functions)))
  );
}

/** For each output of an analysed model, how much of it two runs are sure to share. */
export function repeatableDepths(model: Model): Depth[] {
  const random = new Set<number>();
  for (const node of model.order()) {
    const isKnown = node.outputs.every(({ fact }) => fact.constant || fact.values);
    const inherits = node.sources().some((source) => random.has(source.node));
    if (!isKnown && (inherits || isRandom(model, node, model.functions))) random.add(node.id);
  }
  return model.outputs.map(({ outlet }) => {
    const fact = model.fact(outlet);
    if (!random.has(outlet.node)) return "values";
    return Fact.symbolsOf(fact).every(({ kind }) => kind === "input") && (fact.shape || fact.items) ? "shape" : "type";
  });
}
