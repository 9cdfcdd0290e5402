/** Names, order and what nothing needs. */
import { quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { bodiesOf, isOp, isStructural, storedValue } from "../../graph/op.ts";
import { liveNodes } from "../../graph/order.ts";
import { atNode, atTensor, type Breach } from "../breach.ts";
import type { LintRule } from "../rule.ts";

const noOutputs: LintRule = {
  id: "no-outputs",
  severity: "error",
  description: "The model has no output.",
  fix: "List the tensors that callers need as the graph's outputs.",
  needs: "structure",
  check: ({ model }) => (model.outputs.length === 0 ? [{ message: "the graph has no outputs" }] : []),
};

const duplicateNodeName: LintRule = {
  id: "duplicate-node-name",
  severity: "error",
  description: "Two nodes of a graph have one name, which onnxruntime refuses.",
  fix: "Rename one. `tgc lint --fix` numbers names that repeat.",
  repair: "tidy",
  needs: "structure",
  *check({ graphs }) {
    for (const graph of graphs) {
      const names = new Set<string>();
      for (const node of graph.nodes) {
        // Runtimes turn a Constant into an initializer before they compare names.
        if (!node.name || isStructural(node.op) || isOp(node.op, "Constant")) continue;
        if (names.has(node.name)) yield atNode(node, "an earlier node has the same name", "names");
        names.add(node.name);
      }
    }
  },
};

function* shadows(graph: Model, isOuter: (name: string) => boolean): Iterable<Breach> {
  const earlier = new Set<string>();
  for (const node of graph.nodes) {
    for (const body of bodiesOf(node.op)) yield* shadows(body, (name) => earlier.has(name) || isOuter(name));
    for (const { name } of node.outputs) {
      if (name === undefined) continue;
      earlier.add(name);
      if (isStructural(node.op) || !isOuter(name)) continue;
      yield { ...atNode(node, `it defines ${quote(name)}, which a graph around it has defined`), tensor: name };
    }
  }
}

const shadowedTensor: LintRule = {
  id: "shadowed-tensor",
  severity: "error",
  description: "A node in a body defines a tensor that a graph around it already has.",
  fix: "Rename the inner tensor. `tgc lint --fix` does that.",
  repair: "tidy",
  check: ({ model }) => shadows(model, () => false),
};

const outerOutput: LintRule = {
  id: "outer-output",
  severity: "error",
  description: "A body returns a tensor of a graph around it, with no node between, which onnxruntime refuses.",
  fix: "Pass the tensor through an Identity in the body. `tgc lint --fix` does that.",
  repair: "tidy",
  *check({ nodes }) {
    for (const node of nodes) {
      for (const body of bodiesOf(node.op)) {
        const port = body.outputs.find(({ outlet }) => isStructural(body.node(outlet.node).op, "Capture"));
        if (!port) continue;
        yield { ...atNode(node, `its body returns ${quote(port.name)}, an outer tensor`, "outer"), tensor: port.name };
      }
    }
  },
};

const unsortedNodes: LintRule = {
  id: "unsorted-nodes",
  severity: "warning",
  description: "A node is listed before one that it reads. ONNX forbids that, though some runtimes sort the nodes.",
  fix: "Sort the nodes. `tgc lint --fix` does that.",
  repair: "tidy",
  needs: "structure",
  *check({ graphs }) {
    for (const graph of graphs) {
      for (const node of graph.nodes) {
        const late = node.sources().find((id) => id.node > node.id && !isStructural(graph.node(id.node).op));
        if (!late) continue;
        const { name: tensor = "" } = graph.outlet(late);
        yield {
          ...atNode(node, `it reads ${quote(tensor)} before ${graph.node(late.node)} defines it`, "order"),
          tensor,
        };
      }
    }
  },
};

/** A graph without outputs has a fault of its own. */
function deadNodes(graph: Model) {
  const live = new Set(liveNodes(graph));
  return graph.outputs.length > 0 ? graph.nodes.filter((node) => !live.has(node)) : [];
}

const unusedInput: LintRule = {
  id: "unused-input",
  severity: "warning",
  description: "No output depends on an input, yet callers have to feed it.",
  fix: "Remove the input, or connect it where it was meant to be used.",
  needs: "structure",
  check: ({ model }) =>
    deadNodes(model)
      .filter(({ op }) => isStructural(op, "Input") && !storedValue(op))
      .map(({ name }) => atTensor("input", name, "affects no output")),
};

const unusedWeight: LintRule = {
  id: "unused-weight",
  severity: "warning",
  description: "No node reads an initializer.",
  fix: "Remove it with `tgc lint --fix`, unless a node was meant to read it.",
  repair: "tidy",
  needs: "structure",
  check: ({ graphs }) =>
    graphs.flatMap((graph) =>
      graph.nodes
        .filter((node) => storedValue(node.op) && !graph.isRead(node.output()))
        .map(({ name }) => atTensor("weight", name, "is never read", "weights")),
    ),
};

const deadNode: LintRule = {
  id: "dead-node",
  severity: "note",
  description: "No output depends on a node.",
  fix: "Remove it with `tgc lint --fix`, unless its result was meant to be an output.",
  repair: "tidy",
  needs: "structure",
  check: ({ graphs }) =>
    graphs
      .flatMap(deadNodes)
      .filter(({ op }) => !isStructural(op))
      .map((node) => atNode(node, "no output depends on it", "nodes")),
};

export const STRUCTURE_RULES = [
  noOutputs,
  duplicateNodeName,
  shadowedTensor,
  outerOutput,
  unsortedNodes,
  unusedInput,
  unusedWeight,
  deadNode,
];
