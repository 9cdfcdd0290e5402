/** Measures the means of what each weight is multiplied by, so that rounding it can leave no bias. */
import { present } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import type { Outlet } from "../../graph/node.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { summedAxisOf } from "../balance.ts";
import type { Calibration } from "../form.ts";
import { readNode } from "../weights.ts";
import type { Table } from "./tables.ts";
import type { Operand, Use } from "./uses.ts";

/** The hidden states that a recurrent layer gives, with the units of all its directions along the last axis. */
function joinDirections(states: Tensor, isBatchFirst: boolean): Tensor {
  const perm = states.rank === 4 ? [0, 2, 1, 3] : [1, 0, 2];
  const ordered = isBatchFirst ? states : states.transpose(perm);
  const [directions, units] = ordered.shape.slice(-2);
  return ordered.reshape([...ordered.shape.slice(0, -2), directions * units]);
}

export async function measureMeans(
  model: Model,
  uses: readonly Use[],
  tables: ReadonlyMap<Operand, Table>,
  calibration: Calibration,
): Promise<void> {
  const watchers = new Map<Outlet, ((value: Tensor) => void)[]>();
  const watch = (outlet: Outlet | undefined, watcher: (value: Tensor) => void) => {
    if (outlet) watchers.get(outlet)?.push(watcher) ?? watchers.set(outlet, [watcher]);
  };
  for (const use of uses) {
    const { graph, node } = use;
    for (const operand of use.operands) {
      const { means } = present(tables.get(operand));
      if (operand.multiplies === "input") {
        const axis = summedAxisOf(use);
        watch(graph.outlet(node.input()), (value) => means.add(value, axis));
      } else if (operand.multiplies === "state") {
        const isBatchFirst = present(readNode(use)).int("layout", 0) === 1;
        const states = node.outputs.slice(0, 2).find(({ name }) => name !== undefined);
        watch(states, (value) => means.add(joinDirections(value, isBatchFirst), -1));
      }
    }
  }
  if (watchers.size === 0) return;
  await calibration.watch(
    model,
    (graph, outlet) => watchers.has(graph.outlet(outlet)),
    (graph, outlet, value) => {
      for (const watcher of present(watchers.get(graph.outlet(outlet)))) watcher(value);
    },
  );
}
