import { type Attribute, isOp } from "../../src/graph/op.ts";
import { concrete } from "../../src/ops/context.ts";
import { padsOf } from "../../src/ops/layout/pad.ts";
import { convWindowOf } from "../../src/ops/window/conv.ts";
import { windowOf } from "../../src/ops/window/geometry.ts";
import { rule } from "../../src/rewrite/rule.ts";

export const foldPad = rule({
  name: "fold-pad",
  equation: "conv(pad(x, p), pads q) = conv(x, pads p + q), for zeros; likewise a mean that counts its padding",
  exact: true,
  on: ["Conv", "AveragePool"],
  rewrite(node, patch) {
    const padNode = patch.producer(node, 0, "Pad");
    if (!padNode) return;
    const [pad, op] = [patch.read(padNode), patch.read(node)];
    const { mode, before, after } = padsOf(pad);
    if (mode !== "constant" || pad.float("value", 0) !== 0 || pad.float("constant_value", 0) !== 0) return;
    const sides = [before, after].map(concrete);
    if (sides.some((side) => side.some((amount, axis) => (axis < 2 ? amount !== 0 : amount < 0)))) return;

    const isPool = isOp(node.op, "AveragePool");
    const { kernel, padsBefore, padsAfter } = isPool ? windowOf(op) : convWindowOf(op);
    const own = concrete([...padsBefore, ...padsAfter]);
    const pads = sides.flatMap((side) => side.slice(2)).map((amount, index) => amount + own[index]);
    const attributes = new Map<string, Attribute>(node.op.attributes).set("pads", { kind: "ints", value: pads });
    attributes.delete("auto_pad");
    if (isPool) {
      const countsAlike = op.flag("count_include_pad") || own.every((amount) => amount === 0);
      const fitsKernel = pads.every((amount, index) => amount < kernel[index % kernel.length]);
      if (!op.has("count_include_pad") || !countsAlike || !fitsKernel || op.flag("ceil_mode")) return;
      attributes.set("count_include_pad", { kind: "int", value: 1 });
    }
    return patch.replace(node, ...patch.add({ ...node.op, attributes }, node.inputs.with(0, padNode.input())));
  },
});
