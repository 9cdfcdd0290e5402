/** Copies of a node's bodies, which a rule may edit before it stages them. */
import * as D from "../../src/dims/index.ts";
import { typeOfFact } from "../../src/graph/declared.ts";
import { Fact, isOpen } from "../../src/graph/fact.ts";
import type { OutletId } from "../../src/graph/ids.ts";
import type { Model, Port } from "../../src/graph/model.ts";
import type { Node } from "../../src/graph/node.ts";
import { type Attribute, captureOp, captureSlot, isStructural, storedValue } from "../../src/graph/op.ts";
import { known } from "../../src/ops/context.ts";
import type { Rewriter } from "../../src/rewrite/rewriter.ts";

export const BRANCHES = ["then_branch", "else_branch"];

/** A body that has facts. */
export function analysedBody(node: Node, name: string, patch: Rewriter): Model {
  const body = patch.read(node).body(name);
  return known(body.contradiction === undefined ? body : undefined);
}

/** The outer value that an outlet of a body captures. */
export function captured(body: Model, outlet: OutletId, captures: readonly OutletId[]): OutletId | undefined {
  const slot = captureSlot(body.node(outlet.node).op);
  return slot === undefined ? undefined : captures[slot];
}

/** Whether an outlet of a body is a capture or a constant, and so can be had outside too. */
export const isOuter = (body: Model, outlet: OutletId): boolean => {
  const { op } = body.node(outlet.node);
  return isStructural(op) && !isStructural(op, "Input");
};

/** Tells the dims of a loop's body that are made of the outer graph's sizes, and so are the same on every turn. */
export function isFixedIn(loop: Node, patch: Rewriter): (dim: D.Dim) => boolean {
  const outer = new Set(loop.sources().flatMap((source) => Fact.symbolsOf(patch.fact(source)).map(({ key }) => key)));
  return (dim) => !isOpen(dim) && D.symbolsOf(dim).every(({ kind, key }) => kind === "input" || outer.has(key));
}

/** Whether a loop's body has a value that is no tensor of a fixed shape. Only the host can run such a loop. */
export function variesInShape(loop: Node, body: Model, patch: Rewriter): boolean {
  const isFixed = isFixedIn(loop, patch);
  const outlets = body.order().flatMap(({ outputs }) => outputs);
  return outlets.some(({ name, fact }) => name !== undefined && !fact.shape?.every(isFixed));
}

/** The node that stands for another in a copy of its body. A copy numbers its nodes afresh, in the same order. */
export const copyOf = (node: Node, original: Model, copy: Model): Node => copy.nodes[original.nodes.indexOf(node)];

export class Draft {
  readonly bodies: Model[];
  readonly captures: OutletId[];
  private readonly lifted = new Map<Node, OutletId>();

  constructor(
    private readonly node: Node,
    private readonly names: readonly string[],
    private readonly patch: Rewriter,
  ) {
    this.bodies = names.map((name) => analysedBody(node, name, patch).clone());
    this.captures = [...node.captures];
  }

  /** An outlet for which `isOuter` holds, as a value of the outer graph. */
  outside(body: Model, outlet: OutletId): OutletId {
    const node = body.node(outlet.node);
    const value = captured(body, outlet, this.captures) ?? this.lifted.get(node);
    if (value) return value;
    const [constant] = this.patch.copy(known(storedValue(node.op) && node), []);
    this.lifted.set(node, constant);
    return constant;
  }

  /** Makes the readers of an outlet of a body read an outer value. */
  capture(body: Model, outlet: OutletId, value: OutletId): void {
    const { name, fact } = body.outlet(outlet);
    const node = body.addNode(name ?? "captured", captureOp(this.captures.push(value) - 1));
    node.outputs[0].fact = fact;
    body.reroute(outlet, node.output());
  }

  /** Stages the node with the edited bodies. */
  stage(inputs: readonly (OutletId | undefined)[], outputCount: number): OutletId[] {
    const { op } = this.node;
    const edited = this.names.map((name, i): [string, Attribute] => [
      name,
      { kind: "graph", value: this.bodies[i].compact() },
    ]);
    return this.patch.add(
      { ...op, attributes: new Map([...op.attributes, ...edited]) },
      inputs,
      outputCount,
      this.captures,
    );
  }
}

/** A new output of a body. Its sizes are left undeclared, as their symbols may mean nothing in a file. */
export function portOf(body: Model, outlet: OutletId): Port {
  const { name, fact } = body.outlet(outlet);
  return { name: name ?? "result", outlet, type: typeOfFact(Fact.tensor(known(fact.dtype))) };
}
