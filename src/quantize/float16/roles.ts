/** What part each step plays: which are worth converting for their own sake, and which weights belong to them. */
import { isLearnedLayer, meaningOf } from "../../analysis/roundoff.ts";
import { isOp } from "../../graph/op.ts";
import { onlyMoves } from "../../ops/traits.ts";
import { type Flow, hasSequence, reach, type Step, writersOf } from "./flow.ts";

/** A weight of fewer elements is not worth a Cast: it is stored in the type of its readers. */
export const LARGE_WEIGHT = 2048;

export const isLarge = ({ weight }: Step): boolean => (weight?.size ?? 0) >= LARGE_WEIGHT;

/** Whether the step's results are elements of what it reads. */
export const movesValues = (step: Step): boolean =>
  step.kind !== "node" || hasSequence(step) || (step.site !== undefined && onlyMoves(step.site.node.op));

const isLargeMatrix = (step: Step) =>
  isLarge(step) && (step.weight?.shape.filter((extent) => extent > 1).length ?? 0) > 1;

export class Roles {
  /** Weights, and the nodes that read nothing else, such as the Transpose of a tied embedding. */
  private readonly constants = new Set<Step>();

  constructor({ steps }: Flow) {
    for (const step of steps) {
      const { site } = step;
      if (!site) continue;
      const { graph, node } = site;
      const others = node.sources().filter((source) => !graph.fact(source).constant).length;
      const derived = step.reads.filter(({ value }) => !value.fact.constant && this.isConstant(value.writer)).length;
      if (node.op.deterministic && others === derived) this.constants.add(step);
    }
  }

  isConstant(step: Step): boolean {
    return this.constants.has(step);
  }

  /** The constant steps from which a step gets its operands. */
  constantsOf(step: Step): Step[] {
    const behind = (reader: Step) => writersOf(reader).filter((writer) => this.isConstant(writer));
    return [...reach(behind(step), behind)];
  }

  /** A product, a convolution, a recurrent layer or an attention: the work that float16 makes faster. */
  isProduct(step: Step): boolean {
    const node = step.kind === "node" && !this.isConstant(step) ? step.site?.node : undefined;
    const definition = node && meaningOf(node);
    if (!node || !definition || step.writes.length === 0) return false;
    if (definition.weightedSum || isOp(node.op, "Attention")) return true;
    const isCostly = definition.flops !== undefined || definition.compose !== undefined;
    return isCostly && this.constantsOf(step).some(isLargeMatrix);
  }

  /** A product with trained weights. Rounding its operands moves its results by no more than rounding those would. */
  isLearned(step: Step): boolean {
    if (!step.site || !this.isProduct(step)) return false;
    return this.constantsOf(step).some(isLargeMatrix) || isLearnedLayer(step.site.graph, step.site.node);
  }
}
