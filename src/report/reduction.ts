/** What `reduce` has left of a model. */
import { printable, quote } from "../errors.ts";
import type { Model } from "../graph/model.ts";
import { isOp, isStructural, opName } from "../graph/op.ts";
import { casePaths } from "../surgery/reduce/case-files.ts";
import { describeEnding } from "../surgery/reduce/command.ts";
import type { Reduction } from "../surgery/reduce/reduce.ts";
import { describeValue } from "../tensor/value.ts";
import { formatCount, plural, type Style } from "./text.ts";

const MAX_LISTED = 10;

const operatorsOf = (model: Model) => model.order("all").filter(({ op }) => !isStructural(op) && !isOp(op, "Constant"));

export const reductionData = ({
  model,
  feeds,
  nodes,
  tries,
  interrupted,
  failure,
  files,
  notes,
}: Reduction): object => ({
  nodes,
  remaining: operatorsOf(model).map(({ label, op }) => ({ name: label, op: opName(op) })),
  inputs: new Map([...feeds].map(([name, value]) => [name, describeValue(value)])),
  tries,
  interrupted,
  failure,
  files,
  notes,
});

function listed(lines: readonly string[]): string[] {
  const rest = lines.length > MAX_LISTED ? [`and ${formatCount(lines.length - MAX_LISTED)} more`] : [];
  return [...lines.slice(0, MAX_LISTED), ...rest].map((line) => `  ${line}`);
}

export function formatReduction(reduction: Reduction, output: string, style: Style): string {
  const { model, feeds, nodes, tries, interrupted, failure } = reduction;
  const paths = casePaths(output);
  const outcome = interrupted ? style.yellow("Interrupted, having reduced") : style.green("Reduced");
  const message = failure?.message ? `: ${printable(failure.message)}` : ".";
  return [
    `${outcome} ${plural(nodes.before, "node")} to ${formatCount(nodes.after)} in ${plural(tries, "run")} of the command:`,
    ...listed([...feeds].map(([name, value]) => `input ${quote(name)}: ${describeValue(value)}`)),
    ...listed(operatorsOf(model).map(String)),
    ...(failure ? [`On it, the command ${describeEnding(failure.ending)}${message}`] : []),
    `Wrote ${printable(paths.model)}, with its inputs in ${printable(paths.data)}`,
  ].join("\n");
}
