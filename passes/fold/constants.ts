import * as D from "../../src/dims/index.ts";
import { Fact } from "../../src/graph/fact.ts";
import type { Node } from "../../src/graph/node.ts";
import { initializerOp, isOp, isStructural, opName } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import { isDequantiser } from "../../src/ops/traits.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";
import { type Rule, rule } from "../../src/rewrite/rule.ts";
import { isFloat } from "../../src/tensor/dtype.ts";
import { foldChain } from "./chains.ts";
import { bytesOf, growsFile, isStreamed, SMALL } from "./growth.ts";
import { computeOutputs } from "./recipes.ts";

/** With neither option, folding suits a file: it never makes that grow much, and keeps weights quantised. */
export interface FoldPolicy {
  /** Op types that are folded however much larger their results are than their inputs. */
  readonly mayGrow?: readonly string[];
  /** Leaves alone the ops that give a large strided view, which costs an engine nothing. */
  readonly keepViews?: boolean;
}

const dequantisedNodes = () => new Set<number>();

/** Whether a node dequantises a constant, or computes floats from one. Nodes come in evaluation order. */
function dequantises(node: Node, patch: Rewriter): boolean {
  const found = patch.shared(dequantisedNodes);
  const follows = node.sources().some((source) => found.has(source.node));
  const givesFloats = node.outputs.some(({ fact }) => fact.dtype && isFloat(fact.dtype));
  if (!isDequantiser(node.op) && !(follows && givesFloats)) return false;
  found.add(node.id);
  return true;
}

/** A sparse Constant stays a node: ONNX gives a sparse initializer a type that ordinary ops do not accept. */
function foldConstantNode(node: Node, patch: Rewriter) {
  if (node.op.attributes.has("sparse_value")) return undefined;
  const weight = known(patch.constantAt(node.output()));
  const stored = patch.read(node).attribute("value", "tensor");
  return patch.replaceAll(node, patch.add(initializerOp({ ...stored, name: undefined, weight }), []));
}

export const foldConstants = ({ mayGrow = [], keepViews = false }: FoldPolicy = {}): Rule =>
  rule({
    name: "fold-constants",
    equation: "f(x) = c, where no input of the model changes the result",
    exact: true,
    on: "any",
    rewrite(node, patch) {
      const { model, sweep } = patch;
      if (isStructural(node.op) || node.unsupported !== undefined) return;
      if (isOp(node.op, "Constant")) return foldConstantNode(node, patch);
      const read = node.outputs.filter(({ id }) => model.isRead(id));
      const facts = read.map(({ fact }) => fact);
      const isKnown = facts.every(({ constant }) => constant);
      if (!isKnown && !(node.op.deterministic && node.sources().every((source) => patch.constantAt(source)))) return;
      if (!mayGrow.includes("DequantizeLinear") && dequantises(node, patch)) return;
      if (keepViews && definitionOf(node.op)?.view && bytesOf(facts) > SMALL) return;
      // An engine holds every weight in memory anyway.
      if (!isKnown && !keepViews && node.sources().some((source) => isStreamed(patch.constantAt(source)))) return;

      const isTooLarge = (results: Fact[]) => !mayGrow.includes(opName(node.op)) && growsFile(model, [node], results);
      if (isTooLarge(facts.filter(({ shape }) => shape && D.isStatic(shape)))) return foldChain(patch, node);
      const all = isKnown ? node.outputs.map(({ fact }) => fact.constant) : computeOutputs(model, node, sweep.analysis);
      const weights = read.map(({ id }) => known(all?.[id.slot]));
      // Where data decides a size, it is known only now.
      if (isTooLarge(weights.map(Fact.constant))) return;
      for (const [index, { id }] of read.entries()) patch.shunt(id, patch.constant(weights[index]));
      return patch;
    },
  });
