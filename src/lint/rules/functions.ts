/** Model-local functions, and the calls of them. */
import { calledFunction, isOperator } from "../../analysis/functions.ts";
import { printable, quote } from "../../errors.ts";
import type { LocalFunction } from "../../graph/model.ts";
import { graphsOf, opName } from "../../graph/op.ts";
import { signatureOf, signatureRows } from "../../ops/registry.ts";
import { choices } from "../../suggest.ts";
import { atNode } from "../breach.ts";
import type { LintRule } from "../rule.ts";
import type { Subject } from "../subject.ts";

const callsIn = ({ model, nodes }: Subject) =>
  nodes.flatMap((node) => {
    const callee = calledFunction(model.functions, node.op);
    return callee ? [{ node, callee }] : [];
  });

const fullName = ({ name, overload }: LocalFunction) => (overload ? `${name}:${overload}` : name);

const undefinedFunction: LintRule = {
  id: "undefined-function",
  severity: "error",
  description: "A node calls a function that the model lacks, while another of its domain is never called.",
  fix: "Correct the node's name or overload, or add the function.",
  needs: "structure",
  *check(subject) {
    const { functions } = subject.model;
    const called = new Set(callsIn(subject).map(({ callee }) => callee));
    // A domain may have a runtime's own operators beside its functions, so an unknown name alone proves nothing.
    const spare = new Map<string, string[]>();
    for (const local of functions.filter((local) => !called.has(local) && local.domain !== "")) {
      spare.get(local.domain)?.push(fullName(local)) ?? spare.set(local.domain, [fullName(local)]);
    }
    for (const node of subject.nodes) {
      const { op } = node;
      const names = spare.get(op.domain);
      if (!names || signatureRows(op).length > 0 || calledFunction(functions, op)) continue;
      // A second finding would only repeat the first one's list.
      spare.delete(op.domain);
      yield atNode(node, `the model has no such function${choices(op.type, names)}`);
    }
  },
};

const duplicateFunction: LintRule = {
  id: "duplicate-function",
  severity: "error",
  description: "Two functions have one domain, name and overload, so runtimes may differ on which a call means.",
  fix: "Remove or rename one of them.",
  *check({ model }) {
    const seen = new Set<string>();
    for (const local of model.functions) {
      const key = JSON.stringify([local.domain, local.name, local.overload]);
      if (seen.has(key)) yield { message: `function ${quote(fullName(local))} is defined twice`, origin: key };
      seen.add(key);
    }
  },
};

const shadowedFunction: LintRule = {
  id: "shadowed-function",
  severity: "warning",
  description: "A function has the domain and name of an operator, so the operator runs in its place.",
  fix: "Give the function a domain of its own, and put its calls in that domain.",
  *check({ model, nodes }) {
    const names = new Set(model.functions.map(({ domain, name }) => JSON.stringify([domain, name])));
    for (const node of names.size > 0 ? nodes : []) {
      const name = JSON.stringify([node.op.domain, node.op.type]);
      if (!names.has(name) || !isOperator(node.op)) continue;
      yield atNode(node, "it runs as the operator, and not as the model's function of the same name", name);
    }
  },
};

const unknownArgument: LintRule = {
  id: "unknown-argument",
  severity: "warning",
  description: "A call sets an attribute that its function does not declare.",
  fix: "Correct the attribute's name, or declare it in the function.",
  *check(subject) {
    for (const { node, callee } of callsIn(subject)) {
      const name = [...node.op.attributes.keys()].find((name) => !callee.attributes.has(name));
      if (name === undefined) continue;
      const complaint = `the function has no attribute ${quote(name)}${choices(name, [...callee.attributes.keys()])}`;
      yield atNode(node, complaint, complaint);
    }
  },
};

const functionOpset: LintRule = {
  id: "function-opset",
  severity: "warning",
  description: "A function imports another opset than the model, and uses an operator that changed between the two.",
  fix: "Export both for one opset. onnxruntime reads a function's nodes under the model's.",
  *check({ model }) {
    for (const local of model.functions) {
      for (const node of graphsOf(local.body).flatMap(({ nodes }) => nodes)) {
        const { op } = node;
        const version = model.opsets.get(op.domain) ?? op.version;
        if (signatureOf(op)?.since === signatureOf({ ...op, version })?.since) continue;
        const change = `${printable(opName(op))} differs between its opset ${op.version} and the model's ${version}`;
        yield { message: `function ${quote(fullName(local))}: ${change}`, node: node.label, origin: op.domain };
      }
    }
  },
};

export const FUNCTION_RULES = [undefinedFunction, duplicateFunction, shadowedFunction, unknownArgument, functionOpset];
