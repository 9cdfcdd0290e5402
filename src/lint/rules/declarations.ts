/** What the file declares, against what its nodes compute. */
import * as D from "../../dims/index.ts";
import { printable, quote } from "../../errors.ts";
import { type DeclaredType, factOfType } from "../../graph/declared.ts";
import { Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import type { Node } from "../../graph/node.ts";
import { isOp, isStructural, storedValue } from "../../graph/op.ts";
import { ifDetermined } from "../../ops/context.ts";
import { atNode, atTensor, type Breach } from "../breach.ts";
import { pinned } from "../equations.ts";
import type { LintRule } from "../rule.ts";
import type { Subject } from "../subject.ts";

const claimOf = (type: DeclaredType | undefined): Fact =>
  factOfType(type, (name) => (name === undefined ? D.fresh("unknown") : D.symbol(name)));

const typeOnly = ({ kind, dtype }: Fact): Fact => ({ kind, dtype });
const typesDiffer = (claim: Fact, fact: Fact) => Fact.conflicts(typeOnly(claim), typeOnly(fact));

/** A number is wrong for a size that callers choose, too. */
const contradicts = (size: number, dim: D.Dim) => D.knownDifferent(size, dim) || D.asSymbol(dim)?.kind === "input";

/** A declared name need not be the input's symbol of that name, so only ranks and numbers are compared. */
const shapesDiffer = ({ shape: claimed }: Fact, { shape }: Fact) =>
  !!claimed &&
  !!shape &&
  (claimed.length !== shape.length ||
    claimed.some((dim, axis) => typeof dim === "number" && contradicts(dim, shape[axis])));

const contrast = (claim: Fact, fact: Fact) =>
  printable(`is declared ${Fact.format(claim)}, but is ${Fact.format(fact)}`);

/**
 * A wrong declaration of what is computed from a wrongly declared tensor has the same origin, and so has each that
 * mistakes one type for the same other. What follows a faulty node proves nothing.
 */
function* misdeclared(subject: Subject, differ: (claim: Fact, fact: Fact) => boolean): Iterable<Breach> {
  const { model, graphs, faults } = subject;
  const atFault = new Set(faults.map(({ node }) => node));
  for (const graph of graphs.filter(({ contradiction }) => contradiction === undefined)) {
    const origins = new Map<number, string>();
    const outputs = new Map(graph.outputs.map((port) => [port.outlet, port]));
    // A body's inputs are given their types, and may take other shapes from turn to turn.
    const inputs = new Map(graph === model ? [] : graph.inputs.map(({ outlet, type }) => [outlet, type]));
    const unsound = new Set<number>();
    for (const node of graph.order("all")) {
      if (atFault.has(node.label) || node.sources().some((source) => unsound.has(source.node))) {
        unsound.add(node.id);
        continue;
      }
      let origin = node
        .sources()
        .map((source) => origins.get(source.node))
        .find(Boolean);
      for (const { id, name = "", declared, fact } of node.outputs) {
        const port = outputs.get(id);
        const claim = [port?.type, declared?.type]
          .flatMap((type) => (type ? [claimOf(type)] : []))
          .concat(inputs.has(id) ? typeOnly(claimOf(inputs.get(id))) : [])
          .find((one) => differ(one, fact));
        if (!claim) continue;
        origin ??= typesDiffer(claim, fact) ? `${claim.dtype} ${fact.dtype}` : name;
        yield atTensor(
          port && graph === model ? "output" : "tensor",
          port?.name ?? name,
          contrast(claim, fact),
          origin,
        );
      }
      if (origin) origins.set(node.id, origin);
    }
  }
}

const declaredType: LintRule = {
  id: "declared-type",
  severity: "error",
  description: "An output or inner tensor is declared with another type than it has.",
  fix: "Correct the declaration, or add the Cast that is missing.",
  check: (subject) => misdeclared(subject, typesDiffer),
};

const staleShape: LintRule = {
  id: "stale-shape",
  severity: "warning",
  description: "An output or inner tensor is declared with another shape than it has. Runtimes plan memory by it.",
  fix: "Correct the declaration. `tgc lint --fix` writes the shapes that it infers.",
  repair: "tidy",
  check: (subject) => misdeclared(subject, (claim, fact) => !typesDiffer(claim, fact) && shapesDiffer(claim, fact)),
};

const inputType: LintRule = {
  id: "input-type",
  severity: "error",
  description: "An input has no element type, or a default that does not fit its declaration.",
  fix: "Declare the input with the type and shape that it takes.",
  *check({ model }) {
    for (const { name, type, outlet } of model.inputs) {
      const { op } = model.node(outlet.node);
      const [claim, fallback] = [claimOf(type), storedValue(op)?.weight];
      if (fallback && Fact.conflicts(claim, Fact.constant(fallback))) {
        yield atTensor("the default of input", name, contrast(claim, Fact.constant(fallback)));
      } else if (isStructural(op, "Input") && !fallback && (!type || (type.kind === "tensor" && !type.dtype))) {
        yield atTensor("input", name, "is declared without a type");
      }
    }
  },
};

const MAX_STEPS = 8;

/** A Reshape to [1, -1] takes any size, and leaves the failure to a node soon after it. */
function fixedReshape(model: Model, start: Node): Node | undefined {
  let node: Node | undefined = start;
  for (let step = 0; node && step < MAX_STEPS; step++) {
    const [data, target]: Node["inputs"] = node.inputs;
    if (isOp(node.op, "Reshape")) return node === start || (target && model.fact(target).constant) ? node : undefined;
    node = data && model.node(data.node);
  }
  return undefined;
}

const bakedAxis: LintRule = {
  id: "baked-axis",
  severity: "warning",
  description: "An input's axis is declared dynamic, but a Reshape or a weight works at only one size of it.",
  fix: "`tgc convert --dynamic-batch NAME` repairs a batch. For another axis, use 0 or -1 in the Reshape's target, or declare it as fixed.",
  *check({ model, reached }) {
    const declared = new Set(model.inputs.filter(({ type }) => type?.shape).map(({ outlet }) => outlet));
    const inputOf = new Map(
      model.inputs
        .filter(({ outlet }) => declared.has(outlet))
        .flatMap(({ name, outlet }) => Fact.symbolsOf(model.fact(outlet)).map(({ key }) => [key, name] as const))
        .reverse(),
    );
    for (const [graph, node] of reached.flatMap((graph) => graph.order().map((node) => [graph, node] as const))) {
      // What an If requires is the condition of its one sound branch, which the author meant.
      for (const requirement of isOp(node.op, "If") ? [] : node.requirements) {
        const pin = ifDetermined(() => pinned(requirement));
        const keys = pin ? D.symbolsOf(pin.dim).map(({ key }) => key) : [];
        const tensor = keys.map((key) => inputOf.get(key)).find(Boolean);
        // A body that needs one frame after some strides takes a range of sizes, and may be meant for no other.
        if (!pin || tensor === undefined || (graph !== model && !D.asSymbol(pin.dim))) continue;
        for (const key of keys) inputOf.delete(key);
        const equation = printable(
          `${D.format(pin.dim)} = ${pin.size}${requirement.relation === "equal" ? "" : " or 1"}`,
        );
        const complaint = `${graph === model ? "the model" : "this body"} runs only where ${equation}, though input ${quote(tensor)} leaves that open`;
        yield { ...atNode(fixedReshape(graph, node) ?? node, complaint), tensor };
      }
    }
  },
};

export const DECLARATION_RULES = [inputType, declaredType, staleShape, bakedAxis];
