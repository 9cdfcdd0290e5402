/** Looks inside the nodes of an analysed model: at what their definitions infer, and at the bodies that they run. */
import type * as D from "../dims/index.ts";
import { TgcError } from "../errors.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, isOp } from "../graph/op.ts";
import { InferContext, ifDetermined } from "../ops/context.ts";
import type { IndexInput } from "../ops/definition.ts";
import { definitionOf } from "../ops/registry.ts";
import { indexInputsOf } from "../ops/traits.ts";
import { Analysis, applicationOf } from "./analysis.ts";
import { TRUSTED } from "./premises.ts";

/** The result, or undefined where facts are lacking or the node is faulty. */
function ifSound<T>(compute: () => T): T | undefined {
  try {
    return ifDetermined(compute);
  } catch (error) {
    if (error instanceof TgcError) return undefined;
    throw error;
  }
}

export class InnerGraphs {
  private readonly analysis: Analysis;

  /** `isPositive` says whether a count is above 0 on every input on which the model runs. */
  constructor(
    model: Model,
    private readonly isPositive: (count: D.Dim) => boolean,
  ) {
    this.analysis = new Analysis(model.functions, { premises: TRUSTED });
  }

  /** The inputs that a primitive node reads as indices, each with the sizes of the axes that it indexes. */
  indexInputs(graph: Model, node: Node): readonly IndexInput[] {
    const op = bodiesOf(node.op).length === 0 ? this.contextOf(graph, node) : undefined;
    // A faulty node, of whose outputs nothing is known, may lack what its definition reads.
    return (op && node.outputs[0]?.fact.kind && ifSound(() => indexInputsOf(op))) || [];
  }

  /** The graph that a function call or a composed op stands for. */
  expansion(graph: Model, node: Node): Model | undefined {
    return ifSound(() => this.analysis.expand(node, (outlet) => graph.fact(outlet)))?.body;
  }

  /**
   * The bodies that the node is sure to run. Each entry is a list of alternatives, of which one runs: a single body, or
   * the two branches of an If that is not decided.
   */
  certainBodies(graph: Model, node: Node): Model[][] {
    const bodies = bodiesOf(node.op).filter(({ contradiction }) => contradiction === undefined);
    const op = bodies.length > 0 && node.unsupported === undefined ? this.contextOf(graph, node) : undefined;
    if (!op) return [];
    const certain = bodies.filter((body) => {
      const runs = ifSound(() => definitionOf(node.op)?.runs?.(op, body));
      return runs !== undefined && this.isPositive(runs);
    });
    return certain.length === 0 && isOp(node.op, "If") ? [bodies] : certain.map((body) => [body]);
  }

  private contextOf(graph: Model, node: Node): InferContext | undefined {
    const factOf = (outlet: OutletId) => graph.fact(outlet);
    const applied = applicationOf(node, factOf, TRUSTED.grants);
    const captures = node.captures.map(factOf);
    return (
      applied && new InferContext(applied, (body, inputs) => this.analysis.inferBody(body.clone(), inputs, captures))
    );
  }
}
