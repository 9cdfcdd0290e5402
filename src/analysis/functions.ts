/** Calls of model-local functions. */

import { InvalidModelError, quote } from "../errors.ts";
import { InletId, type OutletId } from "../graph/ids.ts";
import type { LocalFunction, Model } from "../graph/model.ts";
import { type Attribute, bodiesOf, capturedIn, captureSlot, graphsOf, type Op } from "../graph/op.ts";
import { checkLimit, MAX_NESTING } from "../limits.ts";
import { definitionOf, signatureOf } from "../ops/registry.ts";

const indexes = new WeakMap<readonly LocalFunction[], Map<string, LocalFunction[]>>();

function byName(functions: readonly LocalFunction[]): Map<string, LocalFunction[]> {
  const index = new Map<string, LocalFunction[]>();
  for (const local of functions) index.get(local.name)?.push(local) ?? index.set(local.name, [local]);
  indexes.set(functions, index);
  return index;
}

/** Whether the op is an operator that its opset has. A local function of the same name is then ignored. */
export const isOperator = (op: Op): boolean =>
  signatureOf(op) !== undefined && op.version < (definitionOf(op)?.withdrawn?.opset ?? Number.POSITIVE_INFINITY);

/** As in onnxruntime, an operator wins over a function, and the last of two like functions wins over the first. */
export function calledFunction(functions: readonly LocalFunction[], op: Op): LocalFunction | undefined {
  if (functions.length === 0) return undefined;
  const namesakes = (indexes.get(functions) ?? byName(functions)).get(op.type);
  if (!namesakes || isOperator(op)) return undefined;
  return namesakes.findLast(({ domain, overload = "" }) => domain === op.domain && overload === (op.overload ?? ""));
}

const checked = new WeakSet<readonly LocalFunction[]>();

/** Throws if a function calls itself, directly or through others. ONNX forbids that, and inlining would not end. */
export function checkCalls(functions: readonly LocalFunction[]): void {
  if (checked.has(functions)) return;
  const done = new Set<LocalFunction>();
  const visit = (caller: LocalFunction, path: readonly LocalFunction[]) => {
    if (path.includes(caller)) {
      const cycle = [...path.slice(path.indexOf(caller)), caller].map(({ name }) => quote(name));
      throw new InvalidModelError(`a function may not be recursive, but ${cycle.join(" calls ")}`, { kind: "cycle" });
    }
    if (done.has(caller)) return;
    checkLimit(path.length, MAX_NESTING, "the nesting of function calls");
    for (const { op } of graphsOf(caller.body).flatMap(({ nodes }) => nodes)) {
      const callee = calledFunction(functions, op);
      if (callee) visit(callee, [...path, caller]);
    }
    done.add(caller);
  };
  for (const caller of functions) visit(caller, []);
  checked.add(functions);
}

/** The number of nodes, with those of a function counted for each call. */
export function inlinedSize(graph: Model, functions: readonly LocalFunction[]): number {
  const sizes = new Map<Model, number>();
  const sizeOf = (caller: Model, depth: number): number => {
    checkLimit(depth, MAX_NESTING, "the nesting of function calls");
    let size = 0;
    for (const { op } of graphsOf(caller).flatMap(({ nodes }) => nodes)) {
      const body = calledFunction(functions, op)?.body;
      size += 1 + (body ? (sizes.get(body) ?? sizeOf(body, depth + 1)) : 0);
    }
    sizes.set(caller, size);
    return size;
  };
  return sizeOf(graph, 0);
}

function bindAttributes(body: Model, lookup: (name: string) => Attribute | undefined): void {
  for (const node of body.nodes) {
    for (const inner of bodiesOf(node.op)) bindAttributes(inner, lookup);
    const attributes = new Map<string, Attribute>();
    for (const [name, attribute] of node.op.attributes) {
      const bound = attribute.kind === "reference" ? lookup(attribute.value.name) : attribute;
      if (bound) attributes.set(name, bound.kind === "graph" && bound !== attribute ? cloned(bound) : bound);
    }
    node.op = { ...node.op, attributes };
  }
}

function cloned(attribute: Attribute & { kind: "graph" }): Attribute {
  if (attribute.value.nodes.some(({ op }) => captureSlot(op) !== undefined)) {
    throw new InvalidModelError("it passes a function a graph that reads tensors from outside");
  }
  return { ...attribute, value: attribute.value.clone() };
}

/** Turns each input that reads `source`, in bodies too, into an omitted optional input. */
function omit(body: Model, source: OutletId): void {
  for (const inlet of [...body.outlet(source).successors]) {
    if (!inlet.captured) {
      body.addEdge(undefined, InletId.of(inlet.node, inlet.slot));
      continue;
    }
    for (const inner of capturedIn(body.node(inlet.node).op, inlet.slot)) omit(inner.body, inner.outlet);
  }
}

/** The function's body as one call means it: with the call's attributes, and only the inputs that the call gives. */
export function instantiate(callee: LocalFunction, op: Op, given: readonly boolean[], outputCount: number): Model {
  const body = callee.body.clone();
  if (given.lastIndexOf(true) >= body.inputs.length || outputCount > body.outputs.length) {
    throw new InvalidModelError(`the function has ${body.inputs.length} inputs and ${body.outputs.length} outputs`, {
      kind: "arity",
    });
  }
  bindAttributes(body, (name) => op.attributes.get(name) ?? callee.attributes.get(name));
  for (const [slot, { outlet }] of body.inputs.entries()) if (!given[slot]) omit(body, outlet);
  body.outputs = body.outputs.slice(0, outputCount);
  return body.compact();
}
