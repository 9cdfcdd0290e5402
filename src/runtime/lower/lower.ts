/** Turns an analysed graph into steps. */
import * as D from "../../dims/index.ts";
import type { OutletId } from "../../graph/ids.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp, opName } from "../../graph/op.ts";
import type { Interpreter } from "../../interpreter/interpreter.ts";
import { type Pointwise, pointwise, type Schedule, type View } from "../../kernels/index.ts";
import { ifDetermined, known } from "../../ops/context.ts";
import type * as F from "../../tensor/formula.ts";
import { Weight } from "../../tensor/weight.ts";
import type { Machine } from "../machine.ts";
import { distinct } from "../sizes.ts";
import type { Plan } from "../steps.ts";
import { type Attention, findAttentions, innerNodes, lowerAttention, type Surroundings } from "./attention.ts";
import { contextOf, findGroups, formulaOfNode, type Group } from "./groups.ts";
import { INDEXING } from "./indexing.ts";
import { asView, MOVES } from "./layout.ts";
import { NORMALISATIONS, REDUCTIONS } from "./lines.ts";
import { isFixed, type Lowering, Operands, type Producer, type Site } from "./lowering.ts";
import { PATTERNS } from "./patterns.ts";
import { Placement } from "./placement.ts";
import { PRODUCTS } from "./products.ts";
import { dropUnneeded } from "./prune.ts";
import { QUANTISED } from "./quantised.ts";
import { RECURRENT } from "./recurrent.ts";
import { RESIZES } from "./resize.ts";
import { SCANS } from "./scans.ts";
import { type Surveyed, survey } from "./survey.ts";
import { TRANSPOSED } from "./transposed.ts";
import { Values } from "./values.ts";
import { CONVOLUTIONS, POOLS } from "./windows.ts";

/** The ops that can take an epilogue. */
const PRODUCERS = new Map(
  Object.entries({ ...PRODUCTS, ...CONVOLUTIONS, ...QUANTISED, ...TRANSPOSED, ...NORMALISATIONS }),
);
const LOWERINGS = new Map<string, Lowering>([
  ...PRODUCERS,
  ...Object.entries({
    ...MOVES,
    ...INDEXING,
    ...PATTERNS,
    ...RECURRENT,
    ...RESIZES,
    ...SCANS,
    ...REDUCTIONS,
    ...POOLS,
  }),
]);

const isViews = (lowered: readonly View[] | Producer): lowered is readonly View[] => Array.isArray(lowered);

class Lowerer implements Surroundings {
  readonly values: Values;
  readonly schedule: Schedule;
  readonly nodes: Map<Node, Surveyed>;
  readonly groups: Map<Node, Group>;
  private readonly attentions: Map<Node, Attention>;
  private readonly placement: Placement;

  constructor(
    readonly model: Model,
    private readonly machine: Machine,
    interpreter: Interpreter,
  ) {
    const { nodes, binds } = survey(model);
    this.schedule = machine.schedule;
    this.nodes = nodes;
    // A Softmax takes an epilogue only within an attention.
    this.groups = findGroups(model, nodes, ({ op }) => PRODUCERS.has(opName(op)) || isOp(op, "Softmax"));
    this.attentions = findAttentions(model, nodes, this.groups);
    const isReady = (node: Node) =>
      nodes.get(node)?.role === "planned" &&
      [...node.sources(), node.output()].every((outlet) => this.values.areBound(model.fact(outlet).shape ?? []));
    this.placement = new Placement(model, machine.schedule, isReady);
    this.values = new Values(model, machine, interpreter, this.placement, binds);
  }

  run(): void {
    const { model, values } = this;
    const absorbed = new Set([...this.attentions.values()].flatMap(innerNodes));
    for (const [node, { role, guards, binds }] of this.nodes) {
      values.segment.guards.push(...guards);
      if (absorbed.has(node)) continue;
      const group = this.groups.get(node);
      if (role === "open") values.interpret(node);
      else if (role === "planned" && !group) this.lowerGroup({ head: node, members: [] });
      else if (group?.members.at(-1) === node) this.lowerGroup(group);
      // An output that leaves at once is still in the cache, and its memory can serve the next.
      if (role === "planned") for (const { id } of node.outputs) if (model.isOutput(id)) values.bringOut(id);
      if (binds.length > 0) values.beginSegment(binds);
    }
    for (const { outlet } of model.outputs) values.bringOut(outlet);
  }

  private lowerGroup({ head, members }: Group): void {
    const attention = head && this.attentions.get(head);
    const producer = attention ? lowerAttention(this, attention) : head && this.lowerNode(head);
    const last = members.at(-1) ?? (producer && head);
    if (!last) return;
    const work = this.workOf({ head: producer && head, members }, producer?.tail);
    // Such as a Cast to the type that a value already has.
    if (!producer && work.formula.op === "input") {
      this.values.define(last.output(), work.inputs[work.formula.index]);
      return;
    }
    const output = producer ? this.placement.place(last.output(), producer.order) : this.placeLike(last, work.inputs);
    if (producer) producer.emit(output, work);
    else pointwise(this.schedule, { ...work, output });
    this.values.define(last.output(), output);
    this.values.flush(head && producer ? [head, ...(attention ? innerNodes(attention) : []), ...members] : members);
  }

  workOf({ head, members }: Group, tail?: Producer["tail"]): Pointwise {
    const last = known(members.at(-1) ?? head);
    const operands = new Operands(known(last.outputs[0].fact.shape));
    const formulas = new Map<OutletId, F.Formula>();
    if (head) {
      const result = operands.result(known(head.outputs[0].fact.dtype));
      formulas.set(head.output(), tail?.(result, operands.of) ?? result);
    }
    const leaf = (outlet: OutletId) => formulas.get(outlet) ?? operands.of(this.values.view(outlet));
    for (const node of members) formulas.set(node.output(), formulaOfNode(this.model, node, leaf));
    return { formula: known(formulas.get(last.output())), inputs: operands.views };
  }

  /** An elementwise result lies as its fullest input does. One computed from weights alone is computed at load. */
  private placeLike(node: Node, inputs: readonly View[]): View {
    const { dtype, shape = [] } = node.outputs[0].fact;
    const spread = ({ strides }: View) => strides.filter((stride, axis) => stride !== 0 && shape[axis] !== 1).length;
    const rank = (view: View) => 2 * spread(view) + Number(!view.region.constant);
    const [fullest] = inputs.toSorted((a, b) => rank(b) - rank(a));
    const order = fullest && D.axisOrder(fullest);
    return D.isStatic(shape) && inputs.every(isFixed)
      ? this.schedule.allocate(known(dtype), shape, { order, constant: true })
      : this.placement.place(node.output(), order);
  }

  /** Lowers a node, unless it is a producer: that is given back, for its group to finish. */
  private lowerNode(node: Node): Producer | undefined {
    const { values } = this;
    const site = this.siteOf(node);
    const lowering = LOWERINGS.get(opName(node.op)) ?? asView;
    const lowered = ifDetermined(() => lowering(site));
    if (lowered && !isViews(lowered)) return lowered;
    values.flush([node]);
    const isComplete = (views: readonly View[]) =>
      node.outputs.every(({ id, name }) => name === undefined || views[id.slot]) &&
      views.every(({ strides, offset }) => values.areBound([...strides, offset]));
    if (!lowered || !isComplete(lowered)) values.interpret(node);
    // A fact may spell a size in another way than the view does, and readers compare spellings.
    else
      for (const [slot, view] of lowered.entries())
        values.define(node.output(slot), { ...view, shape: site.outputShape(slot) });
    return undefined;
  }

  private siteOf(node: Node): Site {
    return {
      op: contextOf(this.model, node),
      schedule: this.schedule,
      input: (slot) => this.values.view(node.input(slot)),
      outputShape: (slot = 0) => known(node.outputs[slot].fact.shape),
      output: (order, slot = 0) => this.placement.place(node.output(slot), order),
      constant: (tensor) => this.machine.viewOf(Weight.of(tensor)),
    };
  }
}

export function lower(model: Model, machine: Machine, interpreter: Interpreter): Plan {
  const lowerer = new Lowerer(model, machine, interpreter);
  lowerer.run();
  const segments = lowerer.values.segments.map((segment) => ({ ...segment, guards: distinct(segment.guards) }));
  const [inputs, outputs] = [model.inputs, model.outputs].map((ports) => ports.map(({ outlet }) => outlet));
  return dropUnneeded({ inputs, outputs, segments });
}
