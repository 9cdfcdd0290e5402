/**
 * Reads the traits of operators. Code that needs to know a property of an op asks here, and keeps no list of op names,
 * so a new operator, or a plugin's, is treated as its definition says. An op without a definition has no traits.
 */

import type { Fact } from "../graph/fact.ts";
import { type Op, opName } from "../graph/op.ts";
import type { AxisMap, AxisParameter } from "./axes.ts";
import type { OpContext } from "./context.ts";
import type { Definition, IndexInput } from "./definition.ts";
import { impliedAxes } from "./implied-axes.ts";
import { definitionOf, type OpIdentity } from "./registry.ts";

/** Whether tgc or a plugin defines the op. */
export const isDefined = (op: OpIdentity): boolean => definitionOf(op) !== undefined;

/** Whether the op is defined to draw random numbers. `Op.deterministic` says whether an op is sure not to. */
export const isRandom = (op: OpIdentity): boolean => definitionOf(op)?.random === true;

/** For an op that only moves data, whatever its attributes: the inputs from which its results take their elements. */
export function movedInputs(op: OpIdentity): Definition["moves"] {
  const definition = definitionOf(op);
  return definition?.moves ?? (definition?.reshape || definition?.view ? [0] : undefined);
}

/** The same for one node, whose attributes may decide, as a scatter's `reduction` does. */
export const movedInputsOfNode = (node: OpContext): Definition["moves"] =>
  movedInputs(node.applied.op) ?? definitionOf(node.applied.op)?.mayMove?.(node);

/** Whether the op only moves data, and computes no element. */
export const onlyMoves = (op: OpIdentity): boolean => movedInputs(op) !== undefined;

/** Whether the op only moves data, and this input is among what it moves. */
export function movesInput(op: OpIdentity, slot: number): boolean {
  const moved = movedInputs(op);
  return moved === "all" || (moved?.includes(slot) ?? false);
}

/** Whether every element of the op's results is one of input 0. Some may be left out, or repeated. */
export function movesFirstInputOnly(op: OpIdentity): boolean {
  const moved = movedInputs(op);
  return moved !== "all" && moved?.length === 1 && moved[0] === 0;
}

/** Whether the op gives input 0's elements in the same order, under a shape of its own. Identity has none of its own. */
export const isReshape = (op: OpIdentity): boolean =>
  definitionOf(op)?.reshape !== undefined && opName(op) !== "Identity";

/** Whether the op gives each element of input 0 exactly once, under another index: a reshape, Identity or Transpose. */
export const isRelabelling = (op: OpIdentity): boolean =>
  isReshape(op) || ["Identity", "Transpose"].includes(opName(op));

/**
 * A node's axis map, given the facts of its outputs. Undefined where neither the definition nor its short form gives
 * one. `AxisMaps` of `src/analysis` then looks into the composition.
 */
export function definedAxesOf(node: OpContext, outputs: readonly Fact[]): AxisMap | undefined {
  const definition = definitionOf(node.applied.op);
  const map = definition && (definition.axes?.(node, outputs) ?? impliedAxes(definition, node, outputs));
  return map?.map(({ inputs, outputs, passage }) => ({
    inputs: inputs.filter(({ slot }) => node.has(slot)),
    outputs: outputs.filter(({ slot }) => node.wants(slot)),
    passage,
  }));
}

/** What must be restated for a node to work on its input's axes in another layout. Undefined where it cannot. */
export function axisParametersOf(node: OpContext): readonly AxisParameter[] | undefined {
  const definition = definitionOf(node.applied.op);
  if (definition?.axisParameters) return definition.axisParameters(node);
  return isElementwise(node.applied.op) ? [] : undefined;
}

/** Whether the op is a standard one with a formula. Before opset 7, an attribute says how operands are broadcast. */
export const isElementwise = (op: Op): boolean =>
  op.domain === "" && op.version >= 7 && definitionOf(op)?.formula !== undefined;

/** Whether the op makes one value of all those along some axes, which it keeps or drops as `keepdims` says. */
export const isReduction = (op: OpIdentity): boolean => definitionOf(op)?.reduces === true;

/** The inputs of a node that hold indices. */
export const indexInputsOf = (node: OpContext): readonly IndexInput[] =>
  definitionOf(node.applied.op)?.indexInputs?.(node) ?? [];

/** Whether this input says how large something is, or how often it is done. */
export const isCountInput = (op: OpIdentity, slot: number): boolean =>
  definitionOf(op)?.countInputs?.includes(slot) ?? false;

/** Whether this input takes the lengths of sequences that an attention mask stands for. */
export const isMaskLengthsInput = (op: OpIdentity, slot: number): boolean =>
  definitionOf(op)?.maskLengthsInput === slot;

/** Whether, and how exactly, the op gives the same result with its operands swapped. */
export const commutativityOf = (op: OpIdentity): Definition["commutes"] => definitionOf(op)?.commutes;

/** Whether the op tells for each pair of elements how they are ordered, or that they are equal. */
export const isComparison = (op: OpIdentity): boolean => definitionOf(op)?.compares === true;

/** Whether the op's results are exact on every runtime, because it moves or picks values and computes none. */
export const neverRounds = (op: OpIdentity): boolean => movesInput(op, 0) || definitionOf(op)?.picks === true;

/** Whether the op may be run where the model would not have run it. */
export const isSafeToSpeculate = (op: OpIdentity): boolean => definitionOf(op)?.safeToSpeculate === true;

/** Whether an elementwise op broadcasts each input against the others. One with its own `infer`, such as Clip, does not. */
export function broadcastsAllInputs(op: OpIdentity): boolean {
  const definition = definitionOf(op);
  return definition?.formula !== undefined && definition.infer === undefined;
}

/** Whether the op is a QuantizeLinear or a DequantizeLinear, whose place tells a runtime what to compute in integers. */
export const marksQuantisation = (op: OpIdentity): boolean => definitionOf(op)?.marksQuantisation === true;

/** Whether the op turns quantised numbers into floats. */
export const isDequantiser = (op: OpIdentity): boolean => definitionOf(op)?.dequantises === true;
