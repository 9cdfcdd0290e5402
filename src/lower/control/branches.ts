/** An If whose branches give the same shapes becomes two `repeat` calls of at most one turn each. */
import { contextOf } from "../../analysis/node-context.ts";
import * as D from "../../dims/index.ts";
import type { View } from "../../plan/buffers.ts";
import * as F from "../../tensor/formula.ts";
import { Tensor } from "../../tensor/tensor.ts";
import { Weight } from "../../tensor/weight.ts";
import { decline } from "../lowering.ts";
import { asScalar, type ControlLowering, callsFor, inlineBody, requireNoConflict } from "./inline.ts";

const alike = (a: View, b: View) => a.dtype === b.dtype && D.sameDims(a.shape, b.shape);

export const lowerIf: ControlLowering = (site) => {
  const { context, node } = site;
  const { model, plan, values } = context;
  const op = contextOf(model, node);
  const isTrue = asScalar(values.view(node.input()), "bool");
  const bodies = ["then_branch", "else_branch"].map((name) => op.body(name));
  const [first, second] = bodies.map((body) => body.outputs.map(({ outlet }) => body.fact(outlet)));
  requireNoConflict(first, second);
  const branches = bodies.map((body) => inlineBody(site, body, []));
  const [yes, no] = branches.map(({ outputs }) => outputs);
  if (!yes.every((output, slot) => alike(output, no[slot]))) decline("its branches give different shapes");
  const results = yes.map((output) => plan.allocate(output.dtype, output.shape, { order: D.axisOrder(output) }));
  const isFalse = plan.allocate("bool", []);
  plan.add({ kind: "pointwise", formula: F.not(F.input(0, "bool")), inputs: [isTrue], output: isFalse });
  values.flush([node]);
  const limit = plan.viewOf(Weight.of(Tensor.scalar(1, "int64")));
  for (const [index, { outputs, ...branch }] of branches.entries()) {
    const copies = callsFor(site, () => {
      for (const [slot, output] of outputs.entries()) plan.copy(output, results[slot]);
    });
    const turn = plan.allocate("int64", []);
    const condition = index === 0 ? isTrue : isFalse;
    const carried = [...results, ...branch.filled];
    const calls = [...branch.calls, ...copies];
    plan.add({ kind: "repeat", turn, limit, condition, maxTurns: 1, mayBreak: false, carried, calls });
    values.flush([node]);
  }
  return results;
};
