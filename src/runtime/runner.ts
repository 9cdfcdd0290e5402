/** Runs one graph on kernels, for whatever inputs it is given. */
import { analyse } from "../analysis/index.ts";
import { inputFacts } from "../analysis/inputs.ts";
import * as D from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import { initializerOp, storedValue } from "../graph/op.ts";
import { isInteger } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import type { Program } from "./program.ts";
import { Recent } from "./recent.ts";
import { Sizes } from "./sizes.ts";
import { type Engine, Variant } from "./variant.ts";

type Inputs = readonly (Value | undefined)[];

/** Stands for an input that is not given. */
const ABSENT = undefined;

/** A lone integer or flag may choose a branch, as a sample rate or "use the cache" does. */
const isSwitch = ({ dtype, shape }: Fact) =>
  dtype !== undefined && (dtype === "bool" || isInteger(dtype)) && shape?.every((dim) => dim === 1) === true;

/** Binds the lone symbols of a fact, and says whether the value fits it. */
function matches(fact: Fact, value: Value, symbols: Map<string, number>): boolean {
  if (!(value instanceof Tensor)) return fact.kind === value.kind;
  if (fact.dtype !== value.dtype || fact.shape?.length !== value.rank) return false;
  const sizes = fact.values ? [...value.shape, Number(value.get())] : value.shape;
  return [...fact.shape, ...(fact.values ?? [])].every((dim, axis) => {
    const key = D.asSymbol(dim)?.key;
    if (key !== undefined && !symbols.has(key)) symbols.set(key, sizes[axis]);
    return (key === undefined ? dim : symbols.get(key)) === sizes[axis];
  });
}

/** What a value's fact would be, had the model declared its type and rank and given each dynamic axis its own name. */
function generalised(fact: Fact, value: Value, slot: number): Fact {
  if (!(value instanceof Tensor)) return fact.kind === value.kind ? fact : { kind: value.kind };
  const size = (extent: number, axis: number) => (fact.shape?.[axis] === extent ? extent : `input${slot}_${axis}`);
  return Fact.tensor(value.dtype, value.shape.map(size));
}

interface Root {
  readonly facts: readonly (Fact | undefined)[];
  readonly variant: Variant;
}

export class Runner {
  private readonly facts: readonly Fact[];
  private readonly roots = new Map<string, Root>();
  private readonly programs = new Recent<Program>();
  private readonly hasBranches: boolean;

  /** The model must be analysed, and stay as it is. */
  constructor(
    private readonly model: Model,
    private readonly engine: Engine,
  ) {
    this.facts = inputFacts(model);
    this.hasBranches = [model, ...model.functions.map(({ body }) => body)].some((graph) =>
      graph.nodes.some(({ op }) => op.type === "If"),
    );
  }

  /** Compiles for inputs as they are declared, with defaults left in place, if the declarations say enough. */
  prepare(): void {
    const hasDefault = (slot: number) => storedValue(this.model.node(this.model.inputs[slot].outlet.node).op);
    const facts = this.facts.map((fact, slot) => (hasDefault(slot) ? ABSENT : fact));
    if (facts.every((fact) => !fact || (fact.kind && (fact.kind !== "tensor" || Fact.isComplete(fact))))) {
      this.rootFor(facts).variant.prepare();
    }
  }

  run(inputs: Inputs): Value[] {
    let key = "";
    for (const value of inputs) {
      const isTensor = value instanceof Tensor;
      key += isTensor ? `${value.dtype}${value.shape};` : `${value?.kind};`;
      if (isTensor && this.hasBranches && value.size === 1 && isSwitch(value)) key += `=${value.get()};`;
    }
    const program = this.programs.get(key) ?? this.programs.set(key, this.programFor(inputs));
    return program.run(inputs.filter((value) => value !== ABSENT));
  }

  private programFor(inputs: Inputs): Program {
    const bind = (facts: readonly (Fact | undefined)[]) => {
      const symbols = new Map<string, number>();
      return inputs.every((value, slot) => !value || matches(facts[slot] ?? {}, value, symbols)) ? symbols : undefined;
    };
    const fits = bind(this.facts) !== undefined;
    const root = this.rootFor(
      inputs.map((x, slot) => x && (fits ? this.facts[slot] : generalised(this.facts[slot], x, slot))),
    );
    return root.variant.programFor(new Sizes(bind(root.facts) as Map<string, number>));
  }

  /** The variant whose inputs have these facts. An absent input becomes its default, or goes if nothing reads it. */
  private rootFor(declared: readonly (Fact | undefined)[]): Root {
    const key = declared.map((fact) => fact && Fact.format(fact)).join(";");
    const known = this.roots.get(key);
    if (known) return known;
    const model = this.model.clone();
    const facts = declared.map((fact) =>
      fact && this.hasBranches && isSwitch(fact) ? { ...fact, values: [D.fresh("value")] } : fact,
    );
    for (const [slot, { outlet }] of model.inputs.entries()) {
      const node = model.node(outlet.node);
      const fallback = storedValue(node.op);
      node.outputs[0].given = facts[slot];
      if (facts[slot] === ABSENT && fallback) node.op = initializerOp(fallback);
    }
    model.inputs = model.inputs.filter((_, slot) => facts[slot] !== ABSENT);
    const isAsAnalysed = facts.every(
      (fact, slot) => fact && Fact.equals(fact, this.model.fact(this.model.inputs[slot].outlet)),
    );
    if (!isAsAnalysed) analyse(model.compact());
    const root = { facts, variant: new Variant(model, this.engine) };
    this.roots.set(key, root);
    return root;
  }
}
