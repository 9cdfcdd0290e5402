/** Loads a model and applies the options that every command shares. */
import { refreshDeclarations } from "../passes/declarations.ts";
import {
  analyse,
  analyseForRewriting,
  freezeInitializers,
  setSwitch,
  setSymbols,
  tieAxes,
} from "../src/analysis/index.ts";
import { inputFacts } from "../src/analysis/inputs.ts";
import { InputError, InvalidModelError, quote } from "../src/errors.ts";
import { load } from "../src/formats/load.ts";
import { Fact } from "../src/graph/fact.ts";
import type { Model } from "../src/graph/model.ts";
import { choices } from "../src/suggest.ts";
import { parseFact, parseNames, parseSizes, splitFact } from "./specs.ts";

export interface ModelOptions {
  readonly set?: readonly string[];
  readonly inputFact?: readonly string[];
  readonly inputs?: readonly string[];
  readonly outputs?: readonly string[];
  readonly freezeInitializers?: boolean;
  readonly tieAxes?: boolean;
  readonly json?: boolean;
  /** A size in `set` that the model lacks is no error, as in a copy that was saved with it fixed. */
  readonly sizesMayBeFixed?: boolean;
}

const symbolsOf = (model: Model) =>
  new Set(inputFacts(model).flatMap((fact) => Fact.symbolsOf(fact).map(({ name }) => name)));

/** Without options the model stays as the file has it, and is not analysed. */
export async function openModel(path: string, options: ModelOptions): Promise<Model> {
  const model = await load(path);
  if (options.freezeInitializers) freezeInitializers(model);
  if (options.tieAxes) tieAxes(model);
  const { set = [], inputFact = [], inputs, outputs } = options;
  if (set.length + inputFact.length === 0 && !inputs && !outputs) return model;

  const symbols = symbolsOf(model);
  const facts = onceEach("--input-fact", inputFact.map(splitFact));
  const sizes = onceEach(
    "--set",
    set.flatMap((text) => parseSizes(text, symbols)),
  );
  // What is said of the file's inputs shapes the facts at the cut. The rest is about the inputs that the cut makes.
  const fixed = new Set<string>();
  if (inputs || outputs) {
    stateInputs(model, facts, sizes, fixed);
    cut(model, options);
  }
  stateInputs(model, facts, sizes, fixed);
  for (const name of facts.keys()) {
    const names = model.inputs.map((port) => port.name);
    throw new InputError(`--input-fact: the model has no input named ${quote(name)}${choices(name, names)}`);
  }
  for (const [name, value] of sizes) {
    if (!fixed.has(name) && setSwitch(model, name, value)) continue;
    const names = [...fixed, ...symbolsOf(model)];
    if (!fixed.has(name) && !options.sizesMayBeFixed)
      throw new InputError(`--set: no input has a size named ${quote(name)}${choices(name, names)}`);
  }
  if (options.tieAxes) tieAxes(model);
  analyseForRewriting(model);
  refreshDeclarations(model, { hasSetSizes: set.length + inputFact.length > 0 });
  analyse(model);
  return model;
}

function onceEach<T>(option: string, entries: readonly (readonly [string, T])[]): Map<string, T> {
  const values = new Map(entries);
  const clash = entries.find(([name, value]) => values.get(name) !== value);
  if (clash) throw new InputError(`${option} gives ${quote(clash[0])} two different values; keep one`);
  return values;
}

/** Sets the facts and sizes that concern the present inputs. Those facts leave `facts`; those symbols join `fixed`. */
function stateInputs(model: Model, facts: Map<string, string>, sizes: ReadonlyMap<string, number>, fixed: Set<string>) {
  const current = inputFacts(model);
  for (const [index, { name, outlet }] of [...model.inputs.entries()]) {
    const text = facts.get(name);
    if (text !== undefined) model.setFact(outlet, parseFact(name, text, current[index]));
    facts.delete(name);
  }
  const symbols = symbolsOf(model);
  const present = new Map([...sizes].filter(([name]) => symbols.has(name)));
  if (present.size > 0) setSymbols(model, present);
  for (const name of present.keys()) fixed.add(name);
}

function cut(model: Model, { inputs, outputs }: ModelOptions): void {
  const tensors = [...model.inputs, ...model.outputs, ...model.nodes.flatMap((node) => node.outputs)];
  const known = new Set([...tensors, ...model.nodes].flatMap(({ name }) => name || []));
  const starts = inputs?.flatMap((text) => parseNames("--inputs", text, known));
  const ends = outputs?.flatMap((text) => parseNames("--outputs", text, known));
  try {
    analyse(model);
  } catch (error) {
    // The cut may drop the node at fault. If it does not, the next analysis names it again.
    if (!(error instanceof InvalidModelError)) throw error;
  }
  if (ends) model.setOutputNames(ends);
  if (starts) model.setInputNames(starts);
  model.compact();
}
