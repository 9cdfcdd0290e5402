/** What part each step plays: which are worth converting for their own sake, and which weights belong to them. */
import { isLearnedLayer, meaningOf } from "../../analysis/roundoff.ts";
import { isOp } from "../../graph/op.ts";
import { onlyMoves } from "../../ops/traits.ts";
import { type Flow, reach, type Step, writersOf } from "./flow.ts";

/** A weight of fewer elements is not worth a Cast: it is stored in the type of its readers. */
export const LARGE_WEIGHT = 2048;

export const isLarge = ({ weight }: Step): boolean => (weight?.size ?? 0) >= LARGE_WEIGHT;

/** Whether the step's results are elements of what it reads. */
export const movesValues = ({ kind, site, reads, writes }: Step): boolean =>
  kind !== "node" ||
  (site !== undefined && onlyMoves(site.node.op)) ||
  [...reads.map(({ value }) => value), ...writes].some(({ fact }) => fact.kind === "sequence");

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

  hasLargeWeight(step: Step): boolean {
    return step.kind === "node" && !this.isConstant(step) && this.constantsOf(step).some(isLarge);
  }

  /** A product, a convolution, a recurrent layer or an attention: the work that float16 makes faster. */
  isProduct(step: Step): boolean {
    const node = step.kind === "node" && !this.isConstant(step) ? step.site?.node : undefined;
    const definition = node && meaningOf(node);
    if (!node || !definition || step.writes.length === 0) return false;
    if (definition.weightedSum || isOp(node.op, "Attention")) return true;
    const isCostly = definition.flops !== undefined || definition.compose !== undefined;
    return (
      isCostly && this.constantsOf(step).some(({ weight }) => weight && isLearnedMatrix(weight.shape, weight.size))
    );
  }

  /** A product with trained weights. Rounding its operands moves its results by no more than rounding those would. */
  isLearned(step: Step): boolean {
    if (!step.site || !this.isProduct(step)) return false;
    return this.hasLargeWeight(step) || isLearnedLayer(step.site.graph, step.site.node);
  }
}

const isLearnedMatrix = (shape: readonly number[], size: number) =>
  size >= LARGE_WEIGHT && shape.filter((extent) => extent > 1).length > 1;
