/** A graph made ready to run. An If that the inputs' sizes or switches decide gives one variant for each branch. */
import { rewriteForRunning } from "../../passes/runtime/pipeline.ts";
import { Analysis, analyse } from "../analysis/index.ts";
import type { Dim } from "../dims/index.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import type { Interpreter } from "../interpreter/interpreter.ts";
import { contextOf } from "./lower/groups.ts";
import type { Machine } from "./machine.ts";
import { Program } from "./program.ts";
import { distinct, guardsOf, isBoundBy, type Sizes } from "./sizes.ts";
import type { Guard } from "./steps.ts";

export interface Engine {
  readonly machine: Machine;
  readonly interpreter: Interpreter;
}

export class Variant {
  /** Taken before rewriting, which may remove a node that would have refused the inputs. */
  private readonly guards: readonly Guard[];
  private readonly fork?: { readonly node: Node; readonly condition: Dim; readonly branches: Map<boolean, Variant> };
  private program?: Program;

  /** Takes an analysed model over, and rewrites it. */
  constructor(
    private readonly model: Model,
    private readonly engine: Engine,
  ) {
    const symbols = new Set(
      model.inputs.flatMap(({ outlet }) => Fact.symbolsOf(model.fact(outlet)).map(({ key }) => key)),
    );
    this.guards = distinct(model.order().flatMap((node) => guardsOf(node, symbols)));
    rewriteForRunning(model);
    for (const node of model.order()) {
      const [condition] = (isOp(node.op, "If") && Fact.valuesOf(model.fact(node.input()))) || [];
      if (condition !== undefined && isBoundBy(symbols, condition))
        this.fork ??= { node, condition, branches: new Map() };
    }
  }

  /** Compiles now what does not have to wait for the inputs. */
  prepare(): Program | undefined {
    if (!this.fork) this.program ??= new Program(this.model, this.engine.machine, this.engine.interpreter);
    return this.program;
  }

  /** The program for inputs that give the symbols these values. */
  programFor(sizes: Sizes): Program {
    let variant: Variant = this;
    for (;;) {
      sizes.check(variant.guards);
      if (!variant.fork) return variant.prepare() as Program;
      const { node, condition, branches } = variant.fork;
      const taken = sizes.of(condition) !== 0;
      variant = branches.get(taken) ?? new Variant(withBranch(variant.model, node, taken), this.engine);
      branches.set(taken, variant);
    }
  }
}

/** A copy of a compact model, with one branch in place of an If. */
function withBranch(source: Model, { id }: Node, taken: boolean): Model {
  const model = source.clone();
  const node = model.node(id);
  const patch = new Analysis(model.functions).builder(model, () => node.label);
  const branch = contextOf(model, node).body(taken ? "then_branch" : "else_branch");
  patch.replace(node, ...patch.inline(branch, [], node.captures)).apply();
  analyse(model);
  return model;
}
