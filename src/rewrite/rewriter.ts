import { Analysis, applicationOf, Builder, disputeOf } from "../analysis/index.ts";
import type { Dim } from "../dims/index.ts";
import { InputError, type TgcError, UnsupportedError } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp, opName } from "../graph/op.ts";
import { known, type OpContext } from "../ops/context.ts";
import type { ComposerInput, Parameters } from "../ops/definition.ts";
import { checkSpelling, misfit, type Spelling } from "../ops/mistakes.ts";
import { isStandard, signatureOf, splitName } from "../ops/registry.ts";
import type { DType } from "../tensor/dtype.ts";
import type { Weight } from "../tensor/weight.ts";
import { CheckedContext, type Vocabulary } from "./vocabulary.ts";

/** What lasts while one pass runs over one graph. */
export interface Sweep {
  readonly model: Model;
  /** The whole model, which has the functions. It is another than `model` in a body of If, Loop or Scan. */
  readonly root: Model;
  /** In a body, the node that holds it, and the sweep over that node's graph. */
  readonly owner?: { readonly node: Node; readonly sweep: Sweep };
  readonly analysis: Analysis;
  readonly vocabulary: Vocabulary;
  /** What `Rewriter.shared` keeps. */
  readonly state: Map<unknown, unknown>;
  /** What `Rewriter.sharedInRun` keeps. All the sweeps of a driver have the same map. */
  readonly runState: Map<unknown, unknown>;
}

function entryFor<T>(state: Map<unknown, unknown>, create: () => T): T {
  if (!state.has(create)) state.set(create, create());
  return state.get(create) as T;
}

/** The patch that a rule is handed: it matches the graph around a node, and builds what is to replace it. */
export class Rewriter extends Builder {
  constructor(
    readonly sweep: Sweep,
    /** The node that the rule starts from. */
    public start: Node,
  ) {
    super(
      sweep.model,
      (node, factOf) => sweep.analysis.update(node, factOf),
      () => this.start.label.slice(0, 96),
    );
  }

  override ops(
    type: string,
    inputs: readonly ComposerInput[],
    parameters: Parameters,
    outputCount: number,
  ): OutletId[] {
    const names = Object.keys(parameters).filter((name) => parameters[name] !== undefined);
    const inputCount = inputs.findLastIndex((term) => term !== undefined) + 1;
    this.requireFit(type, { inputCount, parameters: names, outputCount });
    const outlets = super.ops(type, inputs, parameters, outputCount);
    if (Object.values(parameters).some((value) => typeof value === "string"))
      this.checkModes(this.node(outlets[0].node));
    return outlets;
  }

  /** A node that fits no opset is a mistake. One that only fits other opsets than the model's makes the rule decline. */
  private requireFit(type: string, spelling: Spelling): void {
    const name = splitName(type);
    const version = this.model.opsets.get(name.domain);
    const signature = version === undefined ? undefined : signatureOf({ ...name, version });
    if (signature && !misfit(signature, spelling)) return;
    checkSpelling(type, spelling, version);
    throw new UnsupportedError(`the model's opsets have no ${type} of this form`);
  }

  /** Analysis takes a node with an unknown mode for an opaque one, which would then be written to the file. */
  private checkModes(node: Node): void {
    const faults = new Map<Node, TgcError>();
    new Analysis([], { triesCases: false, faults }).update(node, (outlet) => this.fact(outlet));
    const error = faults.get(node);
    if (error?.fault.kind === "attribute") throw new InputError(`${opName(node.op)}: ${error.message}`);
  }

  /** Where a value comes from, seen through Identity. */
  source(outlet: OutletId): OutletId {
    let source = outlet;
    while (isOp(this.node(source.node).op, "Identity")) source = this.node(source.node).input();
    return source;
  }

  /** The node that computes a value, seen through Identity, if it is of one of these types. */
  maker(outlet: OutletId | undefined, ...types: string[]): Node | undefined {
    for (const type of types) this.sweep.vocabulary.check(type);
    const node = outlet && this.node(this.source(outlet).node);
    return node && (types.length === 0 || types.includes(opName(node.op))) ? node : undefined;
  }

  /** The `maker` of a node's input. */
  producer(node: Node, slot: number, ...types: string[]): Node | undefined {
    return this.maker(node.inputs[slot], ...types);
  }

  /** Whether exactly one inlet reads an outlet, and it is no output of the model. */
  isReadOnce(outlet: OutletId): boolean {
    return this.outlet(outlet).successors.length === 1 && !this.model.isOutput(outlet);
  }

  /** A node's attributes and inputs, as its definition reads them. The rule declines if the node's result is disputed. */
  read(node: Node): OpContext {
    const applied = known(applicationOf(node, (outlet) => this.fact(outlet)));
    return known(disputeOf(applied) ? undefined : new CheckedContext(applied));
  }

  shape(outlet: OutletId): readonly Dim[] {
    return known(this.fact(outlet).shape);
  }

  dtype(outlet: OutletId): DType {
    return known(this.fact(outlet).dtype);
  }

  constantAt(outlet: OutletId | undefined): Weight | undefined {
    return outlet && this.fact(outlet).constant;
  }

  /** Whether the model's opsets have an operator. */
  offers(type: string): boolean {
    this.sweep.vocabulary.check(type);
    const name = splitName(type);
    const op = { ...name, version: this.model.opsets.get(name.domain) ?? 0 };
    return name.domain === "" ? isStandard(op) : signatureOf(op) !== undefined;
  }

  /** An index that a rule keeps during the sweep, one for each `create`. Nodes in it may since have been removed. */
  shared<T>(create: () => T): T {
    return entryFor(this.sweep.state, create);
  }

  /** As `shared`, but the value lasts through every pass and graph of one rewriting of a model. */
  sharedInRun<T>(create: () => T): T {
    return entryFor(this.sweep.runState, create);
  }

  transpose(input: OutletId, perm: readonly number[]): OutletId {
    return perm.every((axis, index) => axis === index) ? input : this.op("Transpose", [input], { perm });
  }
}
