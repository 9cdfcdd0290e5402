/** Runs nodes on the wasm engine, each as a graph of its own. A lone node gives the engine's rewrites nothing to match. */
import { AnalysableModel } from "../analysis/index.ts";
import { CpuBackend } from "../backends/cpu/backend.ts";
import { createWasmDevice } from "../backends/cpu/wasm/device.ts";
import { Fact, MAX_VALUES } from "../graph/fact.ts";
import type { Model } from "../graph/model.ts";
import type { Node } from "../graph/node.ts";
import { opName } from "../graph/op.ts";
import { sameOp } from "../graph/same.ts";
import { Variants } from "../lower/variants.ts";
import { withoutWaiting } from "../plan/backend.ts";
import type { Tensor } from "../tensor/tensor.ts";
import type { Value } from "../tensor/value.ts";
import { Weight } from "../tensor/weight.ts";
import { Engine } from "./engine.ts";
import type { Runner } from "./runner.ts";

type Tensors = readonly (Tensor | undefined)[];

/** By input slot, the weight of each operand that is the same in every run. */
type Weights = readonly (Weight | undefined)[];

/** Axes and sizes shape a kernel, and a weight is packed for it. Any other constant can be fed like data. */
function isCompiledIn(tensor: Tensor): boolean {
  return tensor.size > MAX_VALUES || tensor.dtype === "int64";
}

/** What a node is compiled for. Nodes that agree in this share their code. */
interface NodeSpecialisation {
  readonly node: Node;
  readonly facts: readonly (Fact | undefined)[];
}

function formOf(graph: Model, node: Node, inputs: Tensors, weights: Weights): NodeSpecialisation {
  const facts = inputs.map((tensor, slot) => {
    if (!tensor) return undefined;
    const weight = weights[slot];
    // A small constant in a fact may rest on an assumption that these inputs break, so the tensor itself is taken.
    if (weight && isCompiledIn(tensor)) return Fact.constant(tensor.size > MAX_VALUES ? weight : Weight.of(tensor));
    const { shape } = graph.fact(node.input(slot));
    const dims = tensor.shape.map((size, axis) => (shape?.[axis] === size ? size : `input${slot}_${axis}`));
    return Fact.tensor(tensor.dtype, dims);
  });
  return { node, facts };
}

/** The same for forms that differ at most in their attributes and constants. */
const keyOf = ({ node, facts }: NodeSpecialisation) =>
  `${opName(node.op)} ${facts.map((fact) => fact && Fact.format(fact))} ${node.outputs.map(({ name }) => name !== undefined)}`;

function isSameForm(a: NodeSpecialisation, b: NodeSpecialisation): boolean {
  const hasSameConstant = (fact: Fact | undefined, slot: number) => {
    const ours = fact?.constant;
    const theirs = b.facts[slot]?.constant;
    return ours === theirs || (ours && theirs && ours.size <= MAX_VALUES && ours.equals(theirs));
  };
  return a.facts.every(hasSameConstant) && (a.node === b.node || sameOp(a.node.op, b.node.op));
}

function graphOf({ node, facts }: NodeSpecialisation): Model {
  const model = new AnalysableModel();
  const sources = facts.map((fact, slot) => {
    if (fact?.constant) return model.addConstant(`input${slot}`, fact.constant);
    return fact && model.addInput(`input${slot}`, fact);
  });
  const names = node.outputs.map(({ name }) => name);
  for (const { name, id } of model.addNode(node.name, node.op, sources, names).outputs) {
    if (name !== undefined) model.addOutput(name, id);
  }
  return model;
}

function createHost() {
  // One node is too little work to share among threads.
  const backend = new CpuBackend(createWasmDevice({ threads: 1 }));
  return { backend, engine: new Engine(backend) };
}

export class NodeKernels {
  private host?: ReturnType<typeof createHost>;
  private readonly compiled = new Map<string, { form: NodeSpecialisation; runner: Runner }[]>();

  run(graph: Model, node: Node, inputs: Tensors, weights: Weights): (Value | undefined)[] {
    const form = formOf(graph, node, inputs, weights);
    const fed = inputs.filter((tensor, slot) => tensor && !form.facts[slot]?.constant);
    const results = withoutWaiting(this.runnerFor(form).run(fed));
    // Each node would otherwise keep an arena, and all of them together would hold every tensor of the model.
    this.host?.backend.loader.freeWorkMemory();
    return node.outputs.map(({ name }) => (name === undefined ? undefined : results.shift()));
  }

  private runnerFor(form: NodeSpecialisation): Runner {
    const key = keyOf(form);
    const similar = this.compiled.get(key) ?? [];
    const known = similar.find((entry) => isSameForm(entry.form, form));
    if (known) return known.runner;
    this.host ??= createHost();
    const model = graphOf(form);
    // These kernels stand in for the reference, which rounds no input to 8 bits.
    const capabilities = { ...this.host.backend.capabilities, keepsPrecision: true };
    const runner = this.host.engine.runnerFor(new Variants(model, capabilities));
    this.compiled.set(key, [...similar, { form, runner }]);
    return runner;
  }

  release(): void {
    this.host?.backend.release();
    this.host = undefined;
    this.compiled.clear();
  }
}
