/** Gives two models names that can stand in one graph. A public name wins over an inner one, and else the first model's. */
import { sizeNames } from "../../../passes/adapt.ts";
import { calledFunction } from "../../analysis/functions.ts";
import * as D from "../../dims/index.ts";
import { quote } from "../../errors.ts";
import { dimName } from "../../graph/declared.ts";
import type { Model } from "../../graph/model.ts";
import { Names } from "../../graph/names.ts";
import { allGraphs, graphsOf, isStructural } from "../../graph/op.ts";
import { axisNames, axisNamesIn, isFormula, portNames, renameAxes, renameTensors, tensorNames } from "../edit/names.ts";
import type { JointEnds } from "./joints.ts";

/** Hands out names that none of the lists has. */
function namesBeyond(...lists: (readonly string[])[]): Names {
  const used = new Set(lists.flat());
  return new Names((name) => used.has(name));
}

const freshNames = (names: Iterable<string>, book: Names) =>
  new Map([...names].map((name) => [name, book.fresh(name)]));

/** The models have just the ports that the result will have. */
export function settleTensors(a: Model, b: Model, notes: string[]): void {
  const [ofA, ofB] = [tensorNames(a), tensorNames(b)];
  const book = namesBeyond(ofA, ofB);
  const inA = new Set(ofA);
  const [portsOfA, portsOfB] = [new Set(portNames(a)), new Set(portNames(b))];
  const clashes = [...new Set(ofB)].filter((name) => inA.has(name));
  const yieldsToB = (name: string) => portsOfB.has(name) && !portsOfA.has(name);
  const ofSecond = freshNames(
    clashes.filter((name) => !yieldsToB(name)),
    book,
  );
  renameTensors(a, freshNames(clashes.filter(yieldsToB), book));
  renameTensors(b, ofSecond);
  for (const [old, name] of ofSecond) {
    if (portsOfB.has(old))
      notes.push(`the second model's ${quote(old)} is now ${quote(name)}, as the first has that name`);
  }
}

export function settleNodes(a: Model, b: Model): void {
  const nodesOf = (model: Model) =>
    graphsOf(model).flatMap(({ nodes }) => nodes.filter(({ op, name }) => name !== "" && !isStructural(op)));
  const [ofA, ofB] = [a, b].map((model) => nodesOf(model).map(({ name }) => name));
  const book = namesBeyond(ofA, ofB);
  const inA = new Set(ofA);
  for (const node of nodesOf(b)) if (inA.has(node.name)) node.name = book.fresh(node.name);
}

/** What a node or a function of the model could be taken for. */
const callNames = (model: Model) => [
  ...model.functions,
  ...allGraphs(model).flatMap(({ nodes }) => nodes.map(({ op }) => ({ domain: op.domain, name: op.type }))),
];

/** Renames each function of `model` that has the name of a function or an op of `other`. */
export function settleFunctions(model: Model, other: Model): void {
  const keyOf = ({ domain, name }: { domain: string; name: string }) => JSON.stringify([domain, name]);
  const taken = new Set(callNames(other).map(keyOf));
  const book = namesBeyond([model, other].flatMap(callNames).map(({ name }) => name));
  const clashing = model.functions.filter((local) => taken.has(keyOf(local)));
  const names = new Map(clashing.map((local) => [local, book.fresh(local.name)]));
  for (const node of allGraphs(model).flatMap(({ nodes }) => nodes)) {
    const callee = calledFunction(model.functions, node.op);
    const type = callee && names.get(callee);
    if (type !== undefined) node.op = { ...node.op, type };
  }
  model.functions = model.functions.map((local) => ({ ...local, name: names.get(local) ?? local.name }));
}

/** For each name on the second model's side of the joints, the first model's name for that axis, if it has just one. */
function axesAcross(a: Model, joints: readonly JointEnds[]): Map<string, string | undefined> {
  const declared = new Set(axisNamesIn(a.inputs));
  const across = new Map<string, string | undefined>();
  for (const { source, input, given } of joints) {
    for (const [axis, dim] of (input.type?.shape ?? []).entries()) {
      const name = dimName(dim);
      if (name === undefined) continue;
      const symbol = D.asSymbol(given.shape?.[axis] ?? 0);
      const isOfInput = symbol?.kind === "input" && declared.has(symbol.name);
      const other = isOfInput ? symbol.name : dimName(source.type?.shape?.[axis] ?? {});
      across.set(name, !across.has(name) || across.get(name) === other ? other : undefined);
    }
  }
  return across;
}

/** An axis that crosses a joint takes the first model's name. Any other must not, as runtimes take one name for one size. */
export function settleAxes(a: Model, b: Model, joints: readonly JointEnds[], notes: string[]): void {
  const ofA = [...axisNames(a), ...sizeNames(a)];
  const ofB = axisNames(b);
  const book = namesBeyond(ofA, ofB);
  const inA = new Set(ofA);
  const across = axesAcross(a, joints);
  const fed = new Set(joints.map(({ input }) => input.name));
  const ofInputs = new Set(axisNamesIn(b.inputs.filter(({ name }) => !fed.has(name))));
  const renaming = new Map<string, string>();
  for (const old of new Set(ofB)) {
    // A formula follows the names in it.

    const name = across.get(old) ?? (inA.has(old) && !isFormula(old) ? book.fresh(old) : old);
    if (name === old) continue;
    renaming.set(old, name);
    if (ofInputs.has(old)) notes.push(`the second model's axis ${quote(old)} is now ${quote(name)}`);
  }
  renameAxes(b, renaming);
}
