import * as D from "../../src/dims/index.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { RESHAPES } from "../layout/chains.ts";

export const gatherRows = rule({
  name: "gather-rows",
  equation: "gatherND(x, unsqueeze(i, -1)) = gather(x, i)",
  exact: true,
  on: ["GatherND"],
  rewrite(node, patch) {
    const rows = patch.producer(node, 1, ...RESHAPES)?.input();
    if (!rows || patch.read(node).flag("batch_dims")) return;
    if (!D.sameDims(patch.shape(node.input(1)), [...patch.shape(rows), 1])) return;
    return patch.replace(node, patch.op("Gather", [node.input(), rows]));
  },
});
