/**
 * onnxruntime 1.26 to 1.31 crash as they load a float16 Transpose of batch axes that a MatMul reads, in their
 * MatmulTransposeFusion. A Concat of one input between the two avoids that. They would remove an Identity or a Reshape.
 */
import { present } from "../../src/errors.ts";
import type { Model } from "../../src/graph/model.ts";
import { NameBook } from "../../src/graph/naming.ts";
import type { Node, Outlet } from "../../src/graph/node.ts";
import { graphsOf, isOp } from "../../src/graph/op.ts";
import { makeOp } from "../../src/ops/spell.ts";

const hasHalves = ({ fact }: Outlet) => fact.dtype === "float16";

/** Whether a node moves axis 0 behind the other batch axes. */
function transposesBatches({ op }: Node): boolean {
  const perm = isOp(op, "Transpose") ? op.attributes.get("perm") : undefined;
  return (
    perm?.kind === "ints" &&
    perm.value.length > 2 &&
    perm.value.slice(0, -2).every((axis, at) => Number(axis) === at + 1)
  );
}

const isMultiplied = (graph: Model, { successors }: Outlet) =>
  successors.some(({ node }) => isOp(graph.node(node).op, "MatMul"));

/** Whether a Concat of one input keeps such a pair apart. */
export function separatesBatchTranspose(graph: Model, concat: Node): boolean {
  const [copy] = concat.outputs;
  return hasHalves(copy) && transposesBatches(graph.node(concat.input().node)) && isMultiplied(graph, copy);
}

/** The Transposes of such pairs, in bodies too. */
const exposedBatchTransposes = (model: Model, isHalf: (outlet: Outlet) => boolean): { graph: Model; node: Node }[] =>
  graphsOf(model).flatMap((graph) =>
    graph.nodes
      .filter((node) => transposesBatches(node) && isHalf(node.outputs[0]) && isMultiplied(graph, node.outputs[0]))
      .map((node) => ({ graph, node })),
  );

/** Puts a Concat into each such pair. `isHalf` tells which outlets are float16, as the facts may be stale. */
export function separateBatchTransposes(model: Model, isHalf: (outlet: Outlet) => boolean): void {
  let names: NameBook | undefined;
  for (const { graph, node } of exposedBatchTransposes(model, isHalf)) {
    const [{ id, name, successors, fact }] = node.outputs;
    const readers = [...successors];
    names ??= new NameBook(model);
    const op = makeOp("Concat", { axis: 0 }, node.op.version);
    const [copy] = graph.addNode(names.derive(present(name), "_copy"), op, [id]).outputs;
    copy.fact = fact;
    for (const inlet of readers) graph.addEdge(copy.id, inlet);
  }
}
