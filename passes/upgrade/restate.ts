/**
 * Rewrites a node for another opset, keeping its meaning.
 *
 * Most differences can be read off the signatures: an attribute becomes an input, a default changes, a type is missing.
 * The tables in `upgrades.ts` and `down/` have the changes of meaning. An op that the target cannot express is written
 * as other ops. Every rewrite spells its new nodes in the newest opset, and those are restated in turn.
 */
import { applicationOf, type Builder, disputeOf } from "../../src/analysis/index.ts";
import * as D from "../../src/dims/index.ts";
import { present, printable, TgcError, UnsupportedError } from "../../src/errors.ts";
import { Fact } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Node } from "../../src/graph/node.ts";
import { bodiesOf, opName } from "../../src/graph/op.ts";
import { evaluateOutputs, inferOutputs, isPrimitive } from "../../src/ops/apply.ts";
import { type Application, isUndetermined, OpContext } from "../../src/ops/context.ts";
import type { Composer, ComposerInput, Parameters } from "../../src/ops/definition.ts";
import { createOp, definitionOf } from "../../src/ops/registry.ts";
import { standardRows } from "../../src/ops/signature.ts";
import { NEWEST_OPSET, signatureAt } from "../../src/ops/spell.ts";
import { Tensor } from "../../src/tensor/tensor.ts";
import type { Weight } from "../../src/tensor/weight.ts";
import { axesFromFront, DOWNGRADES, NEGATIVE_AXES_SINCE } from "./down/index.ts";
import { type Change, composed, type Old, type Rewrite, refuse } from "./rewrite.ts";
import { isSpeltAlike, respelt } from "./spelling.ts";
import { SUBSTITUTES } from "./substitutes/index.ts";
import { checkResultTypes, inWiderTypes } from "./types.ts";
import { SUCCESSORS, UPGRADES } from "./upgrades.ts";

type Inputs = readonly (OutletId | undefined)[];
type Outputs = readonly OutletId[] | undefined;

/** The opset that dropped an operator which has no successor of the same form. */
const REMOVED_IN = new Map([
  ["ai.onnx.ml.TreeEnsembleClassifier", 5],
  ["ai.onnx.ml.TreeEnsembleRegressor", 5],
]);

/** A result with more elements is not stored in place of its op. */
const MAX_FOLDED = 1 << 22;

const isRefusal = (error: unknown) => error instanceof TgcError || isUndetermined(error);

const reasonOf = (error: unknown) =>
  error instanceof TgcError ? error.message : "the older form needs a constant, a size or a type that is not known";

/** The results of an op whose inputs are all constant. */
function folded({ op: context, graph }: Old): Outputs {
  const { applied } = context;
  const definition = definitionOf(applied.op);
  const isFixed = applied.op.deterministic && applied.inputs.every((fact) => !fact || fact.constant);
  if (!definition || !isPrimitive(definition) || !isFixed || disputeOf(applied)) return undefined;
  const { facts } = inferOutputs(definition, applied, () => refuse("it has a body"));
  if (!facts.every(({ shape }) => shape && D.knownAtMost(D.product(shape), MAX_FOLDED))) return undefined;
  const values = applied.inputs.map((fact) => fact?.constant?.tensor());
  const results = evaluateOutputs(definition, applied, values);
  return results.every((result) => result instanceof Tensor) ? results.map((y) => graph.constant(y)) : undefined;
}

/** A rewrite that a node must pass, and the opset in which its `respell` writes. */
type Step = readonly [rewrite: Rewrite, respellsIn: number];

/** The changes that lie between a node's opset and `version`, in the order in which they are to be crossed. */
function stepsTo(version: number, name: string, from: number, since: number): Step[] {
  const concerns = ([names]: Change) => (typeof names === "string" ? names === name : names.includes(name));
  if (version >= from) {
    const crossed = UPGRADES.filter((change) => concerns(change) && from < change[1] && change[1] <= version);
    return crossed.map(([, , rewrite]) => [rewrite, version]);
  }
  const crossed = DOWNGRADES.filter((change) => concerns(change) && version < change[1] && change[1] <= from);
  const steps = crossed.map(([, changedIn, rewrite]): Step => [rewrite, changedIn - 1]);
  const needsAxesFromFront =
    version < NEGATIVE_AXES_SINCE && since <= NEGATIVE_AXES_SINCE && NEGATIVE_AXES_SINCE <= from;
  if (needsAxesFromFront) steps.push([axesFromFront, NEGATIVE_AXES_SINCE]);
  return steps.sort(([, a], [, b]) => b - a);
}

/** Stages nodes in one opset, whichever opset they are spelt in. */
class Restater implements Composer {
  constructor(
    private readonly builder: Builder,
    private readonly version: number,
  ) {}

  op(type: string, inputs: readonly ComposerInput[], parameters: Parameters = {}): OutletId {
    return this.ops(type, inputs, parameters, 1)[0];
  }

  ops(type: string, inputs: readonly ComposerInput[], parameters: Parameters, outputCount: number): OutletId[] {
    return this.write(type, NEWEST_OPSET, inputs, parameters, outputCount);
  }

  constant(value: Tensor | Weight): OutletId {
    return this.builder.constant(value);
  }

  fact(outlet: OutletId): Fact {
    return this.builder.fact(outlet);
  }

  /** Undefined where the node means the same as it stands. `results` are the facts of its outputs, where known. */
  restate(applied: Application, inputs: Inputs, results: readonly (Fact | undefined)[] = []): Outputs {
    try {
      return this.cross(applied, inputs, results);
    } catch (error) {
      if (!isRefusal(error) || this.version >= applied.op.version || hasReference(applied)) throw error;
      const old = this.old(applied, inputs, this.version);
      const substitute = SUBSTITUTES.get(opName(applied.op));
      try {
        const outputs = substitute?.(old) ?? (definitionOf(applied.op)?.compose ? composed(old) : folded(old));
        if (outputs) return outputs;
      } catch (second) {
        if (!isRefusal(second)) throw second;
        if (!reasonOf(error).includes(reasonOf(second))) refuse(`${reasonOf(error)}, and ${reasonOf(second)}`);
      }
      throw error;
    }
  }

  private write(name: string, from: number, terms: readonly ComposerInput[], parameters: Parameters, count: number) {
    const { builder, version } = this;
    const { op, sources } = builder.spell(name, terms, parameters, from);
    const inputs = sources.map((source) => source && builder.fact(source));
    const applied = { op, signature: signatureAt(name, from), inputs, outputs: new Array<boolean>(count).fill(true) };
    return [...(this.restate(applied, sources) ?? builder.add(createOp({ ...op, version }), sources, count))];
  }

  private cross(applied: Application, inputs: Inputs, results: readonly (Fact | undefined)[]): Outputs {
    const { version } = this;
    const { op } = applied;
    const name = opName({ ...op, isOldForm: false });
    if (version >= (REMOVED_IN.get(name) ?? Infinity)) refuse("it has been removed");
    const inTarget = this.old(applied, inputs, version);
    const { withdrawn } = definitionOf(op) ?? {};
    const isGone = withdrawn && version >= withdrawn.opset;
    // tgc runs some ops in opsets that do not have them, as onnxruntime does, but ONNX's checker would refuse them.
    const since = standardRows(name)?.[0][0] ?? 1;
    const steps: Step[] =
      op.isOldForm || isGone
        ? [[SUCCESSORS.get(name) ?? composed, version]]
        : stepsTo(version, name, op.version, since);
    if (steps.length > 0 && hasReference(applied)) refuse("an attribute comes from the function's caller");
    for (const [rewrite, respellsIn] of steps) {
      const outputs = rewrite(this.old(applied, inputs, respellsIn));
      if (outputs) return outputs;
    }
    if (version < since && (version < op.version || SUBSTITUTES.has(name))) {
      return version < op.version ? refuse(`${name} came in opset ${since}`) : SUBSTITUTES.get(name)?.(inTarget);
    }
    const target = signatureAt(name, version);
    if (!isSpeltAlike(applied, target, version)) return inTarget.respell();
    const outputs = inWiderTypes(inTarget, target);
    if (!outputs) checkResultTypes(op, target, results);
    return outputs;
  }

  private old(applied: Application, inputs: Inputs, respellsIn: number): Old {
    const name = opName({ ...applied.op, isOldForm: false });
    const count = applied.outputs.lastIndexOf(true) + 1;
    const renamed: Old["renamed"] = (type, terms, parameters, opset = respellsIn) => {
      if (bodiesOf(applied.op).length > 0) refuse("it does not take these types there");
      return this.write(type, opset, terms, parameters, count);
    };
    const respell: Old["respell"] = (changes = {}, terms = inputs) => {
      if (hasReference(applied)) refuse("an attribute comes from the function's caller");
      const spelling = respelt(this, applied, respellsIn, terms, changes);
      return renamed(name, spelling.terms, spelling.parameters);
    };
    const { version } = this;
    return { op: new OpContext(applied), graph: this, version, inputs: inputs as OutletId[], respell, renamed };
  }
}

const hasReference = ({ op }: Application) => [...op.attributes.values()].some(({ kind }) => kind === "reference");

function attempt(node: Node, graph: Builder, version: number, inputs: Inputs): Outputs {
  const factOf = (outlet: OutletId) => {
    const fact = graph.fact(present(inputs[node.inputs.indexOf(outlet)]));
    // A node that contradicts its inputs, in a body that never runs on them, is written as for any sizes.
    const isAtFault = graph.model.contradiction !== undefined && node.outputs[0]?.fact.kind === undefined;
    return isAtFault && fact.shape && !fact.constant
      ? Fact.tensor(
          fact.dtype,
          fact.shape.map(() => D.fresh("unknown")),
        )
      : fact;
  };
  const applied = applicationOf(node, factOf) ?? refuse("tgc does not know this operator");
  const isRead = (slot: number) => !graph.model.has(node) || graph.model.isRead(node.output(slot));
  const results = node.outputs.map(({ fact }, slot) => (isRead(slot) ? fact : undefined));
  const outputs = new Restater(graph, version).restate(applied, inputs, results)?.slice(0, results.length);
  const changed = outputs?.some((outlet, slot) => Fact.conflicts(graph.fact(outlet), results[slot] ?? Fact.unknown));
  return changed ? refuse("an output has another type or shape there") : outputs;
}

/** The nearest opset above `version` in which the node can be written. */
function leastOpsetOf(node: Node, graph: Builder, version: number, inputs: Inputs): number {
  for (let opset = version + 1; opset < node.op.version; opset++) {
    try {
      attempt(node, graph, opset, inputs);
      return opset;
    } catch (error) {
      if (!isRefusal(error)) throw error;
    }
  }
  return node.op.version;
}

/**
 * Stages what replaces a node in an opset of its domain, perhaps beside nodes that nothing reads. Undefined where the
 * node means the same there as it stands.
 */
export function restate(node: Node, graph: Builder, version: number, inputs: Inputs = node.inputs): Outputs {
  const from = node.op.version;
  if (version === from) return undefined;
  try {
    return attempt(node, graph, version, inputs);
  } catch (error) {
    if (!isRefusal(error)) throw error;
    const what = `${node} of opset ${from} cannot be written in opset ${version}`;
    const advice =
      version > from
        ? `Export the model in opset ${version}`
        : `It needs opset ${leastOpsetOf(node, graph, version, inputs)}`;
    throw new UnsupportedError(`${what}: ${printable(reasonOf(error))}. ${advice}`, { cause: error, node: node.label });
  }
}
