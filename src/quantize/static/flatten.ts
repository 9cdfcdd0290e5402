/**
 * Turns a large MatMul and its bias into a Gemm on rows. onnxruntime's integer Gemm adds the bias itself, whereas its
 * integer MatMul leaves that to another pass over the result, which takes a tenth of a transformer's time.
 */
import { InletId, type OutletId } from "../../graph/ids.ts";
import type { Outlet } from "../../graph/node.ts";
import { isOp } from "../../graph/op.ts";
import type { Parameters } from "../../ops/definition.ts";
import { makeOp } from "../../ops/spell.ts";
import { Tensor } from "../../tensor/tensor.ts";
import type { ProductLayer } from "./layers.ts";

/** The first opset in which a Reshape can restore an axis of size 0. */
const ALLOW_ZERO = 14;

/** For a smaller matrix, the nodes that reshape take as long as the pass that they save. */
const MIN_ELEMENTS = 2 ** 16;

const sizes = (...values: number[]) => Tensor.from(values, undefined, "int64");

/** Changes the layers' graphs, and leaves their facts stale. Each layer keeps its node. */
export function flattenMatMuls(layers: readonly ProductLayer[]): void {
  const flattened = new Map<Outlet, { rows: OutletId; batch: OutletId }>();
  for (const { graph, node, isTransposed, product } of layers) {
    const { bias, filter } = product;
    const { version } = node.op;
    const x = graph.outlet(node.input());
    if (!isOp(node.op, "MatMul") || version < ALLOW_ZERO || isTransposed || bias?.weight.shape.length !== 1) continue;
    if ((x.fact.shape?.length ?? 0) < 3 || filter.weight.size < MIN_ELEMENTS) continue;

    const add = (name: string, type: string, inputs: (OutletId | Tensor)[], attributes: Parameters = {}) => {
      const sources = inputs.map((input, slot) =>
        input instanceof Tensor ? graph.addConstant(`${name}_${slot}`, input) : input,
      );
      return graph.addNode(name, makeOp(type, attributes, version), sources).output();
    };
    const { rows, batch } = flattened.get(x) ?? {
      rows: add(`${x.name}_rows`, "Flatten", [x.id], { axis: -1 }),
      batch: add(`${x.name}_batch`, "Slice", [add(`${x.name}_shape`, "Shape", [x.id]), sizes(0), sizes(-1)]),
    };
    flattened.set(x, { rows, batch });
    const shape = add(`${node.label}_shape`, "Concat", [batch, sizes(bias.weight.size)], { axis: 0 });

    node.op = makeOp("Gemm", {}, version);
    node.outputs[0].declared = undefined;
    graph.addEdge(rows, InletId.of(node.id, 0));
    graph.addEdge(bias.node.input(bias.slot), InletId.of(node.id, 2));
    bias.node.op = makeOp("Reshape", { allowzero: 1 }, version);
    graph.addEdge(node.output(), InletId.of(bias.node.id, 0));
    graph.addEdge(shape, InletId.of(bias.node.id, 1));
  }
}
