import { type Dim, knownAtMost } from "../../src/dims/index.ts";
import { type Attribute, isOp } from "../../src/graph/op.ts";
import { concrete } from "../../src/ops/context.ts";
import { padsOf } from "../../src/ops/layout/pad.ts";
import { permOf } from "../../src/ops/layout/views.ts";
import { convWindowOf } from "../../src/ops/window/conv.ts";
import { poolWindowOf, type Window } from "../../src/ops/window/geometry.ts";
import { rule } from "../../src/rewrite/rule.ts";
import { range } from "../../src/tensor/shape.ts";

/** Whether a pool without padding may have a window that is larger than an input of these sizes. */
const mayOverhang = ({ kernel, strides, dilations }: Window, sizes: readonly Dim[]) =>
  sizes.some((size, axis) => strides[axis] > 1 && !knownAtMost((kernel[axis] - 1) * dilations[axis] + 1, size));

export const foldPad = rule({
  name: "fold-pad",
  equation: "conv(pad(x, p), pads q) = conv(x, pads p + q), for zeros; likewise a mean that counts its padding",
  exact: true,
  on: ["Conv", "AveragePool"],
  rewrite(node, patch) {
    // Models with their channels last pad before they transpose.
    const transpose = patch.isReadOnce(node.input()) ? patch.producer(node, 0, "Transpose") : undefined;
    const padNode = patch.producer(transpose ?? node, 0, "Pad");
    if (!padNode) return;
    const perm = transpose ? permOf(patch.read(transpose)) : range(patch.shape(node.input()).length);
    const [pad, op] = [patch.read(padNode), patch.read(node)];
    const { mode, before, after } = padsOf(pad);
    if (mode !== "constant" || pad.float("value", 0) !== 0 || pad.float("constant_value", 0) !== 0) return;
    const sides = [before, after].map((side) => concrete(perm.map((axis) => side[axis])));
    if (sides.some((side) => side.some((amount, axis) => (axis < 2 ? amount !== 0 : amount < 0)))) return;

    const isPool = isOp(node.op, "AveragePool");
    const window = isPool ? poolWindowOf(op) : convWindowOf(op);
    const { kernel, padsBefore, padsAfter } = window;
    const own = concrete([...padsBefore, ...padsAfter]);
    const pads = sides.flatMap((side) => side.slice(2)).map((amount, index) => amount + own[index]);
    // Only some releases of onnxruntime load negative pads.
    if (pads.some((amount) => amount < 0)) return;
    const attributes = new Map<string, Attribute>(node.op.attributes).set("pads", { kind: "ints", value: pads });
    attributes.delete("auto_pad");
    if (isPool) {
      const countsAlike = op.flag("count_include_pad") || own.every((amount) => amount === 0);
      const fitsKernel = pads.every((amount, index) => amount < kernel[index % kernel.length]);
      if (!op.has("count_include_pad") || !countsAlike || !fitsKernel || op.flag("ceil_mode")) return;
      // A window that is larger than its input is cut to it, and the opset decides whether the cut part counts.
      if (!op.flag("count_include_pad") && mayOverhang(window, op.shape(0).slice(2))) return;
      attributes.set("count_include_pad", { kind: "int", value: 1 });
    }
    const inputs = node.inputs.with(0, patch.transpose(padNode.input(), perm));
    return patch.replaceAll(node, patch.add({ ...node.op, attributes }, inputs));
  },
});
