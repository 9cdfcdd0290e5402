/** Which of the errors that analysis met are faults of the model. One in a branch that cannot be taken is none. */
import { calledFunction } from "../analysis/functions.ts";
import { locationOf } from "../analysis/locate.ts";
import * as D from "../dims/index.ts";
import { type FaultKind, InvalidModelError, printable, quote, type TgcError } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { OutletId } from "../graph/ids.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { bodiesOf, captureSlot, isOp } from "../graph/op.ts";
import { ifDetermined } from "../ops/context.ts";
import { isStandard } from "../ops/registry.ts";
import { isFloat } from "../tensor/dtype.ts";
import { atNode, type KnownFault } from "./breach.ts";
import { needsEmptyInput } from "./equations.ts";

/** A runtime refuses these when it loads the model, whether or not the node would ever run. */
const AT_LOAD: readonly (FaultKind | undefined)[] = ["opset", "arity", "attribute", "type"];

const MAX_INPUTS = 6;

interface GraphScope {
  /** Whether some input is sure to reach this graph. */
  readonly runs: boolean;
  /** Whether each capture is computed from a size. */
  readonly captures: readonly boolean[];
  /** The calls that lead to the graph. */
  readonly prefix: string;
}

function describeInputs(graph: Model, node: Node): string {
  const inputs = node.inputs.flatMap((source) => (source ? [graph.outlet(source)] : []));
  const typed = inputs.filter(({ fact }) => fact.kind).slice(0, MAX_INPUTS);
  const parts = typed.map(({ name = "", fact }) => `${quote(name)} ${printable(Fact.format(fact))}`);
  return parts.length > 0 ? `; its inputs are ${parts.join(", ")}` : "";
}

/** The float types that meet at a node, in any order, if there are several. */
function mixedFloats(graph: Model, node: Node): string | undefined {
  const types = new Set(
    node
      .sources()
      .flatMap((source) => graph.fact(source).dtype ?? [])
      .filter(isFloat),
  );
  return types.size > 1 ? [...types].sort().join() : undefined;
}

/** An exporter writes both sides of a test on sizes, although the declared sizes may never reach one of them. */
function isReached(graph: Model, node: Node, body: Model, fromSizes: ReadonlySet<OutletId>): boolean {
  const valueAt = (source?: OutletId) => source && Fact.valuesOf(graph.fact(source))?.[0];
  const [first, second] = node.inputs;
  if (isOp(node.op, "Loop")) return valueAt(first) !== 0 && valueAt(second) !== 0;
  if (!isOp(node.op, "If") || !first) return true;
  const condition = valueAt(first);
  if (typeof condition !== "number") return !fromSizes.has(first);
  return body === node.op.attributes.get(condition ? "then_branch" : "else_branch")?.value;
}

/** Analysis lets a symbol be 0, so it accepts sizes that contradict each other at every other value. */
function contradictionAt({ requirements }: Node): InvalidModelError | undefined {
  const unmet = requirements.find((requirement) => ifDetermined(() => needsEmptyInput(requirement)));
  return (
    unmet && new InvalidModelError(unmet.complaint(D.format(unmet.left), D.format(unmet.right)), { kind: "shape" })
  );
}

/** Analysis goes by the function alone, but a runtime looks a call's domain up among the imports first. */
export const unimportedCalls = (model: Model, nodes: readonly Node[]): KnownFault[] =>
  nodes
    .filter(({ op }) => op.version === 0 && calledFunction(model.functions, op))
    .map((node) => ({
      ...atNode(node, `the model does not import its domain ${quote(node.op.domain)}`, node.op.domain),
      kind: "opset",
    }));

/** Also gives the graphs that some input is sure to reach. */
export function certainFaults(
  model: Model,
  errors: ReadonlyMap<Node, TgcError>,
): { faults: KnownFault[]; reached: Model[] } {
  const reached: Model[] = [];
  const faults: KnownFault[] = [];

  function report(graph: Model, node: Node, error: TgcError, { runs, prefix }: GraphScope): void {
    const { kind, origin } = error.fault;
    // A value that tgc does not know of a vendor's attribute may be newer than tgc.
    const isFault = error instanceof InvalidModelError || (kind === "attribute" && isStandard(node.op));
    if (!isFault || !(runs || AT_LOAD.includes(kind))) return;
    const inputs = kind === "opset" || kind === "attribute" ? "" : describeInputs(graph, node);
    const reason = locationOf(error)?.reason ?? error.message;
    const message = `${prefix}${node}: ${reason}${inputs}`;
    // A wrong type, size or opset gives the same complaint wherever it reaches, and a function's node is at fault in
    // each call.
    const shared =
      origin ?? (kind === "type" ? mixedFloats(graph, node) : undefined) ?? (prefix ? String(node) : reason);
    faults.push({ kind: kind ?? "invalid", message, node: node.label, origin: shared });
  }

  function visit(graph: Model, scope: GraphScope): void {
    if (scope.runs) reached.push(graph);
    const fromSizes = new Set<OutletId>();
    const misshapen = new Set<number>();
    for (const node of graph.order("all")) {
      const isSized = scope.captures[captureSlot(node.op) ?? -1] || node.sources().some((id) => fromSizes.has(id));
      if (isSized || isOp(node.op, "Shape", "Size")) for (const { id } of node.outputs) fromSizes.add(id);
      const isMisled = node.sources().some((id) => misshapen.has(id.node));
      const contradiction = scope.runs && !isMisled ? contradictionAt(node) : undefined;
      if (isMisled || contradiction) misshapen.add(node.id);
      const error = contradiction ?? errors.get(node);
      if (isMisled && error?.fault.kind === "shape") continue;
      const place = error && locationOf(error);
      const inner = place && place.node !== node ? place.model : undefined;
      const before = faults.length;
      for (const body of bodiesOf(node.op)) {
        const runs = scope.runs && isReached(graph, node, body, fromSizes);
        visit(body, { ...scope, runs, captures: node.captures.map((id) => fromSizes.has(id)) });
      }
      if (inner && calledFunction(model.functions, node.op)) {
        visit(inner, { ...scope, captures: [], prefix: `${scope.prefix}${node}, in its function: ` });
      }
      if (error && !(inner && faults.length > before)) report(graph, node, error, scope);
    }
  }

  visit(model, { runs: true, captures: [], prefix: "" });
  return { faults, reached };
}
