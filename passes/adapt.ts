/** Changes what a model takes and gives: fixes sizes, restates inputs, and cuts the graph. */
import {
  Analysis,
  analyse,
  analyseForRewriting,
  freezeInitializers,
  setSwitch,
  setSymbols,
  tieAxes,
} from "../src/analysis/index.ts";
import { inputFacts } from "../src/analysis/inputs.ts";
import { TRUSTED } from "../src/analysis/premises.ts";
import { InputError, quote } from "../src/errors.ts";
import { Fact } from "../src/graph/fact.ts";
import { type Model, requireModel } from "../src/graph/model.ts";
import { checkOptions, type OptionTable } from "../src/options.ts";
import { choices } from "../src/suggest.ts";
import { refreshDeclarations } from "./declarations.ts";

type ByName<T> = Readonly<Record<string, T>> | ReadonlyMap<string, T>;

export interface AdaptOptions {
  /** Fixes symbolic sizes of the inputs. The name of an input that is one integer makes a constant of that input. */
  readonly sizes?: ByName<number>;
  /** Replaces the type and shape of inputs. A function is given the input's present fact. */
  readonly inputFacts?: ByName<Fact | ((current: Fact) => Fact)>;
  /** Starts the graph at these tensors or nodes. `sizes` and `inputFacts` apply to the new inputs too. */
  readonly inputs?: readonly string[];
  /** Ends the graph at these tensors or nodes. */
  readonly outputs?: readonly string[];
  /** Makes constants of the inputs that have a default. */
  readonly freezeInitializers?: boolean;
  /** Promises that axes of the inputs with one name always have one size. */
  readonly tieAxes?: boolean;
}

export const ADAPT_OPTIONS: OptionTable<AdaptOptions> = {
  sizes: "object",
  inputFacts: "object",
  inputs: "list",
  outputs: "list",
  freezeInitializers: "boolean",
  tieAxes: "boolean",
};

interface Adaptation extends AdaptOptions {
  /** A size that the model lacks is no error, as in a copy that was saved with it fixed. */
  readonly sizesMayBeFixed?: boolean;
}

const mapOf = <T>(values: ByName<T> = {}): Map<string, T> =>
  new Map(values instanceof Map ? values : Object.entries(values));

/** The names of the symbolic sizes of a model's inputs. */
export const sizeNames = (model: Model): Set<string> =>
  new Set(inputFacts(model).flatMap((fact) => Fact.symbolsOf(fact).map(({ name }) => name)));

/** The facts and sizes that have yet to be applied to some input. */
class PendingAdaptations {
  private readonly facts: Map<string, Fact | ((current: Fact) => Fact)>;
  private readonly sizes: Map<string, number>;
  private readonly fixed = new Set<string>();

  constructor(options: AdaptOptions) {
    this.facts = mapOf(options.inputFacts);
    this.sizes = mapOf(options.sizes);
  }

  get isEmpty(): boolean {
    return this.facts.size + this.sizes.size === 0;
  }

  /** Applies the facts and sizes that concern the model's present inputs. */
  apply(model: Model): void {
    const current = inputFacts(model);
    for (const [index, { name, outlet }] of [...model.inputs.entries()]) {
      if (!this.facts.has(name)) continue;
      const given = this.facts.get(name);
      const fact = typeof given === "function" ? given(current[index]) : given;
      if (!fact?.kind) throw new InputError(`the fact for the input ${quote(name)} must be made with Fact.tensor`);
      model.setFact(outlet, fact);
      this.facts.delete(name);
    }
    const names = sizeNames(model);
    const present = new Map([...this.sizes].filter(([name]) => names.has(name)));
    if (present.size > 0) setSymbols(model, present);
    for (const name of present.keys()) this.fixed.add(name);
  }

  /** Applies the sizes that name an input rather than an axis, and refuses what is left. */
  finish(model: Model, sizesMayBeFixed = false): void {
    for (const name of this.facts.keys()) {
      const names = model.inputs.map((port) => port.name);
      throw new InputError(`the model has no input named ${quote(name)}${choices(name, names)}`);
    }
    for (const [name, value] of this.sizes) {
      if (this.fixed.has(name) || setSwitch(model, name, value) || sizesMayBeFixed) continue;
      const names = [...this.fixed, ...sizeNames(model)];
      throw new InputError(`no input has a size named ${quote(name)}${choices(name, names)}`);
    }
  }
}

function cut(model: Model, { inputs, outputs }: AdaptOptions): void {
  // The cut may drop the nodes at fault. If it does not, the next analysis names them again.
  new Analysis(model.functions, { premises: TRUSTED, faults: new Map() }).run(model);
  if (outputs) model.setOutputNames(outputs);
  if (inputs) model.setInputNames(inputs);
  model.compact();
}

/**
 * Changes the model's inputs and outputs, and leaves its other facts and declarations as they were. It works on a model
 * with faulty nodes too. Returns true if those facts and declarations may be out of date.
 */
export function changeInterface(model: Model, options: Adaptation): boolean {
  if (options.freezeInitializers) freezeInitializers(model);
  if (options.tieAxes) tieAxes(model);
  const statements = new PendingAdaptations(options);
  const isCut = options.inputs !== undefined || options.outputs !== undefined;
  if (statements.isEmpty && !isCut) return false;
  if (isCut) {
    // Facts and sizes for the file's own inputs are applied first, since they affect the facts at the cut. The rest are
    // for the inputs that the cut makes.
    statements.apply(model);
    cut(model, options);
  }
  statements.apply(model);
  statements.finish(model, options.sizesMayBeFixed);
  if (options.tieAxes) tieAxes(model);
  return true;
}

/** Brings the facts and declarations of a sound model up to date after `changeInterface`. */
export function settleInterface(model: Model, options: AdaptOptions): void {
  analyseForRewriting(model);
  refreshDeclarations(model, { hasSetSizes: !new PendingAdaptations(options).isEmpty });
  analyse(model);
}

/** As `adapt`, but it changes the model itself. With no sizes, facts or cut, the model is not analysed. */
export function adaptInPlace(model: Model, options: Adaptation): Model {
  if (changeInterface(model, options)) settleInterface(model, options);
  return model;
}

/** A copy of a model with sizes fixed, inputs restated or the graph cut, and with its declared types corrected. */
export function adapt(model: Model, options: AdaptOptions = {}): Model {
  checkOptions("adapt", options, ADAPT_OPTIONS);
  return adaptInPlace(requireModel(model).clone(), options);
}
