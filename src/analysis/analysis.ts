/** Infers facts, node by node. */

import * as D from "../dims/index.ts";
import { InputError, InvalidModelError, printable, quote, type TgcError, UnsupportedError } from "../errors.ts";
import { factOfType } from "../graph/declared.ts";
import { Fact, type Requirement } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import { type LocalFunction, Model, type ModelOptions } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { captureSlot, isStructural, opName, storedValue } from "../graph/op.ts";
import { checkHeap } from "../host/heap.ts";
import {
  checkLimit,
  HEAP_PER_NODE,
  LARGE_BODY,
  MAX_BODY_ROUNDS,
  MAX_LARGE_BODY_ROUNDS,
  MAX_NESTING,
  MAX_NODES,
} from "../limits.ts";
import { formulaOf, inferOutputs, isPrimitive } from "../ops/apply.ts";
import { checkSignature } from "../ops/check.ts";
import { type Application, ifDetermined, OpContext } from "../ops/context.ts";
import { forget } from "../ops/control/join.ts";
import { definitionOf, signatureOf, signatureRows } from "../ops/registry.ts";
import { NEWEST_OPSET } from "../ops/spell.ts";
import { progress } from "../progress.ts";
import { Builder } from "./builder.ts";
import { type Inferrer, settleCases } from "./cases.ts";
import { withContents } from "./contents.ts";
import { solveEqualities } from "./equalities.ts";
import { calledFunction, checkCalls, inlinedSize, instantiate } from "./functions.ts";
import { inputFacts, separateAxes } from "./inputs.ts";
import { locate } from "./locate.ts";
import { type Premises, ProvedPremises, TRUSTED } from "./premises.ts";
import { foreignTo, refine } from "./refine.ts";

/** The budget for trying cases: `TRIALS` inferences, and `TRIALS_PER_NODE` more for each node. */
const TRIALS = 5000;
const TRIALS_PER_NODE = 8;

interface Inference {
  readonly facts: readonly Fact[];
  readonly requirements?: readonly Requirement[];
  readonly unsupported?: string;
  readonly lapses?: readonly string[];
}

interface Expansion {
  readonly body: Model;
  readonly requirements: readonly Requirement[];
  readonly lapses: readonly string[];
}

/** A tensor of the same type and rank, whose sizes only running it tells. */
const withOpenSizes = ({ dtype, shape }: Fact): Fact =>
  Fact.tensor(
    dtype,
    shape?.map(() => D.fresh("data")),
  );

export type FactOf = (outlet: OutletId) => Fact;

/** The node as a definition sees it. Undefined for an op without a signature at its version. */
export function applicationOf(node: Node, factOf: FactOf, grants?: Application["grants"]): Application | undefined {
  const signature = signatureOf(node.op);
  const inputs = node.inputs.map((source) => source && factOf(source));
  const outputs = node.outputs.map(({ name }) => name !== undefined);
  return signature && { op: node.op, signature, inputs, outputs, grants };
}

/** What onnxruntime gives differently for a node, as `Definition.disputed` describes. */
export function disputeOf(applied: Application): "values" | "shape" | undefined {
  const disputed = definitionOf(applied.op)?.disputed;
  return disputed && ifDetermined(() => disputed(new OpContext(applied)));
}

function forgetFacts({ outputs }: Node): void {
  for (let slot = 0; slot < outputs.length; slot++) outputs[slot].fact = outputs[slot].given ?? Fact.unknown;
}

interface AnalysisOptions {
  /** What may be taken for granted. The default is only what can be proved. */
  readonly premises?: Premises;
  /** True of a node of the top-level graph whose outputs need not be known, as it is about to be replaced. */
  readonly skips?: (node: Node, factOf: FactOf) => boolean;
  /** If false, nothing is inferred backwards, which is much quicker where Ifs nest. */
  readonly triesCases?: boolean;
  /**
   * Takes the error of each node that is invalid or unsupported. Analysis then goes on, knowing nothing of an invalid
   * node's outputs. A body or call with such a node still fails as a whole, once all of it has been seen.
   */
  readonly faults?: Map<Node, TgcError>;
  /** Takes the ways in which each node breaks the specification, and is read as onnxruntime reads it. */
  readonly lapses?: Map<Node, readonly string[]>;
}

/** The analysis of one model, with its bodies and the functions that it calls. */
export class Analysis {
  private depth = 0;
  /** Inferences that trials of cases may still make. */
  private trials = 0;
  private isSupposing = false;
  private rounds = new WeakMap<Model, number>();
  private readonly premises: Premises;
  private readonly grants = (left: D.Dim, right: D.Dim) => this.premises.grants(left, right);

  constructor(
    private readonly functions: readonly LocalFunction[] = [],
    private readonly options: AnalysisOptions = {},
  ) {
    this.premises = options.premises ?? new ProvedPremises();
    checkCalls(functions);
  }

  /** Infers every fact of a model afresh. Where axes with one name cannot all have one size, each gets its own symbol. */
  run(model: Model): void {
    const inputs = this.premises.inputFacts(model);
    const fault = this.firstFault(model, inputs);
    if (!fault) return;
    const separate = separateAxes(model).facts;
    const sharesNames = separate.some((fact, slot) => !D.sameDims(fact.shape ?? [], inputs[slot].shape ?? []));
    if (sharesNames && !this.firstFault(model, separate)) return;
    // Analyse once more, so that the fault is reported with the file's own names for the axes.
    if (sharesNames || !this.faults) this.runGraph(model, inputs);
  }

  private firstFault(model: Model, inputs: readonly Fact[]): TgcError | undefined {
    try {
      this.runGraph(model, inputs);
    } catch (error) {
      if (this.faults || !(error instanceof InvalidModelError)) throw error;
      return error;
    }
    return model.nodes.map((node) => this.faults?.get(node)).find((error) => error instanceof InvalidModelError);
  }

  /**
   * One pass goes forwards. More follow only where later nodes reveal something about earlier ones. A body or a call
   * has `captures`.
   */
  private runGraph(model: Model, inputs: readonly Fact[], captures?: readonly Fact[]): void {
    const isRoot = captures === undefined;
    this.checkLimits(model);
    const order = model.order("all");
    for (const node of order) forgetFacts(node);
    for (const [index, { outlet }] of model.inputs.entries()) model.outlet(outlet).fact = inputs[index] ?? Fact.unknown;
    if (this.depth++ === 0) this.trials = TRIALS + TRIALS_PER_NODE * order.length;
    try {
      let done = 0;
      const factOf = (outlet: OutletId) => model.fact(outlet);
      for (const node of order) {
        if (isRoot) progress("analysing", done++ / order.length);
        const slot = captureSlot(node.op);
        if (slot !== undefined) node.outputs[0].fact = captures?.[slot] ?? Fact.unknown;
        else this.update(node, factOf, model);
        if (isRoot) this.premises.learn?.(node);
      }
      if (this.isSupposing) return;
      if (this.depth > 1) this.throwFirstFault(order);
      if (this.options.triesCases ?? true) settleCases(model, order, this.inferrer(model), isRoot);
      solveEqualities(model, order, (node) => this.update(node, factOf, model));
      if (isRoot) for (const node of order) this.premises.learn?.(node);
    } finally {
      this.depth--;
    }
  }

  private checkLimits(graph: Model): void {
    if (this.depth === 0) {
      this.rounds = new WeakMap();
      const size = this.functions.length > 0 ? inlinedSize(graph, this.functions) : 0;
      checkLimit(size, MAX_NODES, `with its functions inlined, the count of ${size} nodes`);
      checkHeap(size * HEAP_PER_NODE, `with its functions inlined, its ${size} nodes`);
      return;
    }
    checkLimit(this.depth, MAX_NESTING, "the nesting of bodies and calls");
    const rounds = (this.rounds.get(graph) ?? 0) + 1;
    const limit = graph.nodes.length > LARGE_BODY ? MAX_LARGE_BODY_ROUNDS : MAX_BODY_ROUNDS;
    checkLimit(rounds, limit, "loops nest too deeply: the number of rounds to infer the innermost body");
    this.rounds.set(graph, rounds);
  }

  private get faults(): AnalysisOptions["faults"] {
    return this.isSupposing ? undefined : this.options.faults;
  }

  private throwFirstFault(order: readonly Node[]): void {
    const { faults } = this;
    const first = faults && order.map((node) => faults.get(node)).find((error) => error instanceof InvalidModelError);
    if (first) throw first;
  }

  private inferrer(model: Model): Inferrer {
    return {
      suppose: (node, factOf) => {
        if (this.trials <= 0) return undefined;
        this.isSupposing = true;
        try {
          return this.infer(node, factOf, model).facts;
        } finally {
          this.isSupposing = false;
        }
      },
      infer: (node, factOf) => {
        forgetFacts(node);
        this.update(node, factOf, model);
      },
    };
  }

  /** Improves a node's facts from those of its sources, and says whether any changed. `model` names them in errors. */
  update(node: Node, factOf: FactOf, model?: Model): boolean {
    this.faults?.delete(node);
    this.options.lapses?.delete(node);
    try {
      const { facts, requirements = [], unsupported, lapses } = this.infer(node, factOf, model);
      node.requirements = requirements;
      node.unsupported = unsupported;
      if (lapses?.length) this.options.lapses?.set(node, lapses);
      const isOwn = foreignTo(() => node.sources().map(factOf));
      let changed = false;
      for (let slot = 0; slot < node.outputs.length; slot++) {
        const outlet = node.outputs[slot];
        const before = outlet.fact;
        outlet.fact = refine(before, facts[slot] ?? Fact.unknown, isOwn);
        changed ||= !Fact.equals(before, outlet.fact);
      }
      return changed;
    } catch (error) {
      if (!model) throw error;
      locate(error, model, node, (outlet) => Fact.format(factOf(outlet)));
      if (!this.faults || !(error instanceof InvalidModelError)) throw error;
      this.faults.set(node, error);
      node.requirements = [];
      for (const outlet of node.outputs) outlet.fact = Fact.unknown;
      return false;
    }
  }

  /** A patch on `model` whose new nodes get their facts from this analysis. */
  builder(model: Model, prefix: () => string): Builder {
    return new Builder(model, (node, factOf) => this.update(node, factOf), prefix);
  }

  /**
   * What a function call or a composed op stands for, as an analysed graph with an input for each of the node's input
   * slots and an output for each output that it produces. Undefined for other nodes, and where facts are lacking.
   * `compose` stands in for the op's own composition.
   */
  expand(node: Node, factOf: FactOf, compose = definitionOf(node.op)?.compose): Expansion | undefined {
    const inputs = node.inputs.map((source) => source && factOf(source));
    const callee = calledFunction(this.functions, node.op);
    if (callee) {
      const body = instantiate(callee, node.op, inputs.map(Boolean), node.outputs.length);
      body.outputs = body.outputs.filter((_, slot) => node.outputs[slot].name !== undefined);
      const facts = inputs.map((fact) => fact ?? Fact.unknown);
      this.runGraph(body, facts, []);
      return { body, requirements: [], lapses: [] };
    }
    const applied = applicationOf(node, factOf, this.grants);
    if (!compose || !applied) return undefined;
    // A composition would pass over an attribute or input that it does not know.
    checkSignature(applied, definitionOf(node.op)?.mixedTypes);
    const body = new AnalysableModel({ opsets: [[node.op.domain, node.op.version], ...COMPOSITION_OPSETS] });
    const sources = inputs.map((fact, slot) => [body.addInput(`input${slot}`, fact), fact] as const);
    const op = new OpContext(applied);
    const graph = this.builder(body, () => node.label);
    const terms = sources.map(([outlet, fact]) => fact && outlet) as OutletId[];
    const results = ifDetermined(() => compose(op, graph, ...terms));
    if (!results) return undefined;
    graph.commit();
    for (const { name, id } of node.outputs) {
      if (name !== undefined)
        body.addOutput(name, results[id.slot] ?? op.unsupported(`output ${id.slot} is not computed`));
    }
    return { body, requirements: op.requirements, lapses: op.lapses };
  }

  private infer(node: Node, factOf: FactOf, model?: Model): Inference {
    if (this.isSupposing) this.trials--;
    if (isStructural(node.op)) {
      const stored = isStructural(node.op, "Initializer") ? storedValue(node.op) : undefined;
      return { facts: stored ? [Fact.constant(stored.weight)] : [] };
    }
    try {
      const isCall = calledFunction(this.functions, node.op) !== undefined;
      return (isCall ? this.inferExpanded(node, factOf) : undefined) ?? this.inferOp(node, factOf, model);
    } catch (error) {
      if (!(error instanceof UnsupportedError)) throw error;
      this.faults?.set(node, error);
      return { facts: declaredFacts(node, factOf, model, this.premises), unsupported: error.message };
    }
  }

  private inferOp(node: Node, factOf: FactOf, model?: Model): Inference {
    const definition = definitionOf(node.op);
    const applied = applicationOf(node, factOf, this.grants);
    if (!applied) return refuseUnknown(node);
    if (!definition) {
      const types = checkSignature(applied, true);
      const facts = declaredFacts(node, factOf, model, this.premises).map((fact, slot) =>
        fact.kind ? fact : types[slot],
      );
      return { facts, unsupported: "tgc has no definition of it" };
    }
    if (this.depth <= 1 && this.options.skips?.(node, factOf)) return { facts: [] };
    const captures = node.captures.map(factOf);
    const own = inferOutputs(definition, applied, (body, inputs) =>
      this.inferBody(this.isSupposing ? body.clone() : body, inputs, captures),
    );
    const contents = new OpContext(applied);
    // A formula reads its attributes only when it is built.
    if (this.faults && definition.formula && !definition.evaluate) ifDetermined(() => formulaOf(definition, contents));
    const dispute = disputeOf(applied);
    if (dispute) return { ...own, facts: dispute === "shape" ? own.facts.map(withOpenSizes) : own.facts };
    const facts = withContents(definition, contents, own.facts);
    const expanded = isPrimitive(definition) || definition.infer ? undefined : this.inferExpanded(node, factOf);
    return expanded ?? { facts, requirements: own.requirements.concat(contents.requirements), lapses: own.lapses };
  }

  private inferExpanded(node: Node, factOf: FactOf): Inference | undefined {
    const expansion = this.expand(node, factOf);
    if (!expansion) return undefined;
    const { body, requirements, lapses } = expansion;
    const inner = body.order();
    let index = 0;
    const facts = node.outputs.map(({ name }) => (name === undefined ? {} : body.fact(body.outputs[index++].outlet)));
    const culprit = inner.find(({ unsupported }) => unsupported !== undefined);
    return {
      facts,
      requirements: [...requirements, ...inner.flatMap((step) => step.requirements)],
      lapses: [...new Set([...lapses, ...inner.flatMap((step) => this.options.lapses?.get(step) ?? [])])],
      unsupported: culprit && `it needs ${printable(opName(culprit.op))}: ${culprit.unsupported}`,
    };
  }

  /** As `InferBody` describes. */
  inferBody(body: Model, inputs: readonly Fact[], captures: readonly Fact[]): Fact[] | InvalidModelError {
    if (inputs.length !== body.inputs.length) {
      throw new InvalidModelError(`its body has ${body.inputs.length} inputs, but is given ${inputs.length}`);
    }
    body.contradiction = undefined;
    try {
      this.runGraph(body, inputs, captures);
    } catch (error) {
      if (!(error instanceof InvalidModelError)) throw error;
      body.contradiction = error.message;
      return error;
    }
    // A symbol made inside may differ from one run of the body to the next.
    const isInner = foreignTo(() => [...inputs, ...captures]);
    return body.outputs.map(({ outlet }) => forget(body.fact(outlet), isInner));
  }
}

const COMPOSITION_OPSETS: [string, number][] = [["", NEWEST_OPSET]];

/** An op without a signature is opaque, unless it is a known one that the model's opsets rule out. */
function refuseUnknown({ op }: Node): never {
  const fault = { kind: "opset", origin: op.version === 0 ? op.domain : opName(op) } as const;
  if (op.version === 0) throw new InvalidModelError(`the model does not import its domain ${quote(op.domain)}`, fault);
  const [oldest] = signatureRows(op);
  if (oldest)
    throw new InvalidModelError(`it exists from opset ${oldest[0]}, but the model imports ${op.version}`, fault);
  throw new UnsupportedError("tgc does not know this operator");
}

const hasFixedShape = ({ shape }: Fact): boolean => shape?.every((dim) => typeof dim === "number") ?? false;

/**
 * What the file claims of a node's outputs. A name can mean something only if it is that of an input's axis. Where the
 * node's inputs vary in size, a stored number may be no more than the size of the sample that the exporter traced.
 */
function declaredFacts(node: Node, factOf: FactOf, model: Model | undefined, { trustsStoredShapes }: Premises): Fact[] {
  const keepsSizes = trustsStoredShapes || node.inputs.every((input) => !input || hasFixedShape(factOf(input)));
  const symbols =
    model && trustsStoredShapes ? model.inputs.flatMap(({ outlet }) => Fact.symbolsOf(model.fact(outlet))) : [];
  const dynamic = (name: string | undefined) =>
    name !== undefined && symbols.some(({ key }) => key === name) ? D.symbol(name) : D.fresh("unknown");
  return node.outputs.map(({ id, declared }) => {
    const type = declared?.type ?? model?.outputs.find(({ outlet }) => outlet === id)?.type;
    const fact = factOfType(type, dynamic);
    return keepsSizes || !fact.shape ? fact : { ...fact, shape: fact.shape.map(() => D.fresh("unknown")) };
  });
}

/** Infers every fact of a model afresh, as its author meant it. Such facts are for people to read. */
export function analyse(model: Model): void {
  new Analysis(model.functions, { premises: TRUSTED }).run(model);
}

/** Each analysis after the first follows one that proved something. Stopping early loses detail, never truth. */
const MAX_PROOF_ROUNDS = 4;

/** Infers facts that rest on no assumption, and returns the analysis, with which to infer the nodes of a rewrite. */
export function analyseForRewriting(model: Model): Analysis {
  const premises = new ProvedPremises();
  const analysis = new Analysis(model.functions, { premises });
  analysis.run(model);
  for (let round = 1; round < MAX_PROOF_ROUNDS && premises.isWorthRepeating; round++) analysis.run(model);
  return analysis;
}

/** Improves one node's facts from those of its inputs, and says whether any changed. */
function analyseNode(model: Model, node: Node): boolean {
  const index = model.inputs.findIndex(({ outlet }) => outlet.node === node.id);
  const analysis = new Analysis(model.functions, { premises: TRUSTED });
  if (index < 0) return analysis.update(node, (outlet) => model.fact(outlet), model);
  const before = node.outputs[0].fact;
  node.outputs[0].fact = inputFacts(model)[index];
  return !Fact.equals(before, node.outputs[0].fact);
}

/** The class of every model. It lives here because it calls the analysis, and the analysis makes models. */
export class AnalysableModel extends Model {
  analyse(): this {
    analyse(this);
    return this;
  }

  analyseNode(node: Node | string): boolean {
    const found = typeof node === "string" ? this.findNode(node) : node;
    if (!found) throw new InputError(`the model has no node ${quote(String(node))}`);
    return analyseNode(this, found);
  }

  createEmpty(options: ModelOptions): Model {
    return new AnalysableModel(options);
  }
}
