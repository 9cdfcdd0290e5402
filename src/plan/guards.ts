/** Requirements on sizes, as data, with the message for a run that breaks one. */
import * as D from "../dims/index.ts";
import { type Complaint, type Condition, conditionKey, type Requirement } from "../graph/fact.ts";

export interface Guard extends Condition {
  /** The node that has the requirement, as a message names it. */
  readonly node: string;
  /** What is wrong, with a mark in place of each side's value. */
  readonly complaint: string;
  /** For a requirement on what an operand holds: the symbols that the complaint may name, by their text there. */
  readonly operands?: ReadonlyMap<string, D.Dim>;
}

/** Text from a model has its control characters escaped, so it cannot hold these. */
const MARKS = { left: "\u0001", right: "\u0002" };

/** A complaint as data, with a mark in place of each side. */
export const withMarks = (complaint: Complaint): string => complaint(MARKS.left, MARKS.right);

export const guardOf = ({ relation, left, right, complaint }: Requirement, node: string): Guard => ({
  relation,
  left,
  right,
  node,
  complaint: withMarks(complaint),
});

const RELATIONS = { equal: "is", atMost: "is at most", broadcasts: "broadcasts with" };

/** A condition that a plan rests on, though the model could run without it. Only a standalone build reports it. */
export function assumptionGuard(condition: Condition, node = "the model"): Guard {
  const complaint = (left: string, right: string) =>
    `this build is made only for sizes at which ${left} ${RELATIONS[condition.relation]} ${right}`;
  return guardOf({ ...condition, complaint }, node);
}

/** What is wrong, given both sides as text. */
export const complaintOf = ({ complaint }: Pick<Guard, "complaint">, left: string, right: string): string =>
  complaint.split(MARKS.left).join(left).split(MARKS.right).join(right);

/** The first condition of each kind. Models repeat their layers, and with them the requirements. */
export function distinct<T extends Condition>(conditions: readonly T[]): T[] {
  const first = new Map<string, T>();
  for (const condition of conditions) {
    const key = conditionKey(condition);
    if (!first.has(key)) first.set(key, condition);
  }
  return [...first.values()];
}

/** Whether a dim has a value once the symbols with these keys have. */
export const isBoundBy = (symbols: ReadonlySet<string>, dim: D.Dim): boolean =>
  D.symbolsOf(dim).every(({ key }) => symbols.has(key));
