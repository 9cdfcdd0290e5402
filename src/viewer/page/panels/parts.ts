/** What the panels are made of. */
import { byFrequency, formatCount } from "../../../report/text.ts";
import type { ChangeData, FindingData, NodeData, Side } from "../../protocol.ts";
import type { Asked } from "../answers.ts";
import { button, type Content, html, nodesOf } from "../dom.ts";
import { commonScope } from "../graph/scopes.ts";
import type { State } from "../state.ts";

/** The heading and the content of the side panel. */
export interface Sheet {
  readonly title: string;
  readonly subtitle?: string;
  readonly content: Content;
}

/** Nothing, if it has no content. */
export const section = (title: string, ...content: Content[]): Content =>
  nodesOf(content).length > 0 && html("section", {}, html("h3", {}, title), content);

export const note = (text: Content, style = "") => html("p", { class: `remark ${style}` }, text);

export const code = (text: string) => html("code", {}, text);

export type Row = readonly [name: string, value: Content];

/** Leaves out the rows that have no value. */
export function rows(all: readonly Row[]): Content {
  const filled = all.filter(([, value]) => value !== undefined && value !== false);
  return (
    filled.length > 0 &&
    html(
      "dl",
      {},
      filled.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
    )
  );
}

/** How many items each list shows, by its name, where the user has asked for more. */
const lengths = new Map<string, number>();

/** A list that shows its first items, and more on request. Its name tells it from other lists. */
export function list<T>(name: string, items: readonly T[], itemOf: (item: T) => Content, first = 8): Content {
  if (items.length === 0) return undefined;
  const element = html("ul");
  function fill(): void {
    const length = lengths.get(name) ?? first;
    const more = () => {
      lengths.set(name, length + 100);
      fill();
      element.children[length]?.querySelector("button")?.focus({ preventScroll: true });
    };
    const rest = items.length - length;
    element.replaceChildren(
      ...items.slice(0, length).map((item) => html("li", {}, itemOf(item))),
      ...(rest > 0 ? [html("li", {}, button(`Show more (${formatCount(rest)} left)`, more, "link"))] : []),
    );
  }
  fill();
  return element;
}

export const link = (state: State, key: string, text: Content, side?: Side) =>
  button(text, () => state.goTo(key, side), "link");

/** Lets a long name break into lines where its parts end. */
export const breakable = (name: string): Content => name.split(/(?<=[/._])/).map((part) => [part, html("wbr")]);

/** It leaves out the scopes that the node shares with the selected one. */
export function nodeLink(state: State, { id, role, op, name }: NodeData, side?: Side): Content {
  const near = state.selectedBox?.node?.name.split("/") ?? [];
  const parts = name.split("/");
  const shared = commonScope([near, parts.slice(0, -1)])?.length ?? 0;
  const short = shared > 1 ? `…/${parts.slice(shared).join("/")}` : name;
  return link(state, id, [html("b", {}, role === "op" ? op : role), " ", breakable(short)], side);
}

/** A link to a node of any of the models. */
export function idLink(state: State, id: string | undefined, side: Side): Content {
  const node = id === undefined ? undefined : state.viewOf(side)?.outline.index.nodes.get(id);
  return node && nodeLink(state, node, side);
}

export function once<T>({ value, error }: Asked<T>, waiting: string, contentOf: (value: T) => Content): Content {
  if (value !== undefined) return contentOf(value);
  return error === undefined ? note(waiting, "waiting") : note(error);
}

/** Content whose answer takes a while. If that has not been asked for, a button stands in its place. */
export function onRequest(
  state: State,
  question: "findings" | "kernels" | "optimized",
  label: string,
  content: () => Content,
): Content {
  if (state.answers.peek(question, {})) return content();
  return button(label, () => {
    state.answers.get(question, {});
    state.notify();
  });
}

/** Shows what stands between backticks as code. */
const withCode = (text: string): Content => text.split("`").map((part, at) => (at % 2 === 1 ? code(part) : part));

export const finding = ({ rule, severity, message, fix }: FindingData, where?: Content) =>
  html(
    "div",
    { class: "finding", "data-severity": severity },
    html("p", {}, html("span", { class: "severity" }, severity), " ", code(rule)),
    html("p", {}, message),
    note(withCode(fix)),
    where,
  );

export const changeRows = (changes: readonly ChangeData[]): Content =>
  rows(
    changes.map(({ what, before, after }) => [
      what,
      [before !== undefined && html("del", {}, before), " ", after !== undefined && html("ins", {}, after)],
    ]),
  );

export function opCounts(name: string, ops: readonly NodeData[]): Content {
  const counts = new Map<string, number>();
  for (const { op } of ops) counts.set(op, (counts.get(op) ?? 0) + 1);
  return list(name, [...byFrequency(counts)], ([op, count]) => tally(op, count));
}

export const tally = (name: Content, count: number) =>
  html("div", { class: "tally" }, html("span", {}, name), html("span", {}, formatCount(count)));
