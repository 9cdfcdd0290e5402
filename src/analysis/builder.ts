import { InvalidModelError, quote, UnsupportedError } from "../errors.ts";
import type { Fact } from "../graph/fact.ts";
import { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { captureSlot, initializerOp, isOp, isStructural, mapBodies, type Op } from "../graph/op.ts";
import { Patch } from "../graph/patch.ts";
import { known } from "../ops/context.ts";
import type { Composer, ComposerInput, Parameter, Parameters } from "../ops/definition.ts";
import { definitionOf, splitName } from "../ops/registry.ts";
import { inputNamed, type Signature, slotAt } from "../ops/signature.ts";
import { makeOp, signatureAt } from "../ops/spell.ts";
import { onlyMoves } from "../ops/traits.ts";
import { type DType, isDType } from "../tensor/dtype.ts";
import { range } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { Weight } from "../tensor/weight.ts";

/** Sets a node's facts from those that `factOf` gives for its sources. */
export type InferNode = (node: Node, factOf: (outlet: OutletId) => Fact) => void;

/** A patch whose nodes are written by name, in the model's opset, and have their facts as soon as they are staged. */
export class Builder extends Patch implements Composer {
  private count = 0;

  constructor(
    model: Model,
    private readonly infer: InferNode,
    /** New nodes are named after this. */
    private readonly prefix: () => string,
  ) {
    super(model);
  }

  op(type: string, inputs: readonly ComposerInput[], parameters: Parameters = {}): OutletId {
    return this.ops(type, inputs, parameters, 1)[0];
  }

  ops(type: string, inputs: readonly ComposerInput[], parameters: Parameters, outputCount: number): OutletId[] {
    const { domain } = splitName(type);
    const version = this.model.opsets.get(domain);
    if (version === undefined) throw new UnsupportedError(`the model does not import the domain ${quote(domain)}`);
    const { op, sources } = this.spell(type, inputs, parameters, version);
    return this.add(op, sources, outputCount);
  }

  /** An op in an opset of its domain, and its inputs. Only the constants among those are staged. */
  spell(
    type: string,
    inputs: readonly ComposerInput[],
    parameters: Parameters,
    version: number,
  ): { op: Op; sources: (OutletId | undefined)[] } {
    const signature = signatureAt(type, version);
    const terms = [...inputs];
    const attributes: Record<string, Parameter> = {};
    for (const name of Object.keys(parameters)) {
      const value = parameters[name];
      const slot = signature.attributes.has(name) ? -1 : inputNamed(signature, name);
      if (slot < 0) attributes[name] = value;
      else if (value !== undefined) terms[slot] = value as ComposerInput;
    }
    const given = terms.slice(0, terms.findLastIndex((term) => term !== undefined) + 1);
    const sources = Array.from(given, (term, slot) => this.lift(term, () => this.slotType(signature, given, slot)));
    return { op: makeOp(type, attributes, version), sources };
  }

  /** Stages an op as it is. */
  add(op: Op, inputs: readonly (OutletId | undefined)[], outputCount = 1, captures?: readonly OutletId[]): OutletId[] {
    const name = `${this.prefix()}_${op.type}${this.count++ || ""}`;
    const names = range(outputCount).map((slot) => (slot === 0 ? name : `${name}_${slot}`));
    const node = this.addNode(name, op, inputs, names, captures);
    this.unnamed.set(node, undefined);
    return this.inferred(node);
  }

  /** Stages a node like `node`, with the same op and outputs, on other inputs. */
  copy(node: Node, inputs: readonly (OutletId | undefined)[], captures = node.captures, name = node.name): OutletId[] {
    const op = mapBodies(node.op, (body) => body.clone());
    const names = node.outputs.map((outlet) => outlet.name);
    const twin = Object.assign(this.addNode(name, op, inputs, names, captures), { notes: node.notes });
    for (const { id, declared } of node.outputs) twin.outputs[id.slot].declared = declared;
    this.unnamed.set(twin, node);
    return this.inferred(twin);
  }

  constant(value: Tensor | Weight): OutletId {
    return this.add(initializerOp({ weight: value instanceof Weight ? value : Weight.of(value) }), [])[0];
  }

  /** Stages the nodes of a body, reading these inputs and captures. Gives its outputs. */
  inline(body: Model, inputs: readonly (OutletId | undefined)[], captures: readonly OutletId[] = []): OutletId[] {
    const places = new Map(body.inputs.map(({ outlet }, slot) => [outlet, inputs[slot]]));
    const place = (outlet: OutletId) => {
      const placed = places.get(outlet);
      if (!placed) throw new InvalidModelError(`its body needs the input ${quote(body.node(outlet.node).label)}`);
      return placed;
    };
    for (const node of body.order()) {
      const slot = captureSlot(node.op);
      if (slot !== undefined) places.set(node.output(), captures[slot]);
      if (slot !== undefined || isStructural(node.op, "Input")) continue;
      const sources = node.inputs.map((source) => source && place(source));
      const name = node.name && `${this.prefix()}/${node.name}`;
      const outputs = this.copy(node, sources, node.captures.map(place), name);
      for (const [index, outlet] of outputs.entries()) places.set(node.output(index), outlet);
    }
    return body.outputs.map(({ outlet }) => place(outlet));
  }

  protected override stem(): string {
    return this.prefix();
  }

  /** Moving elements counts least, and the work of a product or the like most. */
  protected override importance({ op }: Node): number {
    if (onlyMoves(op) || isOp(op, "Constant", "Shape")) return 0;
    return definitionOf(op)?.flops ? 2 : 1;
  }

  private inferred(node: Node): OutletId[] {
    this.infer(node, (outlet) => this.fact(outlet));
    return node.outputs.map(({ id }) => id);
  }

  private lift(term: ComposerInput, dtype: () => DType): OutletId | undefined {
    if (term === undefined || term instanceof OutletId) return term;
    if (term instanceof Tensor || term instanceof Weight) return this.constant(term);
    return this.constant(
      typeof term === "number" ? Tensor.scalar(term, dtype()) : Tensor.from(term, undefined, dtype()),
    );
  }

  /** The type of another input with the slot's type variable; failing that, int64 or the slot's first type. */
  private slotType(signature: Signature, terms: readonly ComposerInput[], position: number): DType {
    const slot = slotAt(signature.inputs, position);
    for (const [other, term] of terms.entries()) {
      if (slotAt(signature.inputs, other)?.variable !== slot?.variable) continue;
      if (term instanceof OutletId) return known(this.fact(term).dtype);
      if (term instanceof Tensor || term instanceof Weight) return term.dtype;
    }
    const term = terms[position];
    const isWhole = [term].flat().every((value) => typeof value === "bigint" || Number.isInteger(value));
    const preferred = isWhole ? ["int64", "float32"] : ["float32"];
    return [...preferred, ...(slot?.types ?? [])].filter(isDType).find((type) => slot?.types.has(type)) ?? "int64";
  }
}
