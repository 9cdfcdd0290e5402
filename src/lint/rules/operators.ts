/** Operators that runtimes lack, or that have no place in inference. */
import { calledFunction } from "../../analysis/functions.ts";
import { printable } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { graphsOf, type Op, opName } from "../../graph/op.ts";
import { DEFINITIONS, definitionOf, isStandard, signatureOf, signatureRows } from "../../ops/registry.ts";
import { NEWEST_OPSET } from "../../ops/spell.ts";
import { didYouMean } from "../../suggest.ts";
import { atNode } from "../breach.ts";
import { opsetOf } from "../measures.ts";
import type { LintRule } from "../rule.ts";
import type { Subject } from "../subject.ts";

/** What Caffe2, PyTorch and TensorRT have put in the standard domain, and tgc does not run. */
const SQUATTERS = /^(ATen|GivenTensorFill|GRUUnit|\w+_TRT)$/;

const isInvented = (op: Op) =>
  (op.domain === "" || op.domain === "ai.onnx.ml") && signatureRows(op).length === 0 && !SQUATTERS.test(op.type);

/** The nodes that are no calls, and whose domains are imported. */
const operators = ({ model, nodes }: Subject) =>
  nodes.filter(({ op }) => op.version > 0 && !calledFunction(model.functions, op));

const NEWEST_IR_VERSION = 13;

const unknownIrVersion: LintRule = {
  id: "unknown-ir-version",
  severity: "error",
  description: `The model has an IR version after ${NEWEST_IR_VERSION}, the newest that tgc knows.`,
  fix: "Save it with an IR version that your runtime has. If this one has been released, update tgc.",
  *check({ model: { irVersion } }) {
    if (irVersion <= NEWEST_IR_VERSION) return;
    yield { message: `the model has IR version ${irVersion}, but the newest is ${NEWEST_IR_VERSION}` };
  },
};

const unknownOpset: LintRule = {
  id: "unknown-opset",
  severity: "error",
  description: `The model imports an opset after ${NEWEST_OPSET}, the newest that tgc knows.`,
  fix: "Export for an opset that your runtime has. If this one has been released, update tgc.",
  *check({ model }) {
    const opset = opsetOf(model);
    if (opset > NEWEST_OPSET) yield { message: `the model imports opset ${opset}, but the newest is ${NEWEST_OPSET}` };
  },
};

const unknownOp: LintRule = {
  id: "unknown-op",
  severity: "error",
  description: "A node in one of ONNX's own domains names an operator that ONNX does not have.",
  fix: "Correct the name, or put the node in the domain of the vendor that defines it.",
  *check(subject) {
    const hints = new Map<string, string>();
    for (const node of operators(subject).filter(({ op }) => isInvented(op))) {
      const name = opName(node.op);
      const hint = hints.get(name) ?? didYouMean(name, DEFINITIONS.keys());
      hints.set(name, hint);
      yield atNode(node, `ONNX has no such operator${hint}`, name);
    }
  },
};

const removedOp: LintRule = {
  id: "removed-op",
  severity: "error",
  description: "The model's opset no longer has an operator.",
  fix: "Use the operator that replaced it, or import the opset for which the model was written.",
  *check(subject) {
    for (const node of operators(subject)) {
      const { withdrawn } = definitionOf(node.op) ?? {};
      if (!withdrawn || node.op.version < withdrawn.opset) continue;
      const fate = withdrawn.successor ? `replaced it with ${withdrawn.successor}` : "withdrew it";
      yield atNode(node, `opset ${withdrawn.opset} ${fate}`, node.op.type);
    }
  },
};

const vendorOp: LintRule = {
  id: "vendor-op",
  severity: "note",
  description: "An operator is not part of ONNX at this opset, so only some runtimes have it.",
  fix: "Check that your runtime has it, or export the model with standard operators.",
  check: (subject) =>
    operators(subject)
      .filter(({ op }) => !isStandard({ ...op, isOldForm: false }) && !isInvented(op))
      .filter(({ op }) => signatureOf(op) || signatureRows(op).length === 0)
      .map((node) =>
        atNode(node, `${printable(opName(node.op))} is not a standard operator in this opset`, opName(node.op)),
      ),
};

const toleratedLapse: LintRule = {
  id: "tolerated-lapse",
  severity: "warning",
  description:
    "A node breaks ONNX's specification in a way that onnxruntime lets pass. tgc reads it as onnxruntime does.",
  fix: "Change what the finding names. Another runtime may refuse the node, or read it differently.",
  // A function's nodes are reported at each call, where their attributes and sizes are known.
  check: ({ model, lapses }) =>
    graphsOf(model)
      .flatMap(({ nodes }) => nodes)
      .flatMap((node) => (lapses.get(node) ?? []).map((lapse) => atNode(node, lapse, lapse))),
};

function trains(graph: Model, { op, inputs, outputs }: Node): boolean {
  if (op.domain === "ai.onnx.preview.training") return true;
  if (op.domain !== "" || (op.type !== "Dropout" && op.type !== "BatchNormalization")) return false;
  if (op.version < 7) return !op.attributes.get("is_test")?.value;
  if (op.type === "Dropout") return inputs[2] !== undefined && Fact.valuesOf(graph.fact(inputs[2]))?.[0] === 1;
  return Boolean(op.attributes.get("training_mode")?.value) || outputs.slice(1).some(({ name }) => name);
}

const trainingMode: LintRule = {
  id: "training-mode",
  severity: "warning",
  description: "A node is in training mode, so its result is random or depends on the rest of the batch.",
  fix: "Put the model in evaluation mode, as `model.eval()` does in PyTorch, and export it again.",
  check: ({ graphs }) =>
    graphs
      .flatMap((graph) => graph.nodes.filter((node) => trains(graph, node)))
      .map((node) => atNode(node, "it is in training mode", "export")),
};

export const OPERATOR_RULES = [
  unknownIrVersion,
  unknownOpset,
  unknownOp,
  removedOp,
  vendorOp,
  toleratedLapse,
  trainingMode,
];
