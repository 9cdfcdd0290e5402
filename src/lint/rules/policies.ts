/** The rules that do nothing until a policy asks for them. */
import { countWeights } from "../../../passes/census.ts";
import * as D from "../../dims/index.ts";
import { quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { opName } from "../../graph/op.ts";
import { unsupportedNodes } from "../../lower/support.ts";
import { didYouMean } from "../../suggest.ts";
import { namePattern } from "../glob.ts";
import { interpretedNodes } from "../interpreted.ts";
import { countingSizes, describeSizes, flopsOf, formatAmount, opsetOf } from "../measures.ts";
import type { Axes } from "../policy.ts";
import { atNode, atTensor, type Breach, type LintRule } from "../rule.ts";

function* over(what: string, amount: number, limit: number, unit: string): Iterable<Breach> {
  if (amount <= limit) return;
  const [has, may, excess] = [amount, limit, amount - limit].map((figure) => formatAmount(figure, unit));
  yield { message: `${what} ${has}, which is ${excess} over the limit of ${may}` };
}

const maxSize: LintRule = {
  id: "max-size",
  severity: "error",
  description: "The model, with its data files, is larger than `maxBytes`.",
  fix: "Optimise or quantise the model, or raise the limit.",
  check: ({ bytes }, { policy }) => over("the model takes", bytes, policy.maxBytes ?? bytes, "B"),
};

const maxFlops: LintRule = {
  id: "max-flops",
  severity: "error",
  description: "One run takes more arithmetic than `maxFlops`.",
  fix: "Use a smaller model or smaller inputs, or raise the limit. `tgc analyse` shows where the work is.",
  needs: "all",
  check({ model }, { policy }) {
    if (policy.maxFlops === undefined) return [];
    const sizes = countingSizes([model], policy);
    return over(`a run${describeSizes(model, sizes, policy)} takes`, flopsOf(model, sizes), policy.maxFlops, "FLOP");
  },
};

const maxOpset: LintRule = {
  id: "max-opset",
  severity: "error",
  description: "The model's opset is newer than `maxOpset`.",
  fix: "Export the model for an older opset.",
  needs: "structure",
  *check({ model }, { policy: { maxOpset: limit } }) {
    const opset = opsetOf(model);
    if (opset > (limit ?? opset)) yield { message: `the model imports opset ${opset}, over the limit of ${limit}` };
  },
};

const forbiddenOp: LintRule = {
  id: "forbidden-op",
  severity: "error",
  description: "The model uses an operator that `forbiddenOps` lists.",
  fix: "Express that part of the model with other operators.",
  *check({ nodes }, { policy }) {
    const patterns = policy.forbiddenOps?.map(namePattern) ?? [];
    for (const node of patterns.length > 0 ? nodes : []) {
      const names = [opName(node.op), node.op.type];
      const isForbidden = patterns.some((pattern) => names.some((name) => pattern.test(name)));
      if (isForbidden) yield atNode(node, "the policy forbids this operator", names[0]);
    }
  },
};

/** A name with a wildcard is about the inputs that have such an axis. A plain name has to be an input or output. */
function* wrongAxes(model: Model, policy: Axes = [], wanted: "dynamic" | "static"): Iterable<Breach> {
  const ports = [...model.inputs, ...model.outputs];
  for (const [key, axes] of policy) {
    const [isPlain, pattern] = [!key.includes("*"), namePattern(key)];
    const named = (isPlain ? ports : model.inputs).filter(({ name }) => pattern.test(name));
    if (isPlain && named.length === 0) {
      const hint = didYouMean(
        key,
        ports.map(({ name }) => name),
      );
      yield { message: `the policy names ${quote(key)}, which is no input or output${hint}`, tensor: key };
    }
    for (const port of named) {
      const [role, { shape }] = [model.inputs.includes(port) ? "input" : "output", model.fact(port.outlet)];
      for (const axis of axes) {
        const dim = shape?.at(axis);
        if (shape && dim === undefined) {
          if (isPlain) yield atTensor(role, port.name, `has no axis ${axis}, which must be ${wanted}`);
        } else if ((typeof dim === "number") !== (wanted === "static")) {
          const size = dim === undefined ? "unknown" : D.format(dim);
          yield atTensor(role, port.name, `must be ${wanted} on axis ${axis}, but its size is ${size}`);
        }
      }
    }
  }
}

const dynamicAxis: LintRule = {
  id: "dynamic-axis",
  severity: "error",
  description: "An axis that `dynamicAxes` lists has a fixed size.",
  fix: "Export the model with that axis dynamic.",
  needs: "structure",
  check: ({ model }, { policy }) => wrongAxes(model, policy.dynamicAxes, "dynamic"),
};

const staticAxis: LintRule = {
  id: "static-axis",
  severity: "error",
  description: "An axis that `staticAxes` lists has no fixed size.",
  fix: "Fix the size, as `tgc optimize --set batch=1` does.",
  needs: "structure",
  check: ({ model }, { policy }) => wrongAxes(model, policy.staticAxes, "static"),
};

const targetUnsupported: LintRule = {
  id: "target-unsupported",
  severity: "error",
  description: "tgc cannot run a node on the `target` engine.",
  fix: "Export that part of the model with operators that tgc has, or use another runtime.",
  *check({ model }, { policy }) {
    for (const node of policy.target ? unsupportedNodes(model) : []) {
      yield atNode(node, `tgc cannot run it: ${node.unsupported}`, `${opName(node.op)} ${node.unsupported}`);
    }
  },
};

const WASM_MEMORY = 2 ** 32;

const targetMemory: LintRule = {
  id: "target-memory",
  severity: "warning",
  description: "The `target` is wasm, and the weights are larger than WebAssembly's 4 GiB of memory.",
  fix: "Quantise the model, or use the native engine.",
  check: ({ model }, { policy }) =>
    policy.target === "wasm" ? over("the weights take", countWeights(model).bytes, WASM_MEMORY, "B") : [],
};

const targetSlow: LintRule = {
  id: "target-slow",
  severity: "warning",
  description: "The `target` engine has no kernel for a node, and leaves it to the much slower interpreter.",
  fix: "See whether it matters with `tgc bench --profile`. If so, use other operators or float32 there.",
  needs: "all",
  *check({ model }, { policy }) {
    if (!policy.target || unsupportedNodes(model).length > 0) return;
    for (const node of interpretedNodes(model)) {
      yield atNode(node, `the ${policy.target} engine has no kernel for it`, opName(node.op));
    }
  },
};

export const POLICY_RULES = [
  maxSize,
  maxFlops,
  maxOpset,
  forbiddenOp,
  dynamicAxis,
  staticAxis,
  targetUnsupported,
  targetMemory,
  targetSlow,
];
