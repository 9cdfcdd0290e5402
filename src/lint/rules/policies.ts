/** The rules that do nothing until a policy asks for them. */
import { countWeights } from "../../../passes/census.ts";
import * as D from "../../dims/index.ts";
import { quote } from "../../errors.ts";
import type { Model } from "../../graph/model.ts";
import { opName } from "../../graph/op.ts";
import { unsupportedNodes } from "../../lower/support.ts";
import { didYouMean, listNames, nearest } from "../../suggest.ts";
import { atNode, atTensor, type Breach } from "../breach.ts";
import { namePattern } from "../glob.ts";
import { interpretedNodes } from "../interpreted.ts";
import { bytesOfNames, countFlops, type FlopCount, formatAmount, opsetOf } from "../measures.ts";
import type { Axes } from "../policy.ts";
import { portFact } from "../ports.ts";
import type { LintRule, Setting } from "../rule.ts";

function over(what: string, amount: number, limit: number, unit: string): Breach[] {
  if (amount <= limit) return [];
  const [has, may, excess] = [amount, limit, amount - limit].map((figure) => formatAmount(figure, unit));
  return [{ message: `${what} ${has}, which is ${excess} over the limit of ${may}`, amount: Math.ceil(amount) }];
}

/** What a new export may add beside longer names: for the exporter's version, and for the framing of each name. */
const EXPORT_SLACK = { file: 64, node: 16 };

const maxSize: LintRule = {
  id: "max-size",
  severity: "error",
  description: "The model, with its data files, is larger than `maxBytes`.",
  fix: "Optimise or quantise the model, or raise the limit.",
  needs: "files",
  isAskedFor: ({ policy }) => policy.maxBytes !== undefined,
  check: ({ bytes, graphs, nodes }, { policy }) =>
    over("the model takes", bytes, policy.maxBytes ?? bytes, "B").map((breach) => ({
      ...breach,
      amount: Math.max(bytes - bytesOfNames(graphs), 0),
      slack: EXPORT_SLACK.file + EXPORT_SLACK.node * nodes.length,
    })),
};

const hasFlopBudget = ({ policy }: Setting) => policy.maxFlops !== undefined;

function missingSizes({ unsized, unused }: FlopCount): Breach {
  const axes = unsized.length === 1 ? `the axis ${listNames(unsized)}` : `the axes ${listNames(unsized)}`;
  const slip = unused.find((name) => nearest(name, unsized));
  const strangers = slip === undefined ? listNames(unused) : quote(slip);
  const hint =
    unused.length > 0 ? `; it lists ${strangers}, which the model lacks${didYouMean(slip ?? "", unsized)}` : "";
  return { message: `the FLOPs cannot be counted, as \`sizes\` has no size for ${axes}${hint}`, isUnchecked: true };
}

const maxFlops: LintRule = {
  id: "max-flops",
  severity: "error",
  description: "One run takes more arithmetic than `maxFlops`, or that depends on an axis which `sizes` does not list.",
  fix: "Give each dynamic axis its size in `sizes`. If the model is over the limit, `tgc analyse` shows where the work is.",
  needs: "all",
  isAskedFor: hasFlopBudget,
  check({ model }, { policy }) {
    if (policy.maxFlops === undefined) return [];
    const count = countFlops(model, policy);
    if (Number.isNaN(count.flops))
      return [{ message: "a run takes more FLOPs than can be counted", isUnchecked: true }];
    const isExact = count.unsized.length === 0 && count.uncounted.length === 0;
    const excess = over(isExact ? "a run takes" : "a run takes at least", count.flops, policy.maxFlops, "FLOP");
    if (count.unsized.length === 0) return excess;
    const missing = missingSizes(count);
    return [{ ...missing, message: [...excess, missing].map(({ message }) => message).join("; ") }];
  },
};

const uncountedFlops: LintRule = {
  id: "uncounted-flops",
  severity: "error",
  follows: "max-flops",
  description:
    "A model has a `maxFlops`, but the work of a node is unknown or is decided by data, so it is not counted.",
  fix: "If that work is small, accept this finding with a baseline, or in the config's `ignore`.",
  needs: "all",
  check({ model }, setting) {
    if (!hasFlopBudget(setting)) return [];
    const { unsized, uncounted } = countFlops(model, setting.policy);
    if (unsized.length > 0) return [];
    return uncounted.map((node) => atNode(node, "its work cannot be counted towards maxFlops", "uncounted"));
  },
};

const maxOpset: LintRule = {
  id: "max-opset",
  severity: "error",
  description: "The model's opset is newer than `maxOpset`.",
  fix: "Convert the model with `tgc convert --opset`, or export it for an older opset.",
  needs: "structure",
  isAskedFor: ({ policy }) => policy.maxOpset !== undefined,
  *check({ model }, { policy: { maxOpset: limit } }) {
    const opset = opsetOf(model);
    if (opset > (limit ?? opset))
      yield { message: `the model imports opset ${opset}, over the limit of ${limit}`, amount: opset };
  },
};

const forbiddenOp: LintRule = {
  id: "forbidden-op",
  severity: "error",
  description: "The model uses an operator that `forbiddenOps` lists.",
  fix: "Express that part of the model with other operators.",
  isAskedFor: ({ policy }) => Boolean(policy.forbiddenOps?.length),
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
      const role = model.inputs.includes(port) ? "input" : "output";
      const { shape } = portFact(model, port);
      for (const axis of axes) {
        const dim = shape?.at(axis);
        const breach = (complaint: string) => ({ ...atTensor(role, port.name, complaint), detail: `axis ${axis}` });
        if (shape && dim === undefined) {
          if (isPlain) yield breach(`has no axis ${axis}, which must be ${wanted}`);
        } else if ((typeof dim === "number") !== (wanted === "static")) {
          const size = dim === undefined ? "unknown" : D.format(dim);
          yield breach(`must be ${wanted} on axis ${axis}, but its size is ${size}`);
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
  isAskedFor: ({ policy }) => Boolean(policy.dynamicAxes?.length),
  check: ({ model }, { policy }) => wrongAxes(model, policy.dynamicAxes, "dynamic"),
};

const staticAxis: LintRule = {
  id: "static-axis",
  severity: "error",
  description: "An axis that `staticAxes` lists has no fixed size.",
  fix: "Fix the size, as `tgc optimize --set batch=1` does.",
  needs: "structure",
  isAskedFor: ({ policy }) => Boolean(policy.staticAxes?.length),
  check: ({ model }, { policy }) => wrongAxes(model, policy.staticAxes, "static"),
};

const targetUnsupported: LintRule = {
  id: "target-unsupported",
  severity: "error",
  description: "tgc cannot run a node on the `target` engine.",
  fix: "Export that part of the model with operators that tgc has, or use another runtime.",
  isAskedFor: ({ policy }) => policy.target !== undefined,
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
  isAskedFor: ({ policy }) => policy.target !== undefined,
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
  uncountedFlops,
  maxOpset,
  forbiddenOp,
  dynamicAxis,
  staticAxis,
  targetUnsupported,
  targetMemory,
  targetSlow,
];
