/** Runs one graph on kernels, for whatever inputs it is given. */
import { CheckedPremises } from "../analysis/premises.ts";
import * as D from "../dims/index.ts";
import { present } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { initializerOp, storedValue } from "../graph/op.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import type { Inputs } from "./feeds.ts";
import { Dispatcher, isSwitch, type Route, sizesFor } from "./routes.ts";
import type { Sizes } from "./sizes.ts";
import { analysisUpToForks, type Engine, Variant } from "../lower/variant.ts";

/** What a value's fact would be, had the model declared its type and rank and given each dynamic axis its own name. */
function generalised(fact: Fact, value: Value, slot: number): Fact {
  if (!(value instanceof Tensor)) return fact.kind === value.kind ? fact : { kind: value.kind };
  const size = (extent: number, axis: number) => (fact.shape?.[axis] === extent ? extent : `input${slot}_${axis}`);
  return Fact.tensor(value.dtype, value.shape.map(size));
}

interface Root {
  readonly facts: Route["facts"];
  readonly variant: Variant;
}

export class Runner {
  private readonly facts: readonly Fact[];
  private readonly roots = new Map<string, Root>();
  private readonly dispatcher: Dispatcher;
  private readonly hasBranches: boolean;

  /** The model must have been analysed under these premises, and stay as it is. */
  constructor(
    private readonly model: Model,
    private readonly engine: Engine,
    private readonly premises: CheckedPremises,
  ) {
    this.facts = model.inputs.map(({ outlet }) => model.fact(outlet));
    this.hasBranches = [model, ...model.functions.map(({ body }) => body)].some((graph) =>
      graph.nodes.some(({ op }) => op.type === "If"),
    );
    this.dispatcher = new Dispatcher(this.hasBranches, (inputs) => this.routeFor(inputs).program);
  }

  /** Compiles for inputs as they are declared, with defaults left in place, if the declarations say enough. */
  prepare(): void {
    const hasDefault = (slot: number) => storedValue(this.model.node(this.model.inputs[slot].outlet.node).op);
    const facts = this.facts.map((fact, slot) => (hasDefault(slot) ? undefined : fact));
    if (facts.every((fact) => !fact || (fact.kind && (fact.kind !== "tensor" || Fact.isComplete(fact))))) {
      this.rootFor(facts).variant.prepare();
    }
  }

  run(inputs: Inputs): Value[] {
    return this.dispatcher.run(inputs) as Value[];
  }

  routeFor(inputs: Inputs): Route {
    const fits = sizesFor(this.facts, inputs) !== undefined;
    const declared = inputs.map((x, slot) => x && (fits ? this.facts[slot] : generalised(this.facts[slot], x, slot)));
    const follow = ({ facts, variant }: Root) => {
      const route = variant.follow(sizesFor(facts, inputs) as Sizes);
      return route && { facts, ...route };
    };
    return follow(this.rootFor(declared)) ?? present(follow(this.rootFor(declared, { mayAssume: false })));
  }

  /** The variant whose inputs have these facts. An absent input becomes its default, or goes if nothing reads it. */
  private rootFor(declared: Route["facts"], { mayAssume = true } = {}): Root {
    const key = [mayAssume, ...declared.map((fact) => fact && Fact.format(fact))].join(";");
    const known = this.roots.get(key);
    if (known) return known;
    const model = this.model.clone();
    const facts = declared.map((fact) =>
      fact && this.hasBranches && isSwitch(fact) ? { ...fact, values: [D.fresh("value")] } : fact,
    );
    const isAsAnalysed =
      mayAssume && model.inputs.every(({ outlet }, slot) => Fact.equals(facts[slot] ?? {}, model.fact(outlet)));
    for (const [slot, { outlet }] of model.inputs.entries()) {
      const node = model.node(outlet.node);
      const fallback = storedValue(node.op);
      node.outputs[0].given = facts[slot];
      if (!facts[slot] && fallback) node.op = initializerOp(fallback);
    }
    model.inputs = model.inputs.filter((_, slot) => facts[slot]);
    const premises = isAsAnalysed ? this.premises.copy() : new CheckedPremises(mayAssume);
    if (!isAsAnalysed) analysisUpToForks(model, premises).run(model.compact());
    const root = { facts, variant: new Variant(model, this.engine, premises) };
    this.roots.set(key, root);
    return root;
  }
}
