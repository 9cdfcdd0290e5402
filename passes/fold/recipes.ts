/**
 * Computes a node on constants. The work is deferred if it cannot fail, and is otherwise done at once if it is cheap.
 */

import { AnalysableModel, type Analysis, applicationOf, disputeOf } from "../../src/analysis/index.ts";
import * as D from "../../src/dims/index.ts";
import { TgcError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { isStructural } from "../../src/graph/op.ts";
import { Interpreter } from "../../src/interpreter/interpreter.ts";
import { MAX_FOLD_WORK } from "../../src/limits.ts";
import { formulaOf, isPrimitive } from "../../src/ops/apply.ts";
import { concrete, known, OpContext } from "../../src/ops/context.ts";
import { definitionOf } from "../../src/ops/registry.ts";
import { isInteger } from "../../src/tensor/dtype.ts";
import { partsOf } from "../../src/tensor/formula.ts";
import { sizeOf, spanOf } from "../../src/tensor/shape.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import { Weight } from "../../src/tensor/weight.ts";

/** A recipe that would run more nodes than this is computed at once, so that chains neither recurse nor repeat. */
const MAX_STEPS = 16;

/** The output of a node on constants, which is computed when it is read. */
class DeferredOutput extends Weight {
  constructor(
    fact: Fact,
    recipe: () => Tensor,
    /** How many nodes the recipe runs, with those of its deferred inputs. */
    readonly steps: number,
  ) {
    super(known(fact.dtype), concrete(known(fact.shape)), { recipe });
  }
}

const countOf = ({ shape }: Fact) => (shape && D.isStatic(shape) ? sizeOf(shape) : 0);

const isEmptyButLong = ({ shape }: Fact) =>
  shape && D.isStatic(shape) && shape.includes(0) && spanOf(shape) > MAX_FOLD_WORK;

/**
 * The work of running a node. It is 0 for one that takes a single pass over its result and that no value can make
 * fail, which is therefore safe to put off.
 */
function workOf(model: Model, node: Node, analysis: Analysis): number {
  if (isStructural(node.op)) return 0;
  const factOf = model.fact.bind(model);
  const definition = known(definitionOf(node.op));
  if (!isPrimitive(definition)) {
    const { body } = known(analysis.expand(node, factOf));
    return body.order().reduce((work, step) => work + workOf(body, step, analysis), 0);
  }
  const op = new OpContext(known(applicationOf(node, factOf)));
  const outputs = node.outputs.map(({ fact }) => fact);
  if ([...op.facts(), ...outputs].some(isEmptyButLong)) return Number.POSITIVE_INFINITY;
  if (definition.reshape || definition.view || definition.moves === "all") return 0;
  if (definition.formula && op.facts().every(({ dtype }) => dtype !== "string")) {
    const parts = partsOf(formulaOf(definition, op));
    if (!parts.some((part) => isInteger(part.dtype) && ["div", "mod", "rem", "pow"].includes(part.op))) return 0;
  }
  const [inputCount, outputCount] = [op.facts(), outputs].map((facts) => facts.reduce((n, f) => n + countOf(f), 0));
  // An op whose output size depends on data has to search or sort, which may compare each element with every other.
  const isSized = node.outputs.every(({ name, fact }) => name === undefined || D.isStatic(known(fact.shape)));
  if (!isSized) return 1 + inputCount ** 2;
  return 1 + inputCount + outputCount + concrete([definition.flops?.(op, outputs) ?? 0])[0];
}

/** A node that fails on its constants stays in the model, and fails in the runs that reach it. */
function unlessItFails<T>(run: () => T): T | undefined {
  try {
    return run();
  } catch (error) {
    if (error instanceof TgcError) return undefined;
    throw error;
  }
}

/** The outputs of a deterministic node whose inputs are all constant. Undefined where they are disputed or would take long. */
export function computeOutputs(
  model: Model,
  node: Node,
  analysis: Analysis,
  weightAt = (source: OutletId) => known(model.fact(source).constant),
): (Weight | undefined)[] | undefined {
  const applied = applicationOf(node, (source) => Fact.constant(weightAt(source)));
  if (applied && disputeOf(applied)) return undefined;
  const weights = node.inputs.map((source) => source && weightAt(source));
  if (!node.outputs.every(({ name, fact }) => name === undefined || (fact.shape && Fact.isComplete(fact)))) return;
  const work = workOf(model, node, analysis);
  if (work > MAX_FOLD_WORK) return;
  // A model of its own, as the node loses its inputs when it is replaced.
  const alone = new AnalysableModel();
  const inputs = weights.map((weight, slot) => weight && alone.addConstant(`input${slot}`, weight));
  const twin = alone.addNode(
    node.name,
    node.op,
    inputs,
    node.outputs.map(({ name }) => name),
  );
  const run = () =>
    new Interpreter().runNode(
      alone,
      twin,
      weights.map((weight) => weight?.tensor()),
    );
  const steps = weights.reduce((total, weight) => total + (weight instanceof DeferredOutput ? weight.steps : 0), 1);
  if (work > 0 || steps > MAX_STEPS)
    return unlessItFails(run)?.map((value) => (value instanceof Tensor ? Weight.of(value) : undefined));
  return node.outputs.map(({ id, name, fact }) => {
    if (name === undefined) return undefined;
    return new DeferredOutput(fact, () => run()[id.slot] as Tensor, steps);
  });
}
