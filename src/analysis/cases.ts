/**
 * Inference backwards. Where a fact is one of a few, each is tried on the nodes that follow. If they refuse all but
 * one, that one holds on every input on which the graph runs. No op needs a backward rule of its own.
 */
import * as D from "../dims/index.ts";
import { InvalidModelError } from "../errors.ts";
import { dependsOnData, Fact, type Requirement } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node, Outlet } from "../graph/node.ts";
import { isOp } from "../graph/op.ts";
import { requiredCondition } from "../ops/control/if.ts";
import { DTYPES, type DType } from "../tensor/dtype.ts";
import { range } from "../tensor/shape.ts";
import { Tensor } from "../tensor/tensor.ts";
import { inputSymbol } from "./inputs.ts";

/** The highest rank that is tried. It stands for all higher ones, so it is never concluded. */
const MAX_RANK = 9;

/** The nodes on which one case is tried. */
const REACH = 48;

export interface Inferrer {
  /** A node's facts, were these its sources'. It changes nothing, and is undefined once trials have cost too much. */
  suppose(node: Node, factOf: (outlet: OutletId) => Fact): readonly Fact[] | undefined;
  /** Infers a node's facts afresh. */
  infer(node: Node, factOf: (outlet: OutletId) => Fact): void;
}

const lacksForm = ({ name, fact }: Outlet) =>
  name !== undefined && (fact.kind ?? "tensor") === "tensor" && !(fact.dtype && fact.shape);

class Cases {
  private readonly position: ReadonlyMap<Node, number>;

  constructor(
    private readonly model: Model,
    private readonly inferrer: Inferrer,
  ) {
    this.position = new Map(model.order().map((node, index) => [node, index]));
  }

  /** The type, then the rank, of a value that nothing computes. Whether either was found. */
  settleOutlet(outlet: Outlet, size: (axis: number) => D.Dim): boolean {
    const before = outlet.fact;
    const only = (facts: Fact[]) => this.onlySurvivor(facts, (fact) => new Map([[outlet.id, fact]]));
    if (!before.dtype) {
      const types = (Object.keys(DTYPES) as DType[]).map((dtype) => Fact.tensor(dtype, before.shape));
      const others: Fact[] = before.kind ? [] : [{ kind: "sequence", element: Fact.tensor("float32") }];
      const found = only([...types, ...others]);
      if (found?.dtype) outlet.fact = found;
    }
    const { kind, dtype, shape } = outlet.fact;
    if (kind && !shape) {
      const dims = range(MAX_RANK).map(size);
      const found = only(range(MAX_RANK + 1).map((rank) => Fact.tensor(dtype, dims.slice(0, rank))));
      if (found && found.shape?.length !== MAX_RANK) outlet.fact = found;
    }
    return outlet.fact !== before;
  }

  /** The branch of an If. Only a condition that follows from sizes is settled, as a run must be able to check it. */
  settleBranch(node: Node): boolean {
    const { values, shape } = this.model.fact(node.input());
    if (!values || !shape || !D.isStatic(shape) || dependsOnData(values[0]) || !this.position.has(node)) return false;
    const given = (taken: number) => (source: OutletId) =>
      source === node.input() ? Fact.of(Tensor.from([taken], shape, "bool")) : this.model.fact(source);
    const taken = this.onlySurvivor([0, 1], (taken) => {
      const facts = this.inferrer.suppose(node, given(taken)) ?? [];
      return new Map(facts.map((fact, slot) => [node.output(slot), fact]));
    });
    if (taken === undefined) return false;
    this.inferrer.infer(node, given(taken));
    const requirement: Requirement = { relation: "equal", left: values[0], right: taken, complaint: requiredCondition };
    node.requirements = [...node.requirements, requirement];
    return true;
  }

  private onlySurvivor<T>(cases: readonly T[], factsOf: (item: T) => Map<OutletId, Fact>): T | undefined {
    const survivors: T[] = [];
    for (const item of cases) {
      try {
        this.follow(factsOf(item));
        if (survivors.push(item) > 1) return undefined;
      } catch (error) {
        if (!(error instanceof InvalidModelError)) throw error;
      }
    }
    return survivors[0];
  }

  /** Throws if a needed node that follows cannot run with these facts. */
  private follow(facts: Map<OutletId, Fact>): void {
    const { model, position } = this;
    const factOf = (outlet: OutletId) => facts.get(outlet) ?? model.fact(outlet);
    const waiting = new Set<Node>();
    const wake = (outlet: OutletId) => {
      for (const inlet of model.outlet(outlet).successors.slice(0, REACH)) {
        if (position.has(model.node(inlet.node))) waiting.add(model.node(inlet.node));
      }
    };
    for (const outlet of facts.keys()) wake(outlet);
    for (let step = 0; step < REACH && waiting.size > 0; step++) {
      const node = [...waiting].reduce((a, b) => ((position.get(a) ?? 0) < (position.get(b) ?? 0) ? a : b));
      waiting.delete(node);
      for (const [slot, fact] of this.inferrer.suppose(node, factOf)?.slice(0, node.outputs.length).entries() ?? []) {
        if (Fact.equals(fact, node.outputs[slot].fact)) continue;
        facts.set(node.output(slot), fact);
        wake(node.output(slot));
      }
    }
  }
}

/**
 * Settles what the outputs of opaque ops and undecided Ifs leave open, and with `isRoot` the inputs too, and infers
 * again what follows them. `order` has all the nodes.
 */
export function settleCases(model: Model, order: readonly Node[], inferrer: Inferrer, isRoot: boolean): void {
  if (!order.some(({ outputs }) => outputs.some(lacksForm))) return;
  const cases = new Cases(model, inferrer);
  const changed = new Set<number>();
  for (const { name, outlet } of isRoot ? model.inputs : []) {
    const input = model.outlet(outlet);
    if (lacksForm(input) && cases.settleOutlet(input, inputSymbol(model, name))) changed.add(outlet.node);
  }
  for (const node of order) {
    if (changed.size > 0 && node.sources().some((source) => changed.has(source.node))) {
      inferrer.infer(node, (source) => model.fact(source));
      changed.add(node.id);
    }
    const open = node.outputs.filter(lacksForm);
    if (node.unsupported !== undefined) {
      for (const outlet of open) if (cases.settleOutlet(outlet, () => D.fresh("unknown"))) changed.add(node.id);
    } else if (open.length > 0 && isOp(node.op, "If") && node.inputs[0] && cases.settleBranch(node)) {
      changed.add(node.id);
    }
  }
}
