/**
 * A model has a plan for each variant: for the inputs that it declares, for inputs that those declarations do not
 * describe, for each way that its forks go, and for sizes that break an assumption. Each is lowered when first needed.
 */
import { analyseForRunning, rewriteForRunning } from "../../passes/runtime/pipeline.ts";
import { CheckedPremises } from "../analysis/premises.ts";
import * as D from "../dims/index.ts";
import { InputError, present, TgcError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { initializerOp, isOp, storedValue } from "../graph/op.ts";
import type { Capabilities } from "../plan/backend.ts";
import { assumptionGuard, distinct, type Guard } from "../plan/guards.ts";
import type { BodyPlan, Plan } from "../plan/plan.ts";
import { type InputValues, isSwitch, type Sizes, sizesFor } from "../plan/sizes.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { detachedBody } from "./bodies.ts";
import { analysisUpToForks, type Fork, forksOf, inputSymbols, withBranches } from "./forks.ts";
import { lower } from "./lower.ts";
import { guardsOf } from "./survey.ts";

/** A fact for each input of the model. An input that the caller leaves out has none. */
type InputFacts = readonly (Fact | undefined)[];

/** The combinations of one graph's forks that are tried ahead of time. */
const MAX_FORESEEN_WAYS = 8;

/** What the variants that come from one set of input facts have in common. */
interface VariantContext {
  readonly facts: InputFacts;
  readonly capabilities: Capabilities;
  readonly isBody: boolean;
}

/** An analysed graph. If it has forks, it has no plan itself, but a child for each combination of their branches. */
class Variant {
  readonly forks: readonly Fork[];
  /**
   * The nodes' requirements. They are collected before rewriting, which may remove a node that would have refused the
   * inputs.
   */
  private readonly guards: readonly Guard[];
  private readonly assumptions: readonly Guard[];
  private readonly children = new Map<string, Variant>();
  private lowered?: Plan;
  /** What must hold of the sizes for the bodies that `lowered` runs on the device. */
  private bodyConditions: readonly Guard[] = [];
  /** For other sizes: a plan that leaves every body to the host. */
  private withHostBodies?: Plan;

  /**
   * Takes ownership of a compact model, with the premises of its analysis. `earlier` has the conditions of the parent
   * variants.
   */
  constructor(
    private readonly model: Model,
    private readonly premises: CheckedPremises,
    private readonly setting: VariantContext,
    private readonly earlier: readonly Guard[] = [],
  ) {
    const symbols = inputSymbols(model);
    this.guards = distinct(model.order().flatMap((node) => guardsOf(node, symbols)));
    this.forks = forksOf(model, symbols);
    if (this.forks.length === 0) {
      rewriteForRunning(model, premises, setting.capabilities.keepsCaches);
      // Inlining a function may have exposed another If.
      this.forks = forksOf(model, symbols);
    }
    this.assumptions = premises.assumed.map((condition) => assumptionGuard(condition));
  }

  get plan(): Plan | undefined {
    if (this.forks.length === 0) this.lowered ??= this.lower(true);
    return this.lowered;
  }

  /** The plan for a run with these sizes. Undefined if they break an assumption of the analysis. */
  planFor(sizes: Sizes): Plan | undefined {
    if (!this.assumptions.every((condition) => sizes.holds(condition))) return undefined;
    sizes.check(this.guards);
    const { plan } = this;
    if (plan) {
      if (this.bodyConditions.every((condition) => sizes.holds(condition))) return plan;
      this.withHostBodies ??= this.lower(false);
      return this.withHostBodies;
    }
    return this.child(this.forks.map(({ condition }) => sizes.of(condition))).planFor(sizes);
  }

  /** A plan for each way that the forks can go. A way that cannot be lowered is left for a run that takes it to report. */
  *plans(): Generator<Plan> {
    const { plan } = this;
    if (plan) return yield plan;
    const keys = this.forks.map(({ condition }) => D.keyOf(condition));
    const distinctKeys = [...new Set(keys)];
    for (let way = 0; way < Math.min(2 ** distinctKeys.length, MAX_FORESEEN_WAYS); way++) {
      try {
        yield* this.child(keys.map((key) => Math.floor(way / 2 ** distinctKeys.indexOf(key)) % 2)).plans();
      } catch (error) {
        if (!(error instanceof TgcError)) throw error;
      }
    }
  }

  private child(taken: readonly number[]): Variant {
    const child = this.children.get(`${taken}`) ?? this.childFor(taken);
    this.children.set(`${taken}`, child);
    return child;
  }

  private childFor(taken: readonly number[]): Variant {
    const decisions = this.forks.map(({ node, condition }, index) =>
      assumptionGuard({ relation: "equal", left: condition, right: taken[index] }, String(node)),
    );
    const premises = this.premises.copy();
    const model = withBranches(this.model, this.forks, taken, premises);
    return new Variant(model, premises, this.setting, [...this.earlier, ...this.guards, ...decisions]);
  }

  private lower(inlinesBodies: boolean): Plan {
    const { facts, capabilities, isBody } = this.setting;
    const { model } = this;
    const plan = lower(model, capabilities, (body) => lowerBody(body, model.functions, capabilities), inlinesBodies);
    if (inlinesBodies) this.bodyConditions = plan.conditions;
    // The variant's graph has only the inputs that are given.
    let given = 0;
    const inputs = facts.map((fact) => fact && { value: present(plan.inputs[given++]).value, fact });
    const conditions = distinct([...this.earlier, ...this.guards, ...this.assumptions, ...plan.conditions]);
    return { ...plan, inputs, conditions, isBody, isSpeculative: this.premises.isSpeculative };
  }
}

/** A body as a graph of its own. `captures` has the capture slots of its last inputs. */
export function variantsOfBody(
  body: Model,
  functions: Model["functions"],
  capabilities: Capabilities,
): { variants: Variants; captures: number[] } {
  const { graph, captures } = detachedBody(body, functions);
  return { variants: new Variants(graph, capabilities, analyseForRunning(graph), true), captures };
}

/** A body that cannot be lowered is left for the run that enters it, if one ever does, to report. */
function lowerBody(body: Model, functions: Model["functions"], capabilities: Capabilities): BodyPlan | undefined {
  if (body.contradiction !== undefined) return undefined;
  try {
    const { variants, captures } = variantsOfBody(body, functions, capabilities);
    const plan = variants.declaredPlan();
    return plan && { plan, captures };
  } catch (error) {
    if (error instanceof TgcError) return undefined;
    throw error;
  }
}

/** A tensor with 0 on several axes stands for nothing, as the empty cache of a generator's first step does. */
const isPlaceholder = (value: Value | undefined) =>
  value instanceof Tensor && value.shape.indexOf(0) !== value.shape.lastIndexOf(0);

/** What a value's fact would be, had the model declared its type and rank and given each dynamic axis its own name. */
function generalised(fact: Fact, value: Value, slot: number, keepsZeros: boolean): Fact {
  if (!(value instanceof Tensor)) return fact.kind === value.kind ? fact : { kind: value.kind };
  const size = (extent: number, axis: number) =>
    fact.shape?.[axis] === extent || (keepsZeros && extent === 0) ? extent : `input${slot}_${axis}`;
  return Fact.tensor(value.dtype, value.shape.map(size));
}

export class Variants {
  /** Whether the value of a switch may choose the variant. */
  readonly hasSwitches: boolean;
  private readonly declared: readonly Fact[];
  private triesZeros = true;
  private readonly roots = new Map<string, { readonly facts: InputFacts; readonly variant: Variant }>();

  /**
   * Takes ownership of a compact model. If it has already been analysed for running, pass the premises of that
   * analysis.
   */
  constructor(
    private readonly model: Model,
    private readonly capabilities: Capabilities,
    private readonly premises = analyseForRunning(model),
    private readonly isBody = false,
  ) {
    this.declared = model.inputs.map(({ outlet }) => model.fact(outlet));
    const graphs = [model, ...model.functions.map(({ body }) => body)];
    this.hasSwitches = graphs.some((graph) => graph.nodes.some(({ op }) => isOp(op, "If")));
  }

  /** The plan for inputs as they are declared, with defaults left in place. Undefined where only a run can tell. */
  declaredPlan(): Plan | undefined {
    return this.declaredVariant()?.plan;
  }

  /** Up to `limit` plans for the declared inputs, one for each way that their forks go. */
  foreseenPlans(mayAssume: boolean, limit: number): Plan[] {
    const plans: Plan[] = [];
    for (const plan of this.declaredVariant(mayAssume)?.plans() ?? []) if (plans.push(plan) >= limit) break;
    return plans;
  }

  /** The Ifs that keep the declared inputs from having one plan. */
  forks(): Node[] {
    return this.declaredVariant()?.forks.map(({ node }) => node) ?? [];
  }

  /**
   * The same plan for all inputs of one variant. Inputs that break a node's requirement are refused. A plan is never
   * speculative if `mayAssume` is false.
   */
  planFor(inputs: InputValues, mayAssume = true): Plan {
    try {
      // Where a placeholder's zeros are constants, analysis knows that a Concat passes over it.
      if (this.triesZeros && inputs.some(isPlaceholder)) return this.planWith(inputs, mayAssume, true);
    } catch (error) {
      // The feeds may be at fault, and not the model. A plan with symbols for the zeros tells which.
      if (!(error instanceof TgcError) || error instanceof InputError) throw error;
      this.triesZeros = false;
    }
    return this.planWith(inputs, mayAssume, false);
  }

  private planWith(inputs: InputValues, mayAssume: boolean, keepsZeros: boolean): Plan {
    const { declared } = this;
    const sizes = sizesFor(declared, inputs);
    const factOf = (x: Value, slot: number) => generalised(declared[slot], x, slot, keepsZeros && isPlaceholder(x));
    const facts = inputs.map((x, slot) => x && (sizes ? declared[slot] : factOf(x, slot)));
    const root = this.rootFor(facts, mayAssume);
    const plan = root.variant.planFor(sizes && !this.hasSwitches ? sizes : present(sizesFor(root.facts, inputs)));
    return plan ?? present(mayAssume ? this.planWith(inputs, false, keepsZeros) : undefined);
  }

  private declaredVariant(mayAssume = true): Variant | undefined {
    const hasDefault = (slot: number) => storedValue(this.model.node(this.model.inputs[slot].outlet.node).op);
    const facts = this.declared.map((fact, slot) => (hasDefault(slot) ? undefined : fact));
    const saysEnough = (fact?: Fact) => !fact || (fact.kind && (fact.kind !== "tensor" || Fact.isComplete(fact)));
    return facts.every(saysEnough) ? this.rootFor(facts, mayAssume).variant : undefined;
  }

  /** The variant whose inputs have these facts. An absent input becomes its default, or goes if nothing reads it. */
  private rootFor(given: InputFacts, mayAssume: boolean): { facts: InputFacts; variant: Variant } {
    // Every new size comes here, so the usual facts are not formatted.
    const keyOf = (fact: Fact | undefined, slot: number) =>
      fact === this.declared[slot] ? "=" : fact && Fact.format(fact);
    const key = `${mayAssume};${given.map(keyOf).join(";")}`;
    const known = this.roots.get(key);
    if (known) return known;
    const model = this.model.clone();
    const facts = given.map((fact) =>
      fact && this.hasSwitches && isSwitch(fact) ? { ...fact, values: [D.fresh("value")] } : fact,
    );
    const isAsAnalysed = mayAssume && this.declared.every((fact, slot) => Fact.equals(facts[slot] ?? {}, fact));
    for (const [slot, { outlet }] of model.inputs.entries()) {
      const node = model.node(outlet.node);
      const fallback = storedValue(node.op);
      node.outputs[0].given = facts[slot];
      if (!facts[slot] && fallback) node.op = initializerOp(fallback);
    }
    model.inputs = model.inputs.filter((_, slot) => facts[slot]);
    const premises = isAsAnalysed ? this.premises.copy() : new CheckedPremises(mayAssume);
    if (!isAsAnalysed) analysisUpToForks(model, premises).run(model.compact());
    const { capabilities, isBody } = this;
    const root = { facts, variant: new Variant(model, premises, { facts, capabilities, isBody }) };
    this.roots.set(key, root);
    return root;
  }
}
