/** The nodes that the kernel engines leave to the interpreter. Lowering tells, without reading or packing a weight. */
import { analyseForRunning, rewriteForRunning } from "../../passes/runtime/pipeline.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf } from "../graph/op.ts";
import { Interpreter } from "../interpreter/interpreter.ts";
import { createWasmDevice } from "../backends/cpu/index.ts";
import { standalone } from "../lower/bodies.ts";
import { lower } from "../lower/lower.ts";
import { Machine } from "../runtime/machine.ts";

/** What follows a value of unknown shape is planned anew when the model runs, so nothing can be said of it here. */
const isSettled = (graph: Model, node: Node) => node.sources().every((id) => graph.fact(id).shape);

/** Both engines have the same kernels, and the wasm one needs no compiler. */
export function interpretedNodes(source: Model): Node[] {
  const model = source.clone().compact();
  analyseForRunning(model);
  const device = createWasmDevice({ threads: 1 });
  try {
    const [machine, interpreter] = [new Machine(device), new Interpreter(model.functions)];
    const nodesOf = (graph: Model): Node[] => {
      rewriteForRunning(graph);
      const steps = lower(graph, machine, interpreter).segments.flatMap((segment) => segment.steps);
      const left = steps.flatMap((step) => (step.kind === "interpret" && !step.fixed ? step.outputs.slice(0, 1) : []));
      const own = left
        .map((outlet) => graph.node(outlet.node))
        .filter((node) => bodiesOf(node.op).length === 0 && isSettled(graph, node));
      const bodies = graph.nodes
        .flatMap(({ op }) => bodiesOf(op))
        .filter(({ contradiction }) => contradiction === undefined);
      return own.concat(bodies.flatMap((body) => nodesOf(standalone(body, model.functions).model)));
    };
    return nodesOf(model);
  } finally {
    device.release();
  }
}
