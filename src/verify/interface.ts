/** How two models differ in what they take and give. */
import { inputFacts } from "../analysis/inputs.ts";
import { quote } from "../errors.ts";
import { Fact } from "../graph/fact.ts";
import type { Model, Port } from "../graph/model.ts";
import { storedValue } from "../graph/op.ts";

function nameDifferences(side: string, ours: readonly Port[], theirs: readonly Port[]): string[] {
  const [before, after] = [ours, theirs].map((ports) => ports.map(({ name }) => quote(name)));
  const differences = [
    ...before.filter((name) => !after.includes(name)).map((name) => `the ${side} ${name} is missing`),
    ...after.filter((name) => !before.includes(name)).map((name) => `the ${side} ${name} is new`),
  ];
  if (differences.length > 0 || before.join() === after.join()) return differences;
  return [`the ${side}s come as ${after.join(", ")} in place of ${before.join(", ")}`];
}

/** By name, each input's type. What a dynamic axis is called makes no difference to a caller. */
function inputTypes(model: Model): Map<string, string> {
  const facts = inputFacts(model);
  return new Map(
    model.inputs.map(({ name, outlet }, slot) => {
      const { shape, ...rest } = facts[slot];
      const axes = shape?.map((dim) => (typeof dim === "number" ? dim : "?")).join(", ") ?? "…";
      const type = rest.kind === "tensor" ? `${rest.dtype}[${axes}]` : Fact.format(rest);
      return [name, storedValue(model.node(outlet.node).op) ? `${type} with a default` : type];
    }),
  );
}

/** The types and shapes of outputs are left to the runs, as files often declare them wrongly. */
export function interfaceDifferences(original: Model, other: Model): string[] {
  const theirs = inputTypes(other);
  return [
    ...nameDifferences("input", original.inputs, other.inputs),
    ...[...inputTypes(original)]
      .filter(([name, type]) => (theirs.get(name) ?? type) !== type)
      .map(([name, type]) => `the input ${quote(name)} is ${theirs.get(name)} in place of ${type}`),
    ...nameDifferences("output", original.outputs, other.outputs),
  ];
}
