/**
 * Tells which nodes a run let decide an output. A node does if it gave values, and some chain of readers carried them to
 * an output that was compared. A branch that is not taken, an empty tensor, and a Where that picks its other operand
 * each break such a chain.
 */
import * as D from "../dims/index.ts";
import { quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { isOp, isStructural } from "../graph/op.ts";
import { isComparison } from "../ops/traits.ts";
import { isFloat } from "../tensor/dtype.ts";
import { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { ignoresValues } from "./dependence.ts";
import type { EvaluatedNode } from "./evaluator.ts";
import type { GraphTree } from "./match.ts";

function some(tensor: Tensor, test: (element: number, at: number) => boolean): boolean {
  const numbers = tensor.numbers();
  for (let at = 0; at < numbers.length; at++) if (test(numbers[at], at)) return true;
  return false;
}

function hasValues(value: Value | undefined): boolean {
  if (!(value instanceof Tensor)) return value !== undefined;
  if (value.size === 0) return false;
  return value.dtype === "string" || !Number.isNaN(value.get()) || some(value, (x) => !Number.isNaN(x));
}

/** Whether a node let any element of this input through to its result. */
function passes({ node: { op }, inputs, results }: EvaluatedNode, slot: number): boolean {
  const [input, other, result] = [inputs[slot], inputs[1 - slot], results[0]] as Tensor[];
  if (isOp(op, "Where")) return slot === 0 || some(inputs[0] as Tensor, (flag) => flag === (slot === 1 ? 1 : 0));
  if (isOp(op, "Mul", "And")) return some(other, (x) => x !== 0);
  if (isOp(op, "Or")) return some(other, (x) => x === 0);
  if (!isOp(op, "Clip", "Max", "Min", "Relu")) return true;
  const kept = input.broadcastTo(result.shape).numbers();
  return some(result, (x, at) => x === kept[at]);
}

/** Whether analysis shows that no input can make this node run this body. */
function isNeverEntered(graph: Model, node: Node, body: Model): boolean {
  if (body.contradiction !== undefined) return true;
  const [test] = (isOp(node.op, "If") && Fact.valuesOf(graph.fact(node.input()))) || [];
  return test !== undefined && D.knownDifferent(test, node.op.attributes.get("then_branch")?.value === body ? 1 : 0);
}

export const isAlwaysEmpty = ({ shape }: Fact): boolean => shape?.includes(0) === true;

/** What the runs have shown of the nodes of one model. */
export class Reach {
  /** The nodes that some input might let decide an output. A change in any other cannot matter. */
  readonly possible: ReadonlySet<Node>;
  /** The nodes that some run has let decide an output. */
  readonly reached = new Set<Node>();
  /** For each node that gave values in the present run, the input slots that it let through. */
  private readonly open = new Map<Node, Set<number>>();
  /** Over all runs: the nodes that ran, the slots that each let through, and the answers of each comparison. */
  private readonly ran = new Set<Node>();
  private readonly everOpen = new Map<Node, Set<number>>();
  private readonly answers = new Map<Node, Set<number>>();

  constructor(
    readonly outline: GraphTree,
    private readonly sizeOnly: ReadonlySet<Node>,
  ) {
    const canGive = (node: Node) => !node.outputs.every(({ fact }) => isAlwaysEmpty(fact));
    const isTimesZero = (node: Node, slot: number) => {
      const factor = isOp(node.op, "Mul") ? outline.graphOf(node).fact(node.input(1 - slot)).constant : undefined;
      return factor?.size === 1 && Number(factor.tensor().get()) === 0;
    };
    this.possible = this.upstream([...outline.model.outputs.keys()], canGive, (node, slot) => !isTimesZero(node, slot));
  }

  readonly watch = (step: EvaluatedNode): void => {
    const { node, inputs, results } = step;
    this.ran.add(node);
    if (!results.some(hasValues)) return;
    // A loop's counter may never come near its limit, so only a comparison of floats has to give both answers.
    const isThreshold = isComparison(node.op) && isFloat((inputs[0] as Tensor).dtype);
    const isShut = isThreshold && !this.sizeOnly.has(node) && !this.hasBothAnswers(step);
    for (const record of [this.open, this.everOpen]) if (!record.has(node)) record.set(node, new Set());
    const open = this.open.get(node) as Set<number>;
    for (const [slot, source] of this.outline.sourcesOf(node).entries()) {
      if (!source || open.has(slot)) continue;
      // What follows from the sizes is the same whether or not the data lets it through.
      if (!this.sizeOnly.has(source.node) && (isShut || !inputs[slot] || !passes(step, slot))) continue;
      open.add(slot);
      this.everOpen.get(node)?.add(slot);
    }
  };

  /** A comparison that always gives one answer shows nothing of what it compares. */
  private hasBothAnswers({ node, results }: EvaluatedNode): boolean {
    const answers = this.answers.get(node) ?? new Set<number>();
    this.answers.set(node, answers);
    return some(results[0] as Tensor, (answer) => answers.add(answer).size === 2);
  }

  /** Ends a run in which these outputs were compared, and gives the nodes that decided them. */
  finishRun(outputs: readonly number[]): ReadonlySet<Node> {
    const { open } = this;
    const live = this.upstream(
      outputs,
      (node) => open.has(node),
      (node, slot) => open.get(node)?.has(slot) === true,
    );
    for (const node of live) this.reached.add(node);
    open.clear();
    return live;
  }

  private upstream(
    outputs: readonly number[],
    gives: (node: Node) => boolean,
    lets: (node: Node, slot: number) => boolean,
  ): Set<Node> {
    const { outline } = this;
    const live = new Set<Node>();
    const add = (node: Node | undefined) => node && !isStructural(node.op) && gives(node) && live.add(node);
    for (const slot of outputs) add(outline.source(outline.model, outline.model.outputs[slot].outlet).node);
    for (const node of live) {
      const graph = outline.graphOf(node);
      for (const [slot, source] of outline.sourcesOf(node).entries()) {
        if (lets(node, slot) && !ignoresValues(graph, node, slot)) add(source?.node);
      }
      for (const body of outline.bodiesOf(node).filter((inner) => !isNeverEntered(graph, node, inner))) {
        for (const { outlet } of body.outputs) add(outline.source(body, outlet).node);
      }
    }
    return live;
  }

  /** What a sample has to do so that a node which no run has reached decides an output. */
  obstacleTo(start: Node): string {
    const { outline } = this;
    const ahead = new Set([start]);
    for (const node of ahead) {
      if (!this.ran.has(node)) return this.entryTo(node);
      if (!this.everOpen.has(node)) return `${this.firstEmpty(node)} gives a result that is neither empty nor all NaN`;
      const owner = outline.ownerOf(outline.graphOf(node));
      const readers = outline.readersOf(node).filter((reader) => this.possible.has(reader));
      for (const reader of readers) {
        const slots = [...outline.sourcesOf(reader).entries()].filter(([, source]) => source?.node === node);
        const open = this.everOpen.get(reader);
        if (!open || slots.some(([slot]) => open.has(slot))) ahead.add(reader);
        else if (isComparison(reader.op)) return `${reader} gives both answers`;
        else return `${reader} lets ${quote(node.outputs[0].name ?? node.label)} through`;
      }
      if (owner && readers.length === 0) ahead.add(owner);
    }
    return `${start} has an effect on an output whose values can be compared`;
  }

  private entryTo(node: Node): string {
    const graph = this.outline.graphOf(node);
    const owner = this.outline.ownerOf(graph);
    if (!owner) return `${node} runs`;
    if (!this.ran.has(owner)) return this.entryTo(owner);
    const [name = "body"] = [...owner.op.attributes].find(([, { value }]) => value === graph) ?? [];
    return `${owner} runs its ${name}`;
  }

  /** The node, at or before this one, at which the tensors became empty. */
  private firstEmpty(start: Node): Node {
    const isEmpty = (node: Node) => this.ran.has(node) && !this.everOpen.has(node);
    let node = start;
    for (let maker: Node | undefined = start; maker; ) {
      node = maker;
      maker = this.outline.sourcesOf(node).find((source) => source && isEmpty(source.node))?.node;
    }
    return node;
  }
}
