/** The faults that reading and analysis find, each kind under a rule of its own. */

import { isUnreadable, type KnownFault } from "../breach.ts";
import type { LintRule } from "../rule.ts";

const RULES: Record<KnownFault["kind"], readonly [id: string, description: string, fix: string]> = {
  file: [
    "unreadable-file",
    "The file is not a whole model that tgc can read.",
    "Download, check out or export the model again.",
  ],
  structure: [
    "malformed-graph",
    "A node names no operator, or an input or initializer has no name.",
    "Fill in what is missing, or export the model again.",
  ],
  "undefined-tensor": [
    "undefined-tensor",
    "A node or an output names a tensor that nothing defines.",
    "Correct the name, or add the node, input or initializer that should define it.",
  ],
  "duplicate-tensor": [
    "duplicate-tensor",
    "A tensor is defined twice.",
    "Rename one of the two, and its readers with it.",
  ],
  cycle: [
    "cycle",
    "Nodes need each other's outputs, or a function calls itself.",
    "Remove the edge that leads back. State belongs in a Loop, or in an input and an output.",
  ],
  weight: [
    "malformed-weight",
    "A weight's data does not fit its type and shape.",
    "Correct the weight's type or shape, or export the model again.",
  ],
  "data-file": [
    "external-data",
    "A file of weights is missing, is too short, or lies outside the model's folder.",
    "Put the whole data file in the model's folder, under the name that the model gives it.",
  ],
  opset: [
    "missing-opset",
    "An operator's domain is not imported, or is imported at a version that lacks the operator.",
    "Import the domain at a version that has the operator, or export for the opset that you need.",
  ],
  arity: [
    "wrong-arity",
    "A node, body or call has too few or too many inputs or outputs.",
    "Give the node what its operator takes in this opset.",
  ],
  attribute: [
    "invalid-attribute",
    "An attribute is missing, unknown in this opset, or of a wrong type or value.",
    "Set the attributes as the operator defines them in this opset.",
  ],
  type: [
    "type-mismatch",
    "Inputs differ in type, or have a type that the operator does not take.",
    "Cast the input, or store the constant in the right type.",
  ],
  shape: [
    "shape-mismatch",
    "The shapes that meet at a node contradict each other.",
    "Correct the shape of the input or weight at fault. `tgc analyse --facts --outputs NAME` shows how one came about.",
  ],
  axis: ["invalid-axis", "An axis is out of range, or is given twice.", "Name each axis once, from -rank to rank - 1."],
  index: ["index-out-of-range", "A constant index lies outside its axis.", "Use an index from -size to size - 1."],
  invalid: [
    "invalid-node",
    "A node's attributes and inputs break another rule of its operator.",
    "Compare the node with its operator's definition in this opset.",
  ],
};

export const FAULT_RULES = Object.entries(RULES).map(
  ([kind, [id, description, fix]]): LintRule => ({
    id,
    severity: "error",
    description,
    fix,
    check: ({ faults }) =>
      faults.filter((fault) => fault.kind === kind).map((fault) => ({ ...fault, isUnchecked: isUnreadable(fault) })),
  }),
);
