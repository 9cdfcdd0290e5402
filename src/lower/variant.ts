/** A graph made ready to run. Ifs that the inputs' sizes or switches decide give one variant for each way they go. */

import { rewriteForRunning } from "../../passes/runtime/pipeline.ts";
import { Analysis } from "../analysis/index.ts";
import { inputFacts } from "../analysis/inputs.ts";
import { contextOf } from "../analysis/node-context.ts";
import type { CheckedPremises } from "../analysis/premises.ts";
import type * as D from "../dims/index.ts";
import { type Condition, Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import type { Interpreter } from "../interpreter/interpreter.ts";
import { lower } from "./lower.ts";
import type { Machine } from "../runtime/machine.ts";
import { Program } from "../runtime/program.ts";
import type { Route } from "../runtime/routes.ts";
import { distinct, guardsOf, isBoundBy, type Sizes } from "../runtime/sizes.ts";
import type { Guard } from "../runtime/steps.ts";

export interface Engine {
  readonly machine: Machine;
  readonly interpreter: Interpreter;
}

interface Fork {
  readonly node: Node;
  readonly condition: D.Dim;
}

const inputSymbols = (model: Model) =>
  new Set(inputFacts(model).flatMap((fact) => Fact.symbolsOf(fact).map(({ key }) => key)));

/** The condition of an If that these symbols decide. */
function forkCondition(
  node: Node,
  factOf: (outlet: OutletId) => Fact,
  symbols: ReadonlySet<string>,
): D.Dim | undefined {
  const source = isOp(node.op, "If") ? node.inputs[0] : undefined;
  const [condition] = (source && Fact.valuesOf(factOf(source))) ?? [];
  return condition !== undefined && isBoundBy(symbols, condition) ? condition : undefined;
}

function forksOf(model: Model, symbols: ReadonlySet<string>): Fork[] {
  return model.order().flatMap((node) => {
    const condition = forkCondition(node, (outlet) => model.fact(outlet), symbols);
    return condition === undefined ? [] : [{ node, condition }];
  });
}

/** An analysis that does not enter the branches of a fork, as a variant will take just one, and analyse that. */
export function analysisUpToForks(model: Model, premises: CheckedPremises): Analysis {
  const symbols = inputSymbols(model);
  const skips = (node: Node, factOf: (outlet: OutletId) => Fact) => forkCondition(node, factOf, symbols) !== undefined;
  return new Analysis(model.functions, { premises, triesCases: false, skips });
}

export class Variant {
  /** Taken before rewriting, which may remove a node that would have refused the inputs. */
  readonly guards: readonly Guard[];
  private readonly forks: readonly Fork[];
  private readonly children = new Map<string, Variant>();
  private program?: Program;

  /** Takes over a compact model, and the premises under which it was analysed. */
  constructor(
    private readonly model: Model,
    private readonly engine: Engine,
    private readonly premises: CheckedPremises,
  ) {
    const symbols = inputSymbols(model);
    this.guards = distinct(model.order().flatMap((node) => guardsOf(node, symbols)));
    this.forks = forksOf(model, symbols);
    if (this.forks.length > 0) return;
    rewriteForRunning(model, premises);
    // An If may have come out of a function.
    this.forks = forksOf(model, symbols);
  }

  /** Compiles now what does not have to wait for the inputs. */
  prepare(): Program | undefined {
    const { machine, interpreter } = this.engine;
    if (this.forks.length === 0) this.program ??= new Program(lower(this.model, machine, interpreter), machine);
    return this.program;
  }

  /**
   * The program for inputs that give the symbols these values, and what had to hold on the way to it. Undefined if the
   * sizes break an assumption of the analysis.
   */
  follow(sizes: Sizes): Omit<Route, "facts"> | undefined {
    const { guards, forks } = this;
    const { assumed } = this.premises;
    if (!assumed.every((condition) => sizes.holds(condition))) return undefined;
    sizes.check(guards);
    if (forks.length === 0) return { program: this.prepare() as Program, conditions: [...assumed, ...guards] };
    const taken = forks.map(({ condition }) => sizes.of(condition));
    const child = this.children.get(`${taken}`) ?? this.withBranches(taken);
    this.children.set(`${taken}`, child);
    const decisions = forks.map(
      ({ condition }, i): Condition => ({ relation: "equal", left: condition, right: taken[i] }),
    );
    const rest = child.follow(sizes);
    return rest && { program: rest.program, conditions: [...guards, ...decisions, ...rest.conditions] };
  }

  /** A variant with a branch in place of each fork. */
  private withBranches(taken: readonly number[]): Variant {
    const model = this.model.clone();
    const premises = this.premises.copy();
    const analysis = analysisUpToForks(model, premises);
    for (const [index, node] of this.forks.map(({ node }) => model.node(node.id)).entries()) {
      if (!model.has(node)) continue;
      const patch = analysis.builder(model, () => node.label);
      const branch = contextOf(model, node).body(taken[index] ? "then_branch" : "else_branch");
      patch.replace(node, ...patch.inline(branch, [], node.captures)).apply();
    }
    analysis.run(model.compact());
    return new Variant(model, this.engine, premises);
  }
}
