/** A model against the one that it is to replace. */
import * as D from "../../dims/index.ts";
import { printable, quote } from "../../errors.ts";
import { Fact } from "../../graph/fact.ts";
import type { Model } from "../../graph/model.ts";
import { storedValue } from "../../graph/op.ts";
import { narrowedInputs, onOldShapes } from "../accepted-inputs.ts";
import { AcceptedSizes } from "../accepted-sizes.ts";
import { atTensor, type Breach } from "../breach.ts";
import { changedOutputs } from "../given-outputs.ts";
import { countingSizes, flopsOf, formatAmount, opsetOf } from "../measures.ts";
import { anonymousType } from "../places.ts";
import { portFact } from "../ports.ts";
import type { LintRule } from "../rule.ts";
import type { Subject } from "../subject.ts";

type PortRole = "input" | "output";

interface Contract {
  readonly fact: Fact;
  /** An input with a default. */
  readonly isOptional: boolean;
}

function contractsOf(model: Model, role: PortRole): Map<string, Contract> {
  return new Map(
    model[`${role}s`].map((port) => {
      const isOptional = role === "input" && !!storedValue(model.node(port.outlet.node).op);
      return [port.name, { fact: portFact(model, port), isOptional }];
    }),
  );
}

/** `origin` ties together the ports in which one symbol became fixed. */
function differenceOf(role: PortRole, old: Fact, now: Fact): { what: string; origin?: string } | undefined {
  const typeOf = ({ kind, dtype, element }: Fact): Fact => ({ kind, dtype: dtype ?? element?.dtype });
  if (Fact.conflicts(typeOf(old), typeOf(now))) return { what: "changed its type" };
  if (old.element && now.element) return differenceOf(role, old.element, now.element);
  if (!now.shape) return undefined;
  if (!old.shape) return role === "input" ? { what: "now has a fixed rank" } : undefined;
  if (old.shape.length !== now.shape.length) return { what: "changed its rank" };
  for (const [axis, was] of old.shape.entries()) {
    const dim = now.shape[axis];
    if (typeof dim !== "number" || dim === was) continue;
    if (typeof was === "number") return { what: `changed the size of axis ${axis}` };
    const symbols = D.symbolsOf(was);
    if (symbols.some(({ kind }) => kind !== "input")) continue;
    return { what: `is now fixed on axis ${axis}`, origin: symbols[0].key };
  }
  return undefined;
}

function* breaks(role: PortRole, before: Model, after: Model): Iterable<Breach> {
  const [old, now] = [contractsOf(before, role), contractsOf(after, role)];
  const [oldNames, names] = [[...old.keys()], [...now.keys()]];
  const renamed = new Set<string>();
  for (const [position, name] of oldNames.entries()) {
    const [was, is] = [old.get(name)?.fact, now.get(name)?.fact];
    const difference = was && is && differenceOf(role, was, is);
    if (difference) {
      const change = printable(`${difference.what}: it was ${Fact.format(was)}, and is ${Fact.format(is)}`);
      yield { ...atTensor(role, name, change, difference.origin), detail: anonymousType(is) };
    } else if (!is) {
      const heir = old.has(names[position]) ? undefined : names[position];
      if (heir !== undefined) renamed.add(heir);
      const complaint = heir === undefined ? "is gone" : `is gone, and ${quote(heir)} is in its place`;
      yield atTensor(role, name, complaint, old.get(name)?.isOptional ? "defaults" : undefined);
    }
  }
  for (const [name, { isOptional }] of role === "input" ? now : []) {
    if (isOptional || renamed.has(name) || old.get(name)?.isOptional === false) continue;
    yield atTensor(role, name, old.has(name) ? "has lost its default" : "is new, and has no default");
  }
}

const ROLES = ["input", "output"] as const;

/** The changes that the types and shapes of the inputs and outputs do not show. `plain` are those that they do. */
function* hiddenBreaks(old: Model, subject: Subject, plain: readonly Breach[]): Iterable<Breach> {
  const { model, fault } = onOldShapes(old, subject.model);
  const changed = new Set(plain.map(({ tensor }) => tensor));
  const hasSameInputs = !old.inputs.some(({ name }) => changed.has(name));
  if (fault && hasSameInputs && subject.faults.every(({ isLapse }) => isLapse)) {
    yield { message: `the model cannot run on the shapes that the old one takes: ${fault.message}` };
    return;
  }
  const accepted = new AcceptedSizes(old);
  yield* narrowedInputs(old, model, accepted);
  // An input that has changed explains the changes of the outputs.
  if (!hasSameInputs) return;
  const stillAccepted = new AcceptedSizes(model);
  const outputs = changedOutputs(old, model, accepted, (sizes) => stillAccepted.permits(sizes));
  yield* [...outputs].filter(({ tensor }) => !changed.has(tensor));
}

const breakingChange: LintRule = {
  id: "breaking-change",
  severity: "error",
  description: "An input or output differs from the old model's in a way that breaks callers, or an input takes less.",
  fix: "Restore what the old model took and gave, or change the callers with the model.",
  needs: "structure",
  isAskedFor: ({ against }) => against !== undefined,
  check(subject, { against }) {
    if (!against) return [];
    const plain = ROLES.flatMap((role) => [...breaks(role, against.model, subject.model)]);
    return [...plain, ...hiddenBreaks(against.model, subject, plain)];
  },
};

const changedOrder: LintRule = {
  id: "changed-order",
  severity: "warning",
  description: "Inputs or outputs are in another order than in the old model.",
  fix: "Restore the order, unless every caller goes by name.",
  needs: "structure",
  *check({ model }, { against }) {
    if (!against) return;
    for (const role of ROLES) {
      const [old, now] = [contractsOf(against.model, role), contractsOf(model, role)];
      const [was, is] = [
        [...old.keys()].filter((name) => now.has(name)),
        [...now.keys()].filter((name) => old.has(name)),
      ];
      const moved = was.findIndex((name, position) => name !== is[position]);
      if (moved >= 0) yield atTensor(role, was[moved], `now comes after ${quote(is[moved])}`);
    }
  },
};

function trend(was: number, is: number, unit: string): string {
  if (was === is) return `${formatAmount(is, unit)} as before`;
  const share = was > 0 ? ` (${is > was ? "+" : ""}${((100 * (is - was)) / was).toFixed(1)}%)` : "";
  return `${formatAmount(was, unit)} → ${formatAmount(is, unit)}${share}`;
}

const comparison: LintRule = {
  id: "comparison",
  severity: "note",
  description: "The size, FLOPs and opset, beside those of the old model.",
  fix: "Check that these changes are intended.",
  needs: "all",
  *check({ model, bytes }, { against, policy }) {
    if (!against) return;
    const [was, is] = [opsetOf(against.model), opsetOf(model)];
    const size = trend(against.bytes, bytes, "B");
    const sizes = countingSizes([against.model, model], policy);
    const work = trend(flopsOf(against.model, sizes), flopsOf(model, sizes), "FLOP");
    yield { message: `size ${size}; FLOPs ${work}; opset ${was === is ? `${is} as before` : `${was} → ${is}`}` };
  },
};

export const CHANGE_RULES = [breakingChange, changedOrder, comparison];
