/**
 * Lowers a node whose output sizes only a run can tell. Its lowering first reads the few integers that decide them, such
 * as a count that a kernel has made or the ends of a Slice. Each becomes a symbol of the next segment, in which the rest
 * of the node is lowered like any other.
 */
import * as D from "../dims/index.ts";
import { InvalidModelError } from "../errors.ts";
import { Fact, MAX_VALUES, type Requirement } from "../graph/fact.ts";
import type { Node } from "../graph/node.ts";
import { concrete, known } from "../ops/context.ts";
import { type Guard, guardOf } from "../plan/guards.ts";
import type { SymbolSource, ValueId } from "../plan/plan.ts";
import { range, sizeOf } from "../tensor/shape.ts";
import type { LoweringContext } from "./context.ts";
import { defineOutputs, reasonToDecline, siteOf } from "./lower-node.ts";
import { decline, type LateSite } from "./lowering.ts";
import { lateLoweringOf } from "./ops/index.ts";
import { revealedBy } from "./revealed-symbols.ts";
import { LATE_CHECK, LATE_SHAPE } from "./survey.ts";

const keyOf = (symbol: D.Dim) => D.asSymbol(symbol)?.key;

function lateSiteOf(context: LoweringContext, node: Node): LateSite {
  const { model, values, placement } = context;
  const site = siteOf(context, node, placement.place);
  /** The symbols that have been made, and that `settle` will bind. */
  const sources: SymbolSource[] = [];
  const willHaveValue = (key: string) => values.isBound(key) || sources.some(({ symbol }) => keyOf(symbol) === key);
  const willBeBound = (dim: D.Dim) => D.symbolsOf(dim).every(({ key }) => willHaveValue(key));

  function element(value: ValueId, position: number): D.Dim {
    const symbol = D.fresh("operand");
    sources.push({ symbol, value, element: position });
    return symbol;
  }

  function define(symbol: D.Dim, equals: D.Dim): D.Dim {
    sources.push({ symbol, equals });
    return symbol;
  }

  /** Every proof takes the symbol of a size to lie within the limits of one. */
  function defineSize(symbol: D.Dim, equals: D.Dim): D.Dim {
    site.op.atMost(0, equals, (_, size) => `an axis would have the size ${size}`);
    site.op.atMost(equals, D.MAX_SIZE, (size, most) => `an axis would have the size ${size}, which is over ${most}`);
    return define(symbol, equals);
  }

  function guardFor(requirement: Requirement): Guard {
    const guard = guardOf(requirement, String(node));
    const named = sources.filter(({ symbol }) => guard.complaint.includes(D.format(symbol)));
    return { ...guard, operands: new Map(named.map(({ symbol }) => [D.format(symbol), symbol])) };
  }

  /** Gives each new symbol of an output its value, and checks the other sizes. */
  function settleOutput(shape: readonly D.Dim[], sizes: readonly D.Dim[]): void {
    if (!sizes.every(willBeBound)) decline(LATE_SHAPE);
    for (const [axis, dim] of shape.entries()) {
      const revealed = revealedBy(dim, willHaveValue);
      if (revealed) defineSize(revealed.symbol, revealed.valueAt(sizes[axis]));
      else site.op.equal(sizes[axis], dim, (size, needed) => `a size comes to ${size}, but other nodes need ${needed}`);
    }
    const tooLarge = () => `its result would be ${D.formatShape(shape)}, which has over ${D.MAX_SIZE} elements`;
    site.op.atMost(D.product(shape.map((dim) => D.max(dim, 1))), D.MAX_SIZE, tooLarge);
  }

  return {
    ...site,
    operand(slot) {
      const outlet = node.input(slot);
      const fact = model.fact(outlet);
      if (fact.constant) return site.op.dims(slot);
      const count = sizeOf(concrete(known(fact.shape)));
      return range(known(count <= MAX_VALUES ? count : undefined)).map((position) => {
        const dim = Fact.valuesOf(fact)?.[position];
        return dim !== undefined && willBeBound(dim) ? dim : element(values.onHost(outlet), position);
      });
    },
    read(view) {
      values.flush([node]);
      const value = values.download(view);
      return range(sizeOf(concrete(view.shape))).map((position) => element(value, position));
    },
    named(dim) {
      return typeof dim === "number" ? dim : define(D.fresh("operand"), dim);
    },
    namedSize(dim) {
      return typeof dim === "number" ? site.op.size(dim) : defineSize(D.fresh("data"), dim);
    },
    settle(...shapes) {
      const produced = node.outputs.filter(({ name }) => name !== undefined);
      for (const { id, fact } of produced) settleOutput(known(fact.shape), shapes[id.slot]);
      const isCheckable = ({ left, right }: Requirement) => willBeBound(left) && willBeBound(right);
      const { requirements } = site.op;
      if (!requirements.every(isCheckable)) decline(LATE_CHECK);
      values.flush([node]);
      values.bind(sources);
      values.guard([...requirements, ...node.requirements.filter(isCheckable)].map(guardFor));
    },
  };
}

/** Returns why the node is left to the interpreter, if it is. That is `reason` for an op without such a lowering. */
export function lowerLate(context: LoweringContext, node: Node, reason?: string): string | undefined {
  const lowering = lateLoweringOf(node);
  if (!lowering) return reason;
  try {
    defineOutputs(context, node, lowering(lateSiteOf(context, node)));
    return undefined;
  } catch (error) {
    context.values.flush([node]);
    return error instanceof InvalidModelError ? "it cannot run on these operands" : reasonToDecline(error);
  }
}
